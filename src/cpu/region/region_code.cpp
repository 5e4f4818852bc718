#include "cpu/region/region_code.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "base/dtype.h"
#include "cpu/register_types.h"
#include "cpu/simd/vector_loops.h"

namespace subito::cpu {
namespace {

using ir::Fn;
using ir::Instruction;
using Kind = TileOp::Kind;

bool is_narrow_float(DType dtype) { return float_format(dtype).has_value(); }

/// Turns instructions into operations. It leaves dead ones behind.
class Translator {
 public:
  Translator(const ir::Region& region, std::span<const ir::Buffer> buffers)
      : code_(region.code),
        buffers_(buffers),
        varying_(ir::varying_axes(region)),
        uses_(code_.size()) {
    for (const Instruction& instruction : code_) {
      for (const int operand : instruction.operands) ++uses_[operand];
    }
    for (const ir::Store& store : region.stores) ++uses_[store.value];
    for (const Instruction& instruction : code_) {
      values_.push_back(std::visit([&](const auto& what) { return translate(what, instruction); },
                                   instruction.what));
    }
    for (const ir::Store& store : region.stores) translate(store);
  }

  std::vector<TileOp> take() { return std::move(ops_); }

 private:
  int add(TileOp op) {
    op.size = size_of(op.dtype);
    ops_.push_back(std::move(op));
    return static_cast<int>(ops_.size()) - 1;
  }

  int map(Loop loop, DType dtype, std::vector<int> operands, DType narrow = DType::Float16) {
    return add({.dtype = dtype, .operands = std::move(operands), .loop = loop, .narrow = narrow});
  }

  int convert(int value, DType from, DType to) {
    return from == to ? value : map(convert_loop(from, to), to, {value});
  }

  /// From how `dtype` lies in memory to its register type.
  int decode(int value, DType dtype) {
    if (!is_narrow_float(dtype)) return value;
    return map(decode_loop(dtype), DType::Float32, {value}, dtype);
  }

  /// The reverse. A value that was only decoded gets its old bits back, at no cost.
  int encode(int value, DType dtype, bool saturate = false) {
    if (!is_narrow_float(dtype)) return value;
    const TileOp& op = ops_[value];
    if (!saturate && op.loop == decode_loop(dtype) && op.narrow == dtype) return op.operands[0];
    return map(encode_loop(dtype, saturate), dtype, {value}, dtype);
  }

  DType type_of(int instruction) const { return register_type(code_[instruction].dtype); }

  std::vector<int> offsets_of(const ir::Access& access) {
    std::vector<int> offsets;
    for (const ir::Access::Lookup& lookup : access.lookups) {
      const int index = convert(values_[lookup.index], type_of(lookup.index), DType::Int64);
      offsets.push_back(add({.kind = Kind::Lookup,
                             .dtype = DType::Int64,
                             .operands = {index},
                             .access = &access,
                             .lookup = &lookup}));
    }
    return offsets;
  }

  int translate(const Instruction::Anchor&, const Instruction& instruction) {
    return add({.kind = Kind::Anchor, .dtype = register_type(instruction.dtype)});
  }

  int translate(const Instruction::Literal& literal, const Instruction& instruction) {
    const DType type = register_type(instruction.dtype);
    const uint64_t bits = visit_register_type(type, [&]<class T>(T) {
      return bits_of(ir::kIsFloat<T> ? static_cast<T>(literal.real)
                                     : static_cast<T>(literal.integer));
    });
    return add({.kind = Kind::Literal, .dtype = type, .bits = bits});
  }

  int translate(const ir::Affine& affine, const Instruction&) {
    return add({.kind = Kind::Iota, .dtype = DType::Int64, .at = &affine});
  }

  int translate(const ir::Access& access, const Instruction&) {
    const DType dtype = buffers_[access.buffer].dtype;
    TileOp op{.kind = access.lookups.empty() ? Kind::Load : Kind::Gather,
              .dtype = dtype,
              .operands = offsets_of(access),
              .at = &access.at,
              .access = &access};
    return decode(add(std::move(op)), dtype);
  }

