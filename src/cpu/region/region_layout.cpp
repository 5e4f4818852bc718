#include "cpu/region/region_layout.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

namespace subito::cpu {
namespace {

using Axis = RegionLayout::Axis;
using Kind = TileOp::Kind;

/// A tile may grow to this if that saves sweeping the reduced axes once for each fold.
constexpr int64_t kLargestTile = 16384;
/// Fewer columns than this waste most of a vector.
constexpr int64_t kFewColumns = 8;

bool continues(const Axis& outer, const Axis& inner) {
  const auto follows = [&](int64_t a, int64_t b) { return a == b * inner.size; };
  return outer.reduced == inner.reduced &&
         std::ranges::equal(outer.strides, inner.strides, follows);
}

std::vector<Axis> merged_axes(const RegionCode& code, Symbols symbols, bool keep_last) {
  const ir::Region& region = code.region;
  ensure(region.shape.size() <= 32, "a region has at most 32 axes");
  std::vector<Axis> axes;
  for (size_t a = 0; a < region.shape.size(); ++a) {
    Axis axis{region.shape[a].evaluate(symbols), (region.reduced >> a & 1) != 0, {}};
    const bool kept = keep_last && a + 1 == region.shape.size();
    if (axis.size == 1 && !kept) continue;
    axis.strides.reserve(code.ops.size());
    for (const TileOp& op : code.ops) {
      axis.strides.push_back(op.at != nullptr && axis.size > 1 ? op.at->strides[a].evaluate(symbols)
                                                               : 0);
    }
    if (!kept && !axes.empty() && continues(axes.back(), axis)) {
      axis.size = checked_mul(axis.size, axes.back().size);
      axes.pop_back();
    }
    axes.push_back(std::move(axis));
  }
  while (axes.size() < 2)
    axes.insert(axes.begin(), {1, false, std::vector<int64_t>(code.ops.size())});
  return axes;
}

/// Whether some access is contiguous along `axis`, and jumps along `columns`.
bool transposes(const RegionCode& code, const Axis& axis, const Axis& columns) {
  for (size_t i = 0; i < code.ops.size(); ++i) {
    const bool accesses = code.ops[i].access != nullptr;
    if (accesses && axis.strides[i] == 1 && std::abs(columns.strides[i]) > 1) return true;
  }
  return false;
}

/// Moves the axes that a tile should span to the end.
void choose_tile_axes(const RegionCode& code, std::vector<Axis>& axes) {
  const auto rows = axes.end() - 2;
  const auto use_as_rows = [&](const auto& suits) {
    const auto found = std::find_if(axes.rbegin() + 1, axes.rend(), suits);
    if (found != axes.rend()) std::rotate(found.base() - 1, found.base(), rows + 1);
    return found != axes.rend();
  };
  if (!use_as_rows([](const Axis& axis) { return axis.reduced; }) &&
      !use_as_rows([&](const Axis& axis) { return transposes(code, axis, axes.back()); })) {
    use_as_rows(
        [&](const Axis& axis) { return axis.size * axes.back().size >= kTileElements / 8; });
  }
  if (axes.back().size < kFewColumns && rows->size >= 2 * kFewColumns)
    std::swap(*rows, axes.back());
}

/// The size of the tiles that cut `size` evenly, in multiples of `unit`, about `most` at a time.
int64_t even_tile(int64_t size, int64_t most, int64_t unit = 1) {
  if (size <= most) return std::max<int64_t>(size, 1);
  return round_up(ceil_div(size, ceil_div(size, std::max<int64_t>(most, 1))), unit);
}

/// Whether indices are worked out for each column, and then serve every row.
bool shares_lookups(const RegionCode& code, std::span<const RegionLayout::Op> ops) {
  for (size_t i = 0; i < ops.size(); ++i) {
    if (code.ops[i].kind == Kind::Lookup && ops[i].varies_by_column && !ops[i].varies_by_row)
      return true;
  }
  return false;
}

void choose_tile_size(const RegionCode& code, std::span<const RegionLayout::Op> ops, Axis& rows,
                      Axis& columns, int64_t threads_per_plane) {
  int64_t width = kTileElements;
  int64_t elements = kTileElements;
  const bool is_transposed = transposes(code, rows, columns);
  if (is_transposed || (code.region.reduced == 0 && shares_lookups(code, ops))) {
    width = std::max<int64_t>(is_transposed ? 64 : 128,
                              kTileElements / std::max<int64_t>(rows.size, 1));
  } else if (columns.reduced) {
    if (columns.size <= kLargestTile) width = kLargestTile;
  } else if (rows.reduced) {
    // Threads can share only the columns. With one fold, narrow tiles would save no sweep.
    const bool whole = code.fold_passes.size() > 1 && rows.size * 64 <= kLargestTile;
    elements = whole ? kLargestTile : 2 * kTileElements;
    width = whole ? kTileElements / std::max<int64_t>(rows.size, 1) : 512;
    // A lone fold does nothing once for each column, so it reads memory in the longest runs.
    if (code.fold_passes.size() == 1 && code.other_stores.empty()) width = kTileElements;
    width = std::min(std::max<int64_t>(width, 64),
                     std::max<int64_t>(ceil_div(columns.size, threads_per_plane), 16));
  }
  columns.tile = even_tile(columns.size, width, 16);
  int64_t height = elements / columns.tile;
  // Rows are folded in sequence, so their number bounds the rounding error.
  if (rows.reduced && !columns.reduced) height = std::min<int64_t>(height, 256);
  rows.tile = even_tile(rows.size, height, height >= 16 ? 8 : 1);
}

}  // namespace

RegionLayout::RegionLayout(const RegionCode& code, Symbols symbols, Use use, int threads)
    : code(code), axes(merged_axes(code, symbols, use == Use::Epilogue)), ops(code.ops.size()) {
  scatters =
      std::ranges::any_of(code.ops, [](const TileOp& op) { return op.kind == Kind::Scatter; });
  // A scatter goes in row-major order, so that the last of several updates wins.
  if (use == Use::Alone && !scatters) choose_tile_axes(code, axes);
  bind_ops(symbols);
  int64_t tile_elements = kTileElements;
  if (use == Use::Alone) {
    int64_t planes = 1;
    for (size_t a = 0; a + 2 < axes.size(); ++a) planes *= axes[a].reduced ? 1 : axes[a].size;
    choose_tile_size(code, ops, axes[axes.size() - 2], axes.back(),
                     ceil_div(threads, std::max<int64_t>(planes, 1)));
    if (scatters && columns().tiles() > 1) axes[axes.size() - 2].tile = 1;
    tile_elements = rows().tile * columns().tile;
    single_pass =
        std::ranges::all_of(axes, [](const Axis& a) { return !a.reduced || a.tiles() == 1; });
  }
  // The odd lines keep slots from sharing cache sets.
  slot_bytes = round_up(tile_elements * code.widest_element, kCacheLine) + 5 * kCacheLine;
  if (single_pass) store_in_place();
}

void RegionLayout::bind_ops(Symbols symbols) {
  for (size_t i = 0; i < ops.size(); ++i) {
    const TileOp& source = code.ops[i];
    Op& op = ops[i];
    if (source.at != nullptr) op.offset = source.at->offset.evaluate(symbols);
    if (source.lookup != nullptr) {
      op.lookup_extent = source.lookup->extent.evaluate(symbols);
      op.lookup_stride = source.lookup->stride.evaluate(symbols);
    }
    const auto varies = [&](const Axis& axis, bool Op::* along) {
      if (axis.size == 1 || (source.kind == Kind::Reduce && axis.reduced)) return false;
      if (source.kind == Kind::Anchor || source.kind == Kind::Scatter) return true;
      return axis.strides[i] != 0 ||
             std::ranges::any_of(source.operands, [&](int operand) { return ops[operand].*along; });
    };
    op.varies_by_row = varies(rows(), &Op::varies_by_row);
    op.varies_by_column = varies(columns(), &Op::varies_by_column);
  }
}

void RegionLayout::store_in_place() {
  for (size_t i = 0; i < ops.size(); ++i) {
    const TileOp& source = code.ops[i];
    if (source.kind != Kind::Store || columns().strides[i] != 1) continue;
    Op& value = ops[source.operands[0]];
    const Kind kind = code.ops[source.operands[0]].kind;
    if ((kind == Kind::Map || kind == Kind::Gather) && value.in_place < 0 &&
        value.varies_by_column && value.varies_by_row == ops[i].varies_by_row) {
      value.in_place = ops[i].in_place = static_cast<int>(i);
    }
  }
}

int64_t RegionLayout::scratch_bytes() const {
  return code.slots * slot_bytes + static_cast<int64_t>(ops.size() * sizeof(Tile));
}

}  // namespace subito::cpu
