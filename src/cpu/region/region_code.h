#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "cpu/loops.h"
#include "ir/schedule.h"

namespace subito::cpu {

/// One operation on a whole tile of a region.
struct TileOp {
  enum class Kind {
    Anchor,
    Literal,
    Iota,  ///< The value of `at`.
    Load,
    Map,      ///< `loop` on the operands.
    Reduce,   ///< `fold_row` along a row, and `loop` between rows and tiles.
    Lookup,   ///< (index) gives offsets in elements: see `look_up`.
    Gather,   ///< (offsets...)
    Store,    ///< (value)
    Scatter,  ///< (offsets..., value), combined with what is there by `loop`, if there is one.
  };
  /// Long folds are summed in this many levels, so that no sum takes many terms in sequence.
  static constexpr int kFoldLevels = 4;

  Kind kind = Kind::Map;
  /// As in memory: a narrow float is its code, and takes a `Map` to become float32.
  DType dtype = DType::Float32;
  std::vector<int> operands{};
  Loop loop = nullptr;
  Loop fold_row = nullptr;
  DType narrow = DType::Float16;
  uint64_t bits = 0;  ///< A literal, or a fold's identity.
  const ir::Affine* at = nullptr;
  const ir::Access* access = nullptr;
  const ir::Access::Lookup* lookup = nullptr;

  int64_t size = 0;  ///< Of an element.
  /// The scratch tile for its result. A fold has `kFoldLevels` of them, and one more to work in.
  int slot = 0;
};

/// A region as typed loops, for any sizes. It refers to the region.
struct RegionCode {
  /// Operations to run in order, as indices.
  using Pass = std::vector<int>;

  RegionCode(const ir::Region& region, std::span<const ir::Buffer> buffers);

  /// Two scratch tiles in which gathers and scatters add up offsets. They hold no result.
  static constexpr int kOffsetSlots = 2;

  const ir::Region& region;
  std::vector<TileOp> ops;
  int slots = 0;
  int64_t widest_element = 1;
  /// Everything: for a tile that holds the reduced axes whole.
  Pass single_pass;

  // Longer reduced axes are swept once for each stage of folds, which computes again what it needs.
  std::vector<Pass> fold_passes;
  Pass folded_stores;  ///< Those that do not move along the reduced axes.
  Pass other_stores;
};

}  // namespace subito::cpu
