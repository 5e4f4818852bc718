#include "cuda/codegen/region_writer.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/dtype.h"
#include "base/error.h"
#include "base/overloaded.h"
#include "base/text.h"

namespace subito::cuda {
namespace {

using ir::Instruction;

std::string integer_text(int64_t value) {
  return value == INT64_MIN ? "i64(1ULL << 63)" : fmt::format("{}LL", value);
}

Body::Message failure_of(const ir::Access& access) {
  return std::make_shared<const std::string>(
      fmt::format("{}{}", access.origin ? to_string(*access.origin) + ": " : "",
                  access.problem.empty() ? "an index is out of range" : access.problem));
}

}  // namespace

std::vector<uint64_t> Body::bind(const Bindings& bindings) const {
  const Overloaded evaluate{
      [&](const ir::Dim& dim) { return static_cast<uint64_t>(bindings(dim)); },
      [&](Address address) { return bindings.addresses[address.buffer]; },
      [&](const Magic& magic) -> uint64_t { return divisor(bindings(magic.divisor)).magic; },
      [&](const Shift& shift) -> uint64_t { return divisor(bindings(shift.divisor)).shift; },
      [&](ErrorWord) { return bindings.error_word; },
      [](const Message& message) { return reinterpret_cast<uint64_t>(message->c_str()); }};
  std::vector<uint64_t> values;
  values.reserve(words.size());
  for (const Word& word : words) values.push_back(std::visit(evaluate, word));
  return values;
}

RegionWriter::RegionWriter(const RegionSpec& spec, int width)
    : spec_(spec),
      region_(spec.region),
      width_(width),
      last_axis_(static_cast<int>(region_.shape.size()) - 1),
      varying_(ir::varying_axes(region_)),
      defined_(region_.code.size()) {
  for (const Instruction& instruction : region_.code) {
    follows_anchor_.push_back(std::holds_alternative<Instruction::Anchor>(instruction.what) ||
                              std::ranges::any_of(instruction.operands, [&](int operand) {
                                return follows_anchor_[operand];
                              }));
  }
}

void RegionWriter::for_lanes(const std::string& statement) {
  line("#pragma unroll\nfor (int v = 0; v < kWidth; ++v) {}", statement);
}

std::string RegionWriter::word(Body::Word word) {
  words_.push_back(std::move(word));
  return fmt::format("w[{}]", words_.size() - 1);
}

std::string RegionWriter::size(const ir::Dim& dim) {
  const bool baked = dim.is_constant() && (spec_.bake || dim == 0 || dim == 1);
  return baked ? integer_text(dim.constant()) : word(dim);
}

ir::Dim RegionWriter::extent(int axis) const {
  return axis == last_axis_ ? ceil_div(region_.shape[axis], width_) : region_.shape[axis];
}

ir::Dim RegionWriter::extent(std::span<const int> axes) const {
  ir::Dim total = 1;
  for (const int axis : axes) total *= extent(axis);
  return total;
}

bool RegionWriter::whole_vectors() const { return region_.shape.back().is_multiple_of(width_); }

void RegionWriter::coordinates(const std::string& index, std::span<const int> axes) {
  std::string rest = index;
  for (size_t i = axes.size(); i-- > 0;) {
    const int axis = axes[i];
    const ir::Dim count = extent(axis);
    std::string coordinate = rest;
    if (i > 0) {
      if (spec_.bake && count.is_constant()) {
        line("const i64 q{} = u64({}) / {};", axis, rest, std::max<int64_t>(count.constant(), 1));
      } else {
        const std::string magic = word(Body::Magic{count});
        line("const i64 q{} = quotient({}, {}, {});", axis, rest, magic, word(Body::Shift{count}));
      }
      coordinate = fmt::format("({} - q{} * {})", rest, axis, size(count));
      rest = fmt::format("q{}", axis);
    }
    line("const i64 i{} = {}{};", axis, coordinate, axis == last_axis_ ? " * kWidth" : "");
    if (axis != last_axis_) continue;
    line("const int count = {};", whole_vectors() ? "kWidth"
                                                  : fmt::format("least<i64>(kWidth, {} - i{})",
                                                                size(region_.shape.back()), axis));
  }
}

bool RegionWriter::is_vector(int instruction) const {
  return (varying_[instruction] >> last_axis_ & 1) != 0;
}

std::string RegionWriter::value(int instruction) const {
  return fmt::format("r{}{}", instruction, is_vector(instruction) ? "[v]" : "");
}

const ir::Access* RegionWriter::plain_load(int instruction) const {
  const auto* load = std::get_if<ir::Access>(&region_.code[instruction].what);
  return load != nullptr && load->lookups.empty() ? load : nullptr;
}

void RegionWriter::declare_loads(const char* type, std::span<const int> loads) {
  line("struct {} {{ {} }};", type, join(loads, " ", [&](int index) {
         const DType dtype = spec_.use(plain_load(index)->buffer).dtype;
         return is_vector(index) ? fmt::format("Pack<{}, kWidth> r{};", memory_type(dtype), index)
                                 : fmt::format("{} r{};", register_name(dtype), index);
       }));
}

void RegionWriter::return_loads(std::span<const int> loads) {
  define(loads);
  line("return {{{}}};", join(loads, ", ", [](int index) { return fmt::format("r{}", index); }));
}

void RegionWriter::unpack_loads(const char* from, std::span<const int> loads) {
  for (const int index : loads) {
    line("const auto& r{0} = {1}.r{0};", index, from);
    mark_defined(index);
  }
}

std::string RegionWriter::pointer(int buffer) {
  if (spec_.use(buffer).shared) return "in_shared()";
  return fmt::format("in_global<{}>({})", memory_type(spec_.use(buffer).dtype),
                     word(Body::Address{buffer}));
}

std::string RegionWriter::offset(const ir::Affine& at) {
  // Where steps share a kernel, an offset that happens to be zero must not make another text.
  std::string sum = spec_.bake ? size(at.offset) : word(at.offset);
  for (size_t axis = 0; axis < at.strides.size(); ++axis) {
    if (at.strides[axis] != 0) sum += fmt::format(" + i{} * {}", axis, size(at.strides[axis]));
  }
  return "(" + sum + ")";
}

std::string RegionWriter::lane_offset(const ir::Affine& at, bool vector) {
  const std::string first = offset(at);
  return vector ? fmt::format("({} + v * {})", first, size(at.strides.back())) : first;
}

std::string RegionWriter::address(const ir::Access& access, bool vector) {
  std::string text = fmt::format("Address{{{}, {}}}", lane_offset(access.at, vector),
                                 vector ? "v < count" : "true");
  for (const ir::Access::Lookup& lookup : access.lookups) {
    const std::string extent = size(lookup.extent);
    const std::string operands =
        fmt::format("{}, {}, {}", value(lookup.index), extent, size(lookup.stride));
    if (access.out_of_range == ir::OutOfRange::Skip) {
      text += fmt::format(".skipping({})", operands);
    } else {
      const std::string error_word = word(Body::ErrorWord{});
      text += fmt::format(".failing({}, {}, {})", operands, error_word, word(failure_of(access)));
    }
  }
  return text;
}

std::string RegionWriter::literal(const Instruction& instruction) {
  const auto& number = std::get<Instruction::Literal>(instruction.what);
  const DType dtype = register_type(instruction.dtype);
  if (dtype == DType::Float32) {
    return fmt::format("__uint_as_float({})", size(float_to_bits(static_cast<float>(number.real))));
  }
  if (dtype == DType::Float64) {
    return fmt::format("__longlong_as_double({})", size(std::bit_cast<int64_t>(number.real)));
  }
  return fmt::format("static_cast<{}>({})", register_name(dtype), size(number.integer));
}

std::string RegionWriter::cast(const Instruction& instruction) const {
  const auto& how = std::get<ir::Cast>(instruction.what);
  const int operand = instruction.operands[0];
  if (how.mode == ir::Cast::Mode::Bits) {
    return fmt::format("widen(bit_cast<{}>(narrow<{}>({})))", memory_type(how.dtype),
                       memory_type(region_.code[operand].dtype), value(operand));
  }
  if (how.mode == ir::Cast::Mode::Round)
    return fmt::format("round_to_byte<{}>({})", memory_type(how.dtype), value(operand));
  if (ir::is_byte_integer(region_.code[operand].dtype) && ir::in_float32_family(how.dtype)) {
    return fmt::format("byte_to_float({})", value(operand));
  }
  return fmt::format("widen(narrow<{}, {}>(convert<{}>({})))", memory_type(how.dtype),
                     how.mode == ir::Cast::Mode::Saturate, register_name(how.dtype),
                     value(operand));
}

void RegionWriter::define_one(int index) {
  const Instruction& instruction = region_.code[index];
  const bool vector = is_vector(index);
  const auto load = [&](const ir::Access& access) -> std::string {
    const std::string base = pointer(access.buffer);
    const bool uniform =
        std::ranges::none_of(access.lookups, [&](auto& l) { return is_vector(l.index); });
    if (!vector || !uniform) return fmt::format("{}.read({})", address(access, vector), base);
    line("const Address a{} = {};", index, address(access, false));
    const std::string count = fmt::format("a{}.valid ? count : 0", index);
    if (access.at.strides.back() == 1) {
      line("const auto r{0} = load<kWidth>({1} + a{0}.offset, {2});", index, base, count);
    } else {
      line("const auto r{0} = load_strided<kWidth>({1} + a{0}.offset, {2}, {3});", index, base,
           size(access.at.strides.back()), count);
    }
    return {};
  };
  const std::string expression = std::visit(
      Overloaded{[](Instruction::Anchor anchor) {
                   return fmt::format("anchor[{} * kWidth + v]", anchor.index);
                 },
                 [&](Instruction::Literal) { return literal(instruction); },
                 [&](const ir::Affine& at) { return lane_offset(at, vector); }, load,
                 [&](ir::Fn fn) {
                   const std::string operands = join(instruction.operands, ", ",
                                                     [&](int operand) { return value(operand); });
                   if (fn == ir::Fn::Select) return fmt::format("choose({})", operands);
                   // Any other quotient may be a scale, whose last bit decides how integers round.
                   const bool quick = spec_.quick && (fn != ir::Fn::Div || follows_anchor_[index]);
                   return fmt::format("{}<{}>({})", quick ? "quick" : "exact", function_name(fn),
                                      operands);
                 },
                 [&](ir::Cast) { return cast(instruction); },
                 // Only where no axis is reduced: otherwise the caller defines folds.
                 [&](Instruction::Reduce) { return value(instruction.operands[0]); }},
      instruction.what);
  if (expression.empty()) return;
  if (vector) {
    line("{} r{}[kWidth];", register_name(instruction.dtype), index);
    for_lanes(fmt::format("r{}[v] = {};", index, expression));
  } else {
    line("const {} r{} = {};", register_name(instruction.dtype), index, expression);
  }
}

void RegionWriter::define(std::span<const int> wanted, const std::function<bool(int)>& only) {
  std::vector<bool> needed(region_.code.size());
  for (const int index : wanted) needed[index] = true;
  for (size_t index = needed.size(); index-- > 0;) {
    if (!needed[index] || defined_[index]) continue;
    for (const int operand : dependencies(region_.code[index])) needed[operand] = true;
  }
  for (int index = 0; index < std::ssize(needed); ++index) {
    if (!needed[index] || defined_[index] || (only && !only(index))) continue;
    define_one(index);
    defined_[index] = true;
  }
}

void RegionWriter::block(const std::string& opening, const std::function<void()>& body) {
  const std::vector<bool> outside = defined_;
  line("{} {{", opening);
  body();
  line("}}");
  defined_ = outside;
}

void RegionWriter::store(const ir::Store& store) {
  const ir::Access& to = store.to;
  const std::string base = pointer(to.buffer);
  const DType dtype = spec_.use(to.buffer).dtype;
  const bool moves_whole =
      to.at.strides.back() == 1 && !store.combine &&
      std::ranges::none_of(to.lookups, [&](auto& l) { return is_vector(l.index); });
  if (store.combine && to.lookups.empty()) {
    const std::string fn = function_name(*store.combine);
    for_lanes(fmt::format("if (v < count) e{0} = exact<{1}>(e{0}, {2});", extremes_.size(), fn,
                          value(store.value)));
    extremes_.push_back({fn, base + " + " + offset(to.at)});
  } else if (!to.lookups.empty() && moves_whole) {
    block("", [&] {
      line("{} stored[kWidth];", register_name(dtype));
      for_lanes(fmt::format("stored[v] = {};", value(store.value)));
      line("const Address to = {};", address(to, false));
      line("if (to.valid) store({} + to.offset, count, stored);", base);
    });
  } else if (!to.lookups.empty()) {
    const std::string write =
        store.combine ? fmt::format("combine<{}>", function_name(*store.combine)) : "write";
    for_lanes(fmt::format("{}.{}({}, {});", address(to, true), write, base, value(store.value)));
  } else if (to.at.strides.back() == 0) {
    line("{{ constexpr int v = 0; {}[{}] = narrow<{}>({}); }}", base, offset(to.at),
         memory_type(dtype), value(store.value));
  } else {
    block("", [&] {
      // Some instructions convert and pack at once, so the store does these casts itself.
      const Instruction& last = region_.code[store.value];
      const auto* cast = std::get_if<ir::Cast>(&last.what);
      const bool saturates = cast != nullptr && dtype == cast->dtype && to.at.strides.back() == 1 &&
                             (cast->mode == ir::Cast::Mode::Round ||
                              *cast == ir::Cast{DType::Float8E4M3FN, ir::Cast::Mode::Saturate});
      line("{} stored[kWidth];", saturates ? "float" : register_name(dtype));
      for_lanes(fmt::format("stored[v] = {};", value(saturates ? last.operands[0] : store.value)));
      const std::string at = base + " + " + offset(to.at);
      if (to.at.strides.back() == 1)
        return line("store{}({}, count, stored);",
                    !saturates ? "" : (ir::is_byte_integer(dtype) ? "_rounded" : "<true>"), at);
      line("store_strided({}, {}, count, stored);", at, size(to.at.strides.back()));
    });
  }
}

Body RegionWriter::finish() && {
  if (words_.empty()) words_.emplace_back(ir::Dim());
  if (extremes_.empty()) {
    return {fmt::format("struct Body {{\nstatic constexpr int kWidth = {};\ni64 "
                        "w[{}];\n{}}};\nusing Argument = Body;\n",
                        width_, words_.size(), text_),
            std::move(words_)};
  }
  // Each thread then has a copy, to keep what it has seen.
  std::string published;
  for (size_t i = 0; i < extremes_.size(); ++i) {
    line("mutable float e{} = identity<{}, float>();", i, extremes_[i].fn);
    published +=
        fmt::format("publish_extreme<{}>({}, e{});\n", extremes_[i].fn, extremes_[i].address, i);
  }
  return {fmt::format("struct Argument {{ i64 w[{}]; }};\nstruct Body : Argument {{\nBody(const "
                      "Argument& given) : Argument(given) {{}}\n"
                      "static constexpr int kWidth = {};\n{}void publish() const {{\n{}}}\n}};\n",
                      words_.size(), width_, text_, published),
          std::move(words_)};
}

std::vector<int> dependencies(const Instruction& instruction) {
  std::vector<int> needed = instruction.operands;
  if (const auto* load = std::get_if<ir::Access>(&instruction.what)) {
    for (const auto& lookup : load->lookups) needed.push_back(lookup.index);
  }
  return needed;
}

std::vector<int> stored_values(std::span<const ir::Store> stores) {
  std::vector<int> values;
  for (const ir::Store& store : stores) {
    values.push_back(store.value);
    for (const auto& lookup : store.to.lookups) values.push_back(lookup.index);
  }
  return values;
}

std::vector<std::vector<int>> fold_rounds(const ir::Region& region) {
  std::vector<std::vector<int>> rounds;
  std::vector<size_t> depth;
  for (const Instruction& instruction : region.code) {
    size_t deepest = 0;
    for (const int operand : dependencies(instruction)) deepest = std::max(deepest, depth[operand]);
    if (std::holds_alternative<Instruction::Reduce>(instruction.what)) {
      rounds.resize(std::max(rounds.size(), ++deepest));
      rounds[deepest - 1].push_back(static_cast<int>(depth.size()));
    }
    depth.push_back(deepest);
  }
  return rounds;
}

void RegionWriter::define_constants(uint32_t unknown_axes) {
  define(stored_values(region_.stores), [&](int index) {
    const ir::Access* load = plain_load(index);
    return load != nullptr && spec_.use(load->buffer).constant &&
           (varying(index) & unknown_axes) == 0;
  });
}

Body write_epilogue(const RegionSpec& spec, int width) {
  const ir::Region& region = spec.region;
  RegionWriter writer(spec, width);
  std::vector<int> rows(region.shape.size() - 1);
  std::iota(rows.begin(), rows.end(), 0);
  std::vector<int> by_column;
  std::vector<int> by_row;
  for (int index = 0; index < std::ssize(region.code); ++index) {
    if (writer.plain_load(index) == nullptr) continue;
    ((writer.varying(index) & ((1U << rows.size()) - 1)) == 0 ? by_column : by_row)
        .push_back(index);
  }
  const auto begin = [&] {
    writer.line("const int count = kWhole ? kWidth : available;");
    writer.line("const i64 i{} = column;", rows.size());
    writer.coordinates("row", rows);
  };
  const auto write_fetch = [&](const char* type, const char* function,
                               const std::vector<int>& loads) {
    writer.declare_loads(type, loads);
    writer.block(fmt::format("{} {}(i64 row, i64 column, int available) const", type, function),
                 [&] {
                   begin();
                   writer.return_loads(loads);
                 });
  };

  writer.line("static constexpr bool kWhole = {};", writer.whole_vectors());
  write_fetch("OfColumn", "fetch_column", by_column);
  write_fetch("OfRow", "fetch_row", by_row);
  writer.block(
      "template <class T, int N>\nvoid finish(i64 row, i64 column, int available, const OfColumn& "
      "of_column, "
      "const OfRow& of_row, const T (&anchor)[N]) const",
      [&] {
        begin();
        writer.unpack_loads("of_column", by_column);
        writer.unpack_loads("of_row", by_row);
        writer.define(stored_values(region.stores));
        for (const ir::Store& store : region.stores) writer.store(store);
      });
  return std::move(writer).finish();
}

}  // namespace subito::cuda
