#pragma once

#include <optional>
#include <span>
#include <vector>

#include "cpu/gemm.h"

namespace subito::cpu {

/// The pairs of packed int8 weights whose two products may not fit 16 bits. Trained weights have
/// few, so the saturating byte kernel can multiply them all, and these few are put right
/// afterwards.
class SaturatingPairs {
 public:
  /// Null if there are too many to gain by it.
  static std::optional<SaturatingPairs> find(const std::byte* packed, const Packing& packing);

  /// Adds what saturation has lost to one row's `sums`, which start at column `first`.
  void correct(const uint8_t* a, int64_t first, std::span<int32_t> sums) const;

 private:
  struct Pair {
    int64_t column;
    int64_t row;  ///< Of the first.
    int8_t first;
    int8_t second;
  };
  std::vector<Pair> pairs_;  ///< By column.
};

}  // namespace subito::cpu
