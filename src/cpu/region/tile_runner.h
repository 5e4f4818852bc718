#pragma once

#include <array>
#include <cstdint>

#include "cpu/region/lookups.h"
#include "cpu/region/region_layout.h"

namespace subito::cpu {

/// Runs a region's operations on one tile at a time, on one thread.
class TileRunner {
 public:
  TileRunner(const RegionLayout& layout, const Workspace& workspace, std::byte* scratch);

  /// Throws `InvalidArgument` if an index is out of range.
  void run(const RegionCode::Pass& pass);

  // A fold over several tiles: begin, run its pass on each tile, carry now and then, and end.
  void begin_folds(const RegionCode::Pass& pass);
  /// Moves the sums of `level` into the next.
  void carry_folds(const RegionCode::Pass& pass, int level);
  void end_folds(const RegionCode::Pass& pass);

  // The tile to run on.
  std::array<int64_t, RegionLayout::kMostAxes> origin;
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t row_step = 1;
  Tile anchor;

 private:
  int64_t rows_of(int op) const { return layout_.ops[op].varies_by_row ? rows : 1; }
  int64_t columns_of(int op) const { return layout_.ops[op].varies_by_column ? columns : 1; }
  Tile slot_of(int op, int index = 0) const;
  int64_t offset_of(int op) const;
  Tile memory_of(int op) const;
  /// Its slot, or the memory that it is stored to.
  Tile result_of(int op) const;

  Tile iota(int op) const;
  Tile load(int op) const;
  Tile map(int op) const;
  void fold(int op) const;
  void combine(int op, int64_t count, const Tile& sums, const Tile& terms) const;
  Tile lookup(int op) const;
  Places places_of(int op) const;

  const RegionLayout& layout_;
  std::span<const TileOp> ops_;
  std::span<std::byte* const> buffers_;
  std::byte* slots_;
  /// By operation. A value's columns are adjacent or repeated. If they are repeated, so are its
  /// rows, or they are adjacent.
  Tile* values_;
};

}  // namespace subito::cpu