  int translate(Fn fn, const Instruction& instruction) {
    const std::vector<int>& operands = instruction.operands;
    const DType type = type_of(operands.back());
    if (type == DType::Float32 && fn == Fn::Select) {
      const Instruction& condition = code_[operands[0]];
      const Fn* compare = std::get_if<Fn>(&condition.what);
      if (compare != nullptr && type_of(condition.operands.back()) == type) {
        return map(
            vector_loops().compare_and_select(*compare), type,
            values_of({condition.operands[0], condition.operands[1], operands[1], operands[2]}));
      }
    }
    if (type == DType::Float32 && operands.size() == 2) {
      std::optional<int> pair = pair_up(operands[0], fn, operands[1]);
      if (!pair && (fn == Fn::Add || fn == Fn::Mul)) pair = pair_up(operands[1], fn, operands[0]);
      if (pair) return *pair;
    }
    return map(function_loop(fn, type), register_type(instruction.dtype), values_of(operands));
  }

  /// One loop for `outer(first, second)` and the function that gives `first`, if that is no loss.
  std::optional<int> pair_up(int first, Fn outer, int second) {
    const Fn* inner = std::get_if<Fn>(&code_[first].what);
    const bool is_plain = inner != nullptr && ops_[values_[first]].operands.size() == 2;
    if (!is_plain || uses_[first] > 1 || (varying_[second] & ~varying_[first]) != 0)
      return std::nullopt;
    const Loop loop = vector_loops().pair(*inner, outer);
    if (loop == nullptr) return std::nullopt;
    return map(loop, DType::Float32,
               values_of({code_[first].operands[0], code_[first].operands[1], second}));
  }

  std::vector<int> values_of(std::vector<int> instructions) const {
    for (int& instruction : instructions) instruction = values_[instruction];
    return instructions;
  }

  int translate(const ir::Cast& cast, const Instruction& instruction) {
    const int operand = instruction.operands[0];
    const DType to = instruction.dtype;
    if (cast.mode == ir::Cast::Mode::Bits) {
      return decode(encode(values_[operand], code_[operand].dtype), to);
    }
    if (cast.mode == ir::Cast::Mode::Round)
      return map(vector_loops().round_to_byte(to), to, {values_[operand]});
    const int value = convert(values_[operand], type_of(operand), register_type(to));
    return decode(encode(value, to, cast.mode == ir::Cast::Mode::Saturate), to);
  }

  int translate(const Instruction::Reduce& fold, const Instruction& instruction) {
    const DType type = register_type(instruction.dtype);
    return add({.kind = Kind::Reduce,
                .dtype = type,
                .operands = {values_[instruction.operands[0]]},
                .loop = function_loop(fold.fn, type),
                .fold_row = fold_loop(fold.fn, type),
                .bits = fold_identity(fold.fn, type)});
  }

  void translate(const ir::Store& store) {
    const DType dtype = buffers_[store.to.buffer].dtype;
    TileOp op{.kind = store.to.lookups.empty() ? Kind::Store : Kind::Scatter,
              .dtype = dtype,
              .operands = offsets_of(store.to),
              .at = &store.to.at,
              .access = &store.to};
    if (store.combine) op.loop = function_loop(*store.combine, register_type(dtype));
    op.operands.push_back(store.combine ? values_[store.value]
                                        : encode(values_[store.value], dtype));
    add(std::move(op));
  }

