#include "cpu/region/tile_runner.h"

#include <algorithm>
#include <utility>

namespace subito::cpu {
namespace {

using Kind = TileOp::Kind;

/// A column of values as a row.
Tile as_row(const Tile& column) { return {column.data, 0, column.row_pitch}; }

/// Runs a loop as one long row, where every operand allows it.
void run_flat(Loop loop, LoopArguments& arguments, size_t operands) {
  const std::span<Tile> in(arguments.in.data(), operands);
  if (arguments.rows > 1 && arguments.out.column_pitch == 0) {
    arguments.columns = std::exchange(arguments.rows, 1);
    arguments.out = as_row(arguments.out);
    for (Tile& tile : in) tile = as_row(tile);
  } else if (arguments.rows > 1) {
    const auto is_flat = [&](const Tile& t) {
      return t.row_pitch == arguments.columns * t.column_pitch;
    };
    if (is_flat(arguments.out) && std::ranges::all_of(in, is_flat)) {
      arguments.columns *= std::exchange(arguments.rows, 1);
    }
  }
  loop(arguments);
}

}  // namespace

TileRunner::TileRunner(const RegionLayout& layout, const Workspace& workspace, std::byte* scratch)
    : layout_(layout),
      ops_(layout.code.ops),
      buffers_(workspace.buffers),
      slots_(scratch),
      values_(reinterpret_cast<Tile*>(scratch + layout.code.slots * layout.slot_bytes)) {}

void TileRunner::run(const RegionCode::Pass& pass) {
  for (const int i : pass) {
    const TileOp& op = ops_[i];
    switch (op.kind) {
      case Kind::Anchor:
        values_[i] = anchor;
        if (!layout_.ops[i].varies_by_column) {
          values_[i] = slot_of(i);
          copy_tile(op.size, rows, 1, anchor, values_[i]);
        }
        break;
      case Kind::Literal: values_[i] = tile_of(&op.bits, 0, 0); break;
      case Kind::Iota: values_[i] = iota(i); break;
      case Kind::Load: values_[i] = load(i); break;
      case Kind::Map: values_[i] = map(i); break;
      case Kind::Reduce:
        if (layout_.single_pass) {
          values_[i] = slot_of(i);
          fill_tile(op.size, rows_of(i), columns_of(i), op.bits, values_[i]);
        }
        fold(i);
        break;
      case Kind::Lookup: values_[i] = lookup(i); break;
      case Kind::Gather:
        values_[i] = result_of(i);
        places_of(i).gather(values_[i]);
        break;
      case Kind::Store:
        if (layout_.ops[i].in_place < 0) {
          copy_tile(op.size, rows_of(i), columns_of(i), values_[op.operands[0]], memory_of(i));
        }
        break;
      case Kind::Scatter:
        places_of(i).scatter(values_[op.operands.back()], op.dtype, op.loop);
        break;
    }
  }
}

Tile TileRunner::slot_of(int op, int index) const {
  const int64_t size = ops_[op].size;
  const RegionLayout::Op& bound = layout_.ops[op];
  return {slots_ + (ops_[op].slot + index) * layout_.slot_bytes,
          bound.varies_by_row ? columns_of(op) * size : 0, bound.varies_by_column ? size : 0};
}

int64_t TileRunner::offset_of(int op) const {
  int64_t offset = layout_.ops[op].offset;
  for (size_t a = 0; a < layout_.axes.size(); ++a)
    offset += origin[a] * layout_.axes[a].strides[op];
  return offset;
}

Tile TileRunner::memory_of(int op) const {
  const int64_t size = ops_[op].size;
  return {buffers_[ops_[op].access->buffer] + offset_of(op) * size,
          layout_.rows().strides[op] * row_step * size, layout_.columns().strides[op] * size};
}

Tile TileRunner::result_of(int op) const {
  const int store = layout_.ops[op].in_place;
  return store >= 0 ? memory_of(store) : slot_of(op);
}

Tile TileRunner::iota(int op) const {
  const Tile out = slot_of(op);
  // An iota may be a tensor's data, so it wraps where an address could not.
  auto start = static_cast<uint64_t>(offset_of(op));
  const auto down = static_cast<uint64_t>(layout_.rows().strides[op] * row_step);
  const auto across = static_cast<uint64_t>(layout_.columns().strides[op]);
  const int64_t width = columns_of(op);
  for (int64_t r = 0; r < rows_of(op); ++r, start += down) {
    auto* row = out.row<uint64_t>(r);
    for (int64_t c = 0; c < width; ++c) row[c] = start + c * across;
  }
  return out;
}

Tile TileRunner::load(int op) const {
  const int64_t size = ops_[op].size;
  const Tile memory = memory_of(op);
  const int64_t pitch = memory.column_pitch != 0 ? memory.column_pitch : memory.row_pitch;
  const bool aligned = (reinterpret_cast<uintptr_t>(memory.data) & (size - 1)) == 0;
  if (aligned && (pitch == size || pitch == 0)) return memory;
  const Tile out = slot_of(op);
  copy_tile(size, rows_of(op), columns_of(op), memory, out);
  return out;
}

Tile TileRunner::map(int op) const {
  const TileOp& source = ops_[op];
  const Tile out = result_of(op);
  LoopArguments arguments{rows_of(op), columns_of(op), out, {}, source.narrow};
  for (size_t k = 0; k < source.operands.size(); ++k) arguments.in[k] = values_[source.operands[k]];
  run_flat(source.loop, arguments, source.operands.size());
  return out;
}

/// Folds `count` rows of terms into the sums, which may be one repeated row.
void TileRunner::combine(int op, int64_t count, const Tile& sums, const Tile& terms) const {
  LoopArguments arguments{count, columns_of(op), sums, {sums, terms}};
  run_flat(ops_[op].loop, arguments, 2);
}

void TileRunner::fold(int op) const {
  const TileOp& source = ops_[op];
  const bool across_rows = layout_.rows().reduced;
  Tile terms = values_[source.operands[0]];
  int64_t count = across_rows ? rows : rows_of(op);
  const Tile work{slot_of(op, TileOp::kFoldLevels).data, source.size, 0};
  if (layout_.columns().reduced) {
    source.fold_row({count, columns, work, {terms}});
    terms = work;
  }
  if (across_rows && !layout_.ops[op].varies_by_column) {
    source.fold_row({1, std::exchange(count, 1), work, {as_row(terms)}});
    terms = work;
  }
  combine(op, count, slot_of(op), terms);
}

void TileRunner::begin_folds(const RegionCode::Pass& pass) {
  for (const int i : pass) {
    if (ops_[i].kind != Kind::Reduce) continue;
    for (int level = 0; level < TileOp::kFoldLevels; ++level) {
      fill_tile(ops_[i].size, rows_of(i), columns_of(i), ops_[i].bits, slot_of(i, level));
    }
  }
}

void TileRunner::carry_folds(const RegionCode::Pass& pass, int level) {
  for (const int i : pass) {
    if (ops_[i].kind != Kind::Reduce) continue;
    values_[i] = slot_of(i, level + 1);
    combine(i, rows_of(i), values_[i], slot_of(i, level));
    fill_tile(ops_[i].size, rows_of(i), columns_of(i), ops_[i].bits, slot_of(i, level));
  }
}

void TileRunner::end_folds(const RegionCode::Pass& pass) {
  for (int level = 0; level + 1 < TileOp::kFoldLevels; ++level) carry_folds(pass, level);
}

Tile TileRunner::lookup(int op) const {
  const Tile out = slot_of(op);
  const RegionLayout::Op& bound = layout_.ops[op];
  look_up(rows_of(op), columns_of(op), values_[ops_[op].operands[0]], bound.lookup_extent,
          bound.lookup_stride, *ops_[op].access, out);
  return out;
}

Places TileRunner::places_of(int op) const {
  Places places(rows_of(op), columns_of(op), memory_of(op), ops_[op].size);
  for (size_t k = 0; k < ops_[op].access->lookups.size(); ++k) {
    const Tile& offsets = values_[ops_[op].operands[k]];
    places.add(offsets, slots_ + (offsets.column_pitch != 0 ? layout_.slot_bytes : 0));
  }
  return places;
}

}  // namespace subito::cpu
