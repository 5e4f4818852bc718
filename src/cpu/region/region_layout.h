#pragma once

#include <cstdint>
#include <vector>

#include "cpu/kernel.h"
#include "cpu/region/region_code.h"

namespace subito::cpu {

/// A region under some symbols: its axes, merged where every access allows it, and its tiles.
///
/// There are at least two axes. A tile spans the last two, its rows and its columns, and is one
/// element thick along the others.
struct RegionLayout {
  static constexpr int kMostAxes = 34;

  struct Axis {
    int64_t size = 1;
    bool reduced = false;
    std::vector<int64_t> strides;  ///< By operation, in elements.
    int64_t tile = 1;

    int64_t tiles() const { return ceil_div(size, tile); }
  };

  /// What the sizes settle about an operation.
  struct Op {
    int64_t offset = 0;
    int64_t lookup_extent = 0;
    int64_t lookup_stride = 0;
    /// Along an axis of the tile where it does not vary, the value is computed once.
    bool varies_by_row = false;
    bool varies_by_column = false;
    /// The store into whose memory the value is computed, and for that store, itself. Else -1.
    int in_place = -1;
  };

  enum class Use {
    Alone,
    Epilogue,  ///< The axes keep their order, and the last stays apart from the others.
  };

  RegionLayout(const RegionCode& code, Symbols symbols, Use use, int threads);

  const Axis& rows() const { return axes[axes.size() - 2]; }
  const Axis& columns() const { return axes.back(); }
  /// The memory that a `TileRunner` needs.
  int64_t scratch_bytes() const;

  const RegionCode& code;
  std::vector<Axis> axes;
  std::vector<Op> ops;
  /// Whether a tile holds the reduced axes whole.
  bool single_pass = true;
  bool scatters = false;
  int64_t slot_bytes = 0;

 private:
  void bind_ops(Symbols symbols);
  void store_in_place();
};

/// How many elements a tile holds, so that a few tiles fit the first-level cache.
inline constexpr int64_t kTileElements = 2048;

}  // namespace subito::cpu
