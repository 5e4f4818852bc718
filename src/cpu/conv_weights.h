#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <mutex>
#include <span>
#include <vector>

#include "base/os/mutex.h"
#include "cpu/gemm.h"

namespace subito::cpu {

/// Windows have three axes here. One with fewer gets axes of size 1 in front.
inline constexpr int kWindowAxes = 3;
using Point = std::array<int64_t, kWindowAxes>;

/// The last `values.size()` coordinates of a point whose others are `fill`.
inline Point to_point(std::span<const int64_t> values, int64_t fill) {
  Point point{fill, fill, fill};
  std::ranges::copy(values, point.end() - values.size());
  return point;
}

/// A convolution's weights as the B of a product for each group: a row for each tap and input
/// channel, and a column for each output channel. A depthwise one, whose groups have one channel or
/// four, has a single matrix with the columns of all the groups.
///
/// A transposed convolution is an ordinary one for each phase of its output. A tap serves the phase
/// whose position, counted from the start of the padding, has the tap's residue modulo the stride.
class ConvWeights {
 public:
  struct Tap {
    Point residue;  ///< Zero, unless the convolution is transposed.
    Point shift;    ///< From the input position of a window's origin to the tap's.
    Point index;    ///< In the weights.
  };

  ConvWeights(const ir::Conv& conv, const ir::Strided& operand, DType dtype);

  /// Must come before `taps`. A load leaves it to the run, since a few bytes of a model can declare
  /// weights of any size. Any thread may call it, any number of times.
  void list_taps() const;
  /// In the order of the matrices' rows, which is by residue and then by index.
  std::span<const Tap> taps() const { return taps_; }
  std::span<const Tap> taps_with(const Point& residue) const;

  int64_t bytes() const { return checked_mul(matrices, packing.bytes()); }
  void pack(const Workspace& workspace, const Operand& weights, std::byte* to) const;

  bool depthwise;
  int64_t matrices;
  int64_t depth;  ///< Rows for each tap.
  int64_t columns;
  Point size;  ///< In taps.
  const MicroKernel& kernel;
  Packing packing;

 private:
  const ir::Conv& conv_;
  mutable Mutex mutex_;
  mutable std::vector<Tap> taps_;
};

}  // namespace subito::cpu
