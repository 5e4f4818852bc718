// The geometry of `Nms` and `RoiAlign`, defined once for the host compiler and for NVRTC.
#pragma once

#include "ir/scalar.h"

namespace subito::ir {

struct alignas(16) Box {
  /// From two opposite corners, or from a centre and two extents.
  static Box read(const float* given, bool centered) {
    Box box{};
    for (int a = 0; a < 2; ++a) {
      const float first = given[a];
      const float second = given[2 + a];
      box.low[a] = centered ? first - second / 2 : apply<Fn::Min>(first, second);
      box.high[a] = centered ? first + second / 2 : apply<Fn::Max>(first, second);
    }
    return box;
  }

  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }

  /// Whether the intersection over the union is above `threshold`.
  bool overlaps(const Box& other, float threshold) const {
    const auto common = [&](int a) {
      return (high[a] < other.high[a] ? high[a] : other.high[a]) -
             (low[a] > other.low[a] ? low[a] : other.low[a]);
    };
    if (common(0) <= 0 || common(1) <= 0) return false;
    const float shared = common(0) * common(1);
    return shared / (area() + other.area() - shared) > threshold;
  }

  float low[2];
  float high[2];
};

/// The core op. (x [N, H, W, C], regions [R, 4], images [R] int64), in float32 or float64, gives
/// [R, rows, columns, C]. A region in no image gives zeros.
struct RoiAlign {
  int rows = 1;
  int columns = 1;
  int sampling_ratio = 0;  ///< Samples along each axis of a bin. With 0, one for each pixel.
  float scale = 1;
  bool half_pixel = false;
  bool takes_max = false;  ///< Of the weighted corners, and not of their sums, as ONNX defines it.
  /// MaxRoiPool: a region is rounded to whole pixels, and a bin's samples are those that it
  /// touches.
  bool of_pixels = false;
  bool operator==(const RoiAlign&) const = default;
};

/// The samples of one bin of a region.
template <class T>
class RoiBin {
 public:
  RoiBin(const RoiAlign& op, const T* region, int row, int column, long long height,
         long long width)
      : down_(op, region[1], region[3], op.rows, row, height),
        across_(op, region[0], region[2], op.columns, column, width),
        takes_max_(op.takes_max),
        of_pixels_(op.of_pixels) {}

  T start() const { return takes_max_ ? ::log(T(0)) : 0; }

  /// Calls `visit(pixels, weights)` with the four corners of each sample that is near the image.
  template <class Visit>
  void for_each_sample(Visit visit) {
    for (long long i = down_.first; i < down_.end; ++i) {
      const Taps y = of_pixels_ ? down_.pair(i) : down_.taps(i);
      for (long long j = across_.first; y.low >= 0 && j < across_.end; ++j) {
        const Taps x = of_pixels_ ? across_.pair(j) : across_.taps(j);
        if (x.low < 0) continue;
        const long long top = y.low * across_.size;
        const long long bottom = y.high * across_.size;
        const long long pixels[] = {top + x.low, top + x.high, bottom + x.low, bottom + x.high};
        const T weights[] = {(1 - y.share) * (1 - x.share), (1 - y.share) * x.share,
                             y.share * (1 - x.share), y.share * x.share};
        const T ones[] = {1, 1, 1, 1};
        visit(pixels, of_pixels_ ? ones : weights);
        ++visited_;
      }
    }
  }

  /// From the sum or the maximum of those. The other samples are zeros.
  T finish(T total) const {
    const T count = down_.count * across_.count;
    if (visited_ == 0) return 0;
    if (!takes_max_) return total / count;
    return !of_pixels_ && static_cast<T>(visited_) < count ? apply<Fn::Max>(total, T(0)) : total;
  }

 private:
  struct Taps {
    long long low;  ///< Negative if the sample is more than one pixel outside.
    long long high;
    T share;
  };

  struct Axis {
    Axis(const RoiAlign& op, T low, T high, int bins, int bin, long long pixels) : size(pixels) {
      if (op.of_pixels) {
        cover_pixels(::round(low * op.scale), ::round(high * op.scale), bins, bin);
        return;
      }
      const T shift = op.half_pixel ? 0.5 : 0;
      const T from = low * op.scale - shift;
      const T extent = (high * op.scale - shift) - from;
      length = (op.half_pixel ? extent : apply<Fn::Max>(extent, T(1))) / static_cast<T>(bins);
      origin = from + static_cast<T>(bin) * length;
      count = op.sampling_ratio > 0 ? static_cast<T>(op.sampling_ratio) : ::ceil(length);
      end = op.sampling_ratio;
      if (op.sampling_ratio > 0 || !(count > 0)) return;
      // A region may be of any size, so only the samples around the image are looked at. They are
      // more than half a pixel apart.
      const T before = (-1 - origin) * count / length - 2;
      first = before > 0 ? static_cast<long long>(::fmin(before, T(1e15))) : 0;
      end = apply<Fn::Min>(convert<long long>(count), first + 2 * size + 8);
    }

    /// The pixels go in pairs, which take the place of a sample's corners.
    void cover_pixels(T low, T high, int bins, int bin) {
      const T each = apply<Fn::Max>(high - low + 1, T(1)) / static_cast<T>(bins);
      const auto edge = [&](T at) {
        return apply<Fn::Min>(apply<Fn::Max>(convert<long long>(low + at), 0LL), size);
      };
      first_pixel = edge(::floor(static_cast<T>(bin) * each));
      size_in_pixels = edge(::ceil(static_cast<T>(bin + 1) * each)) - first_pixel;
      end = (size_in_pixels + 1) / 2;
    }
    Taps pair(long long i) const {
      return {first_pixel + 2 * i, first_pixel + apply<Fn::Min>(2 * i + 1, size_in_pixels - 1), 0};
    }

    Taps taps(long long i) const {
      const T at = origin + (static_cast<T>(i) + T(0.5)) * length / count;
      if (!(at >= -1 && at <= static_cast<T>(size))) return {-1, -1, 0};
      const T inside = at > 0 ? at : 0;
      const auto low = static_cast<long long>(inside);
      if (low >= size - 1) return {size - 1, size - 1, 0};
      return {low, low + 1, inside - static_cast<T>(low)};
    }

    long long size;
    T length = 0;
    T origin = 0;
    T count = 0;
    long long first = 0;
    long long end = 0;
    long long first_pixel = 0;
    long long size_in_pixels = 0;
  };

  Axis down_;
  Axis across_;
  bool takes_max_;
  bool of_pixels_;
  long long visited_ = 0;
};

}  // namespace subito::ir
