#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "cpu/loops.h"

namespace subito::cpu {

inline constexpr int kMostStripRows = 8;

/// Where each row of a strip finds its elements of A, for one tap.
using RowPointers = std::array<const std::byte*, kMostStripRows>;

/// A few rows of a product, whose sums stay in registers for one panel of columns at a time:
/// `c[r][n] = sum(a[t][r][k] * b[t * depth + k][n])` over taps `t` and `k < depth`.
struct Strip {
  static constexpr int64_t kMostDepth = 512;  ///< Of all its taps together.

  const RowPointers* a = nullptr;
  int64_t taps = 0;
  int64_t depth = 0;
  /// Packed in panels: each is rows of `MicroKernel::columns` elements, padded with zeros.
  const std::byte* b = nullptr;
  int64_t panel_pitch = 0;
  /// Its rows have room for whole panels.
  std::byte* c = nullptr;
  int64_t c_pitch = 0;
  int64_t columns = 0;
  /// Whether to add to `c`.
  bool accumulate = false;
  /// Memory that a later strip will read as `b`. For each row of each panel of `b`, the kernel
  /// asks the cache for another `prefetch_step` bytes of that panel.
  const std::byte* prefetch = nullptr;
  int64_t prefetch_step = 0;
  /// How many strips to compute, one below another, and how far each one's A lies from the last's.
  int64_t repeats = 1;
  int64_t a_step = 0;
};

struct MicroKernel {
  int64_t element_size = 0;  ///< Of A and B.
  int64_t sum_size = element_size;
  /// How many rows of B are interleaved in a panel. A strip starts at a multiple of it.
  int64_t depth_unit = 1;
  int64_t rows = 0;     ///< The most in a strip.
  int64_t columns = 0;  ///< In a panel.
  /// By the number of rows, less one.
  std::array<void (*)(const Strip&), kMostStripRows> run{};
};

/// For float32, float64, and integers of 32 and 64 bits, which wrap.
const MicroKernel& gemm_kernel(DType type);
/// The same, or one for columns too few to fill a vector. `depth` is that of one tap.
const MicroKernel& gemm_kernel(DType type, int64_t depth, int64_t columns);
/// For an A of uint8 and a B of int8. With several taps, the depth is a multiple of four. The sums
/// are int32, and wrap.
const MicroKernel& byte_kernel();
/// A faster one for the same packing, or null. It clamps the sum of each even row's product and the
/// next row's to 16 bits.
const MicroKernel* saturating_byte_kernel();
/// For float32 and a depth of 1: `c[r][n] = sum(a[t][r][n] * b[t][n])`.
const MicroKernel& depthwise_kernel();
/// The same for groups of four channels, which is the depth, or null if vectors are too short.
const MicroKernel* four_channel_kernel();

/// `c = a b`, for a float32 row `a` and a matrix that is read too seldom to be worth packing. Its
/// rows or its columns are adjacent.
void multiply_row(const float* a, const Tile& b, int64_t depth, int64_t columns, float* c);

}  // namespace subito::cpu