  std::span<const Instruction> code_;
  std::span<const ir::Buffer> buffers_;
  std::vector<uint32_t> varying_;
  std::vector<int> uses_;
  std::vector<int> values_;  ///< The operation for each instruction.
  std::vector<TileOp> ops_;
};

bool writes(const TileOp& op) { return op.kind == Kind::Store || op.kind == Kind::Scatter; }

/// The operations that `is_root` picks and those that they need. With `folds_are_known`, a fold is
/// in the pass only as a root.
template <class IsRoot>
RegionCode::Pass pass_for(std::span<const TileOp> ops, bool folds_are_known,
                          const IsRoot& is_root) {
  RegionCode::Pass pass;
  std::vector<bool> needed(ops.size());
  for (int i = static_cast<int>(ops.size()) - 1; i >= 0; --i) {
    const bool known = folds_are_known && ops[i].kind == Kind::Reduce;
    if (!is_root(i) && (!needed[i] || known)) continue;
    pass.push_back(i);
    for (const int operand : ops[i].operands) needed[operand] = true;
  }
  std::ranges::reverse(pass);
  return pass;
}

std::vector<TileOp> without_dead(std::vector<TileOp> ops) {
  std::vector<TileOp> live;
  std::vector<int> renumbered(ops.size());
  const auto needed = pass_for(ops, false, [&](int op) { return writes(ops[op]); });
  live.reserve(needed.size());
  for (const int i : needed) {
    renumbered[i] = static_cast<int>(live.size());
    live.push_back(std::move(ops[i]));
    for (int& operand : live.back().operands) operand = renumbered[operand];
  }
  return live;
}

/// Reuses the slot freed last, which is the likeliest to be in the cache. Returns how many it took.
int assign_slots(std::span<TileOp> ops) {
  std::vector<int> uses(ops.size());
  for (const TileOp& op : ops) {
    for (const int operand : op.operands) ++uses[operand];
  }
  const auto borrows_slot = [](const TileOp& op) {
    return op.kind != Kind::Literal && op.kind != Kind::Reduce && !writes(op);
  };
  int slots = RegionCode::kOffsetSlots;
  std::vector<int> free;
  for (TileOp& op : ops) {
    if (op.kind == Kind::Reduce) {
      op.slot = std::exchange(slots, slots + TileOp::kFoldLevels + 1);
    } else if (borrows_slot(op)) {
      if (free.empty()) free.push_back(slots++);
      op.slot = free.back();
      free.pop_back();
    }
    for (const int operand : op.operands) {
      if (--uses[operand] == 0 && borrows_slot(ops[operand])) free.push_back(ops[operand].slot);
    }
  }
  return slots;
}

bool moves_along(const ir::Affine& at, uint32_t axes) {
  for (size_t axis = 0; axis < at.strides.size(); ++axis) {
    if ((axes >> axis & 1) != 0 && at.strides[axis] != 0) return true;
  }
  return false;
}

}  // namespace

RegionCode::RegionCode(const ir::Region& region, std::span<const ir::Buffer> buffers)
    : region(region),
      ops(without_dead(Translator(region, buffers).take())),
      single_pass(ops.size()) {
  slots = assign_slots(ops);
  std::iota(single_pass.begin(), single_pass.end(), 0);
  for (const TileOp& op : ops) widest_element = std::max(widest_element, op.size);
  if (region.reduced == 0) return;

  std::vector<int> stage(ops.size());  // How many folds in sequence lead to the value.
  int stages = 0;
  for (size_t i = 0; i < ops.size(); ++i) {
    for (const int operand : ops[i].operands) stage[i] = std::max(stage[i], stage[operand]);
    if (ops[i].kind == Kind::Reduce) stages = std::max(stages, ++stage[i]);
  }
  for (int s = 1; s <= stages; ++s) {
    fold_passes.push_back(
        pass_for(ops, true, [&](int i) { return ops[i].kind == Kind::Reduce && stage[i] == s; }));
  }
  const auto stores = [&](bool moving) {
    return pass_for(ops, true, [&](int i) {
      return writes(ops[i]) && moves_along(*ops[i].at, region.reduced) == moving;
    });
  };
  folded_stores = stores(false);
  other_stores = stores(true);
}

}  // namespace subito::cpu
