#pragma once

#include <optional>
#include <span>
#include <vector>

#include "cpu/simd/micro_kernels.h"

namespace subito::cpu {

/// The pairs of packed int8 weights whose two products may not fit 16 bits. Trained weights have
/// few, so `saturating_byte_kernel` can multiply them all, and these few are put right afterwards.
class SaturatingPairs {
 public:
  /// One as a strip meets it.
  struct Pair {
    int64_t column;
    int64_t tap;
    int64_t k;
    const int8_t* weights;
  };

  /// Null if there is no such kernel, or there are too many to gain by it.
  static std::optional<SaturatingPairs> find(const std::byte* packed, int64_t bytes);

  std::vector<Pair> within(const Strip& strip) const;
  /// Adds what saturation has lost to the sums of a strip of `rows` rows.
  static void correct(std::span<const Pair> pairs, const Strip& strip, int64_t rows);

 private:
  std::vector<const int8_t*> addresses_;  ///< Ascending.
};

}  // namespace subito::cpu
