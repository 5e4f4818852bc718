// The transforms of Winograd's F(2x2, 3x3), for one of the four lines of a tile's products. The
// channels of a pixel are the vector.
#pragma once

#include <array>
#include <cstdint>

namespace subito::cpu {

struct WinogradKernels {
  /// The line is `first + sign * second`, of four pixels. Its four terms go to `out`, `pitch`
  /// apart.
  void (*transform_input)(const std::array<const float*, 4>& first,
                          const std::array<const float*, 4>& second, float sign, int64_t channels,
                          float* out, int64_t pitch);
  /// Adds the four products of `line`, `pitch` apart, to the tile's `upper` and `lower` outputs.
  /// Each of those is two pixels, `columns` apart, which is a multiple of a vector. The first two
  /// lines start the sums.
  void (*transform_output)(int line, const float* products, int64_t pitch, int64_t columns,
                           float* upper, float* lower);
};

const WinogradKernels& winograd_kernels();

}  // namespace subito::cpu
