#include "cpu/simd/micro_kernels.h"

#include <utility>

#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/micro_kernels.cpp"
#include <hwy/foreach_target.h>
// Highway's other headers come after that one.
#include <hwy/highway.h>

#include "cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace subito::cpu::HWY_NAMESPACE {
namespace {

// Twelve sums, two vectors of B and one of A fit sixteen registers.
constexpr int kRows = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON ? 8 : 6;

/// A lone row streams its panels from memory, and asks for each this many bytes ahead.
constexpr int64_t kStreamLead = 1024;

/// Which repeat of a strip is being computed, as offsets from the first.
struct Repeat {
  int64_t a = 0;
  int64_t c = 0;
  int64_t prefetch = 0;

  HWY_INLINE void advance(const Strip& strip, int64_t rows) {
    a += strip.a_step;
    c += rows * strip.c_pitch;
    prefetch += strip.taps * strip.depth * strip.prefetch_step;
  }
};

/// A block of C in registers. Every loop over it is unrolled.
template <class T, int kHeight, int kWidth>
struct Sums {
  using Tag = hn::ScalableTag<T>;
  using V = hn::Vec<Tag>;
  V sums[kHeight][kWidth];

  HWY_INLINE Sums() {
#pragma GCC unroll 16
    for (int i = 0; i < kHeight * kWidth; ++i) sums[i / kWidth][i % kWidth] = hn::Zero(Tag());
  }

  /// Adds the product of column `k` of A and a row of B.
  HWY_INLINE void add_outer_product(const T* const (&a)[kHeight], int64_t k, const T* b,
                                    int64_t panel_stride) {
    V row[kWidth];
#pragma GCC unroll 8
    for (int v = 0; v < kWidth; ++v)
      row[v] = hn::LoadU(Tag(), b + v / kPanelVectors * panel_stride + v % kPanelVectors * kLanes);
#pragma GCC unroll 8
    for (int r = 0; r < kHeight; ++r) {
      const V x = hn::Set(Tag(), a[r][k]);
#pragma GCC unroll 8
      for (int v = 0; v < kWidth; ++v) {
        if constexpr (hwy::IsFloat<T>())
          sums[r][v] = hn::MulAdd(x, row[v], sums[r][v]);
        else
          sums[r][v] = hn::Add(hn::Mul(x, row[v]), sums[r][v]);
      }
    }
  }

  template <bool kAccumulate>
  HWY_INLINE void write_rows(std::byte* c, int64_t pitch) const {
#pragma GCC unroll 8
    for (int r = 0; r < kHeight; ++r, c += pitch) {
#pragma GCC unroll 8
      for (int v = 0; v < kWidth; ++v) {
        T* to = reinterpret_cast<T*>(c) + v * kLanes;
        hn::StoreU(kAccumulate ? hn::Add(sums[r][v], hn::LoadU(Tag(), to)) : sums[r][v], Tag(), to);
      }
    }
  }

  HWY_INLINE void write(const Strip& strip, const Repeat& repeat, int64_t column) const {
    std::byte* c = strip.c + repeat.c + column * sizeof(T);
    if (strip.accumulate)
      write_rows<true>(c, strip.c_pitch);
    else
      write_rows<false>(c, strip.c_pitch);
  }
};

/// Every sum is added in the order of its terms, so it does not depend on where a block is cut.
template <class T>
struct Product {
  template <int kHeight, int kWidth>
  static HWY_INLINE void panel(const Strip& strip, const Repeat& repeat, int64_t column,
                               int64_t panel_offset) {
    Sums<T, kHeight, kWidth> block;
    const T* b = reinterpret_cast<const T*>(strip.b + panel_offset);
    const std::byte* ahead = strip.prefetch + repeat.prefetch + panel_offset;
    const int64_t step = strip.prefetch_step;
    const int64_t depth = strip.depth;
    const int64_t stride = strip.panel_pitch / sizeof(T);
    for (int64_t tap = 0; tap < strip.taps; ++tap) {
      const T* a[kHeight];
#pragma GCC unroll 8
      for (int r = 0; r < kHeight; ++r)
        a[r] = reinterpret_cast<const T*>(strip.a[tap][r] + repeat.a);
      // Unrolled, this loop measures several percent slower.
#pragma GCC unroll 1
      for (int64_t k = 0; k < depth; ++k, b += kPanel, ahead += step) {
        if constexpr (kHeight == 1) {
#pragma GCC unroll 4
          for (int v = 0; v < kWidth; v += kPanelVectors)
            prefetch(reinterpret_cast<const std::byte*>(b + v / kPanelVectors * stride) +
                     kStreamLead);
        } else {
          prefetch(ahead);
        }
        block.add_outer_product(a, k, b, stride);
      }
    }
    block.write(strip, repeat, column);
  }

  template <int kHeight, int kCount>
  static HWY_INLINE void several_panels(const Strip& strip, const Repeat& repeat, int64_t& column,
                                        int64_t& offset) {
    for (; column + kCount * kPanel <= strip.columns; column += kCount * kPanel) {
      panel<kHeight, kCount * kPanelVectors>(strip, repeat, column, offset);
      offset += kCount * strip.panel_pitch;
    }
  }

  template <int kHeight>
  static void run(const Strip& strip) {
    Repeat repeat;
    for (int64_t i = 0; i < strip.repeats; ++i, repeat.advance(strip, kHeight)) {
      int64_t column = 0;
      int64_t offset = 0;
      // Few sums would wait on each other, and memory delivers several streams faster than one.
      if constexpr (kHeight == 1) several_panels<kHeight, 4>(strip, repeat, column, offset);
      if constexpr (kHeight <= 2) several_panels<kHeight, 2>(strip, repeat, column, offset);
      for (; column + kLanes < strip.columns; column += kPanel, offset += strip.panel_pitch) {
        panel<kHeight, kPanelVectors>(strip, repeat, column, offset);
      }
      if (column < strip.columns) panel<kHeight, 1>(strip, repeat, column, offset);
    }
  }
};

/// Each channel of the result reads its own group of `kGroup` channels, which is 1 or 4.
template <int kGroup>
struct Depthwise {
  static HWY_INLINE Vector add_group(Vector x, const float* b, Vector sum) {
    if constexpr (kGroup == 1) return hn::MulAdd(x, load(b), sum);
#if HWY_TARGET != HWY_SCALAR
    sum = hn::MulAdd(hn::Broadcast<0>(x), load(b), sum);
    sum = hn::MulAdd(hn::Broadcast<1>(x), load(b + kPanel), sum);
    sum = hn::MulAdd(hn::Broadcast<2>(x), load(b + 2 * kPanel), sum);
    sum = hn::MulAdd(hn::Broadcast<3>(x), load(b + 3 * kPanel), sum);
#endif
    return sum;
  }

  /// `kRagged` reads only the first `count` lanes of A.
  template <int kHeight, int kWidth, bool kRagged>
  static HWY_INLINE void panel(const Strip& strip, const Repeat& repeat, int64_t column,
                               int64_t count) {
    Sums<float, kHeight, kWidth> block;
    const float* b = reinterpret_cast<const float*>(strip.b + column / kPanel * strip.panel_pitch) +
                     column % kPanel;
    for (int64_t tap = 0; tap < strip.taps; ++tap, b += kGroup * kPanel) {
#pragma GCC unroll 8
      for (int r = 0; r < kHeight; ++r) {
        const float* a = reinterpret_cast<const float*>(strip.a[tap][r] + repeat.a) + column;
#pragma GCC unroll 2
        for (int v = 0; v < kWidth; ++v) {
          const Vector x = kRagged ? load_first(a, count) : load(a + v * kLanes);
          block.sums[r][v] = add_group(x, b + v * kLanes, block.sums[r][v]);
        }
      }
    }
    block.write(strip, repeat, column);
  }

  template <int kHeight>
  static void run(const Strip& strip) {
    Repeat repeat;
    for (int64_t i = 0; i < strip.repeats; ++i, repeat.advance(strip, kHeight)) {
      int64_t column = 0;
      for (; column + kPanel <= strip.columns; column += kPanel) {
        panel<kHeight, kPanelVectors, false>(strip, repeat, column, kPanel);
      }
      if (column + kLanes <= strip.columns) {
        panel<kHeight, 1, false>(strip, repeat, column, kLanes);
        column += kLanes;
      }
      if (column < strip.columns)
        panel<kHeight, 1, true>(strip, repeat, column, strip.columns - column);
    }
  }
};

/// A panel is a single column, and the vectors lie along the depth.
struct Dot {
  template <int kHeight>
  static HWY_INLINE void panel(const Strip& strip, const Repeat& repeat, int64_t column) {
    Sums<float, kHeight, 1> block;
    float totals[kHeight] = {};
    const auto* b = reinterpret_cast<const float*>(strip.b + column * strip.panel_pitch);
    for (int64_t tap = 0; tap < strip.taps; ++tap, b += strip.depth) {
      const float* a[kHeight];
      for (int r = 0; r < kHeight; ++r)
        a[r] = reinterpret_cast<const float*>(strip.a[tap][r] + repeat.a);
      int64_t k = 0;
      for (; k + kLanes <= strip.depth; k += kLanes) {
#pragma GCC unroll 8
        for (int r = 0; r < kHeight; ++r)
          block.sums[r][0] = hn::MulAdd(load(a[r] + k), load(b + k), block.sums[r][0]);
      }
      for (int64_t i = 0; i < strip.depth % kLanes; ++i) {
        for (int r = 0; r < kHeight; ++r) totals[r] += a[r][k + i] * b[k + i];
      }
    }
#pragma GCC unroll 8
    for (int r = 0; r < kHeight; ++r) {
      float& c = reinterpret_cast<float*>(strip.c + repeat.c + r * strip.c_pitch)[column];
      c = hn::GetLane(hn::SumOfLanes(Floats(), block.sums[r][0])) + totals[r] +
          (strip.accumulate ? c : 0);
    }
  }

  template <int kHeight>
  static void run(const Strip& strip) {
    Repeat repeat;
    for (int64_t i = 0; i < strip.repeats; ++i, repeat.advance(strip, kHeight)) {
      for (int64_t column = 0; column < strip.columns; ++column)
        panel<kHeight>(strip, repeat, column);
    }
  }
};

/// Adds `kCount` rows of B, each scaled by its element of A, to C.
template <int kCount>
HWY_INLINE void add_rows(const float* a, Tile b, int64_t columns, float* c) {
  Vector scales[kCount];
  for (int k = 0; k < kCount; ++k) scales[k] = splat(a[k]);
  int64_t n = 0;
  for (; n + kLanes <= columns; n += kLanes) {
    Vector sum = scales[0] * load(b.row<float>(0) + n);
    for (int k = 1; k < kCount; ++k) sum = hn::MulAdd(scales[k], load(b.row<float>(k) + n), sum);
    store(sum + load(c + n), c + n);
  }
  for (; n < columns; ++n) {
    for (int k = 0; k < kCount; ++k) c[n] += a[k] * b.row<float>(k)[n];
  }
}

/// The dot products of A and `kCount` columns of B.
template <int kCount>
HWY_INLINE void dot_columns(const float* a, Tile b, int64_t depth, float* c) {
  Vector sums[kCount];
  for (Vector& sum : sums) sum = splat(0);
  const auto column = [&](int n) { return reinterpret_cast<const float*>(b.at(0, n)); };
  int64_t k = 0;
  for (; k + kLanes <= depth; k += kLanes) {
    for (int n = 0; n < kCount; ++n)
      sums[n] = hn::MulAdd(load(a + k), load(column(n) + k), sums[n]);
  }
  for (int n = 0; n < kCount; ++n) {
    c[n] = hn::GetLane(hn::SumOfLanes(Floats(), sums[n]));
    for (int64_t i = k; i < depth; ++i) c[n] += a[i] * column(n)[i];
  }
}

template <class Family, int... kIndex>
constexpr MicroKernel describe(int64_t columns, std::integer_sequence<int, kIndex...>) {
  return {.element_size = 4,
          .rows = sizeof...(kIndex),
          .columns = columns,
          .run = {Family::template run<kIndex + 1>...}};
}

template <class Family, int kMostRows, int64_t kColumns = kPanel>
constexpr MicroKernel kKernel =
    describe<Family>(kColumns, std::make_integer_sequence<int, kMostRows>());

}  // namespace

void row_product(const float* a, const Tile& b, int64_t depth, int64_t columns, float* c) {
  if (b.row_pitch == sizeof(float)) {
    int64_t n = 0;
    for (; n + 4 <= columns; n += 4) dot_columns<4>(a, b.from(0, n), depth, c + n);
    for (; n < columns; ++n) dot_columns<1>(a, b.from(0, n), depth, c + n);
  } else {
    for (int64_t n = 0; n < columns; ++n) c[n] = 0;
    int64_t k = 0;
    for (; k + 8 <= depth; k += 8) add_rows<8>(a + k, b.from(k), columns, c);
    for (; k < depth; ++k) add_rows<1>(a + k, b.from(k), columns, c);
  }
}

const MicroKernel* float_product() { return &kKernel<Product<float>, kRows>; }
// An integer product needs a register more, for the result of its multiplication.
const MicroKernel* integer_product() { return &kKernel<Product<uint32_t>, 4>; }
const MicroKernel* float_dot() { return &kKernel<Dot, 4, 1>; }
const MicroKernel* float_depthwise() { return &kKernel<Depthwise<1>, 4>; }
const MicroKernel* float_fours() { return kLanes >= 4 ? &kKernel<Depthwise<4>, 4> : nullptr; }

}  // namespace subito::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace subito::cpu {
namespace {

HWY_EXPORT(row_product);
HWY_EXPORT(float_product);
HWY_EXPORT(integer_product);
HWY_EXPORT(float_dot);
HWY_EXPORT(float_depthwise);
HWY_EXPORT(float_fours);

constexpr int kPlainPanel = 4;

template <class T, int kHeight>
void plain_strip(const Strip& strip, int64_t repeat) {
  for (int64_t column = 0; column < strip.columns; column += kPlainPanel) {
    T sums[kHeight][kPlainPanel] = {};
    const T* b = reinterpret_cast<const T*>(strip.b + column / kPlainPanel * strip.panel_pitch);
    for (int64_t tap = 0; tap < strip.taps; ++tap) {
      for (int64_t k = 0; k < strip.depth; ++k, b += kPlainPanel) {
        for (int r = 0; r < kHeight; ++r) {
          const T x = reinterpret_cast<const T*>(strip.a[tap][r] + repeat * strip.a_step)[k];
          for (int n = 0; n < kPlainPanel; ++n) sums[r][n] += x * b[n];
        }
      }
    }
    for (int r = 0; r < kHeight; ++r) {
      T* c = reinterpret_cast<T*>(strip.c + (repeat * kHeight + r) * strip.c_pitch) + column;
      for (int n = 0; n < kPlainPanel; ++n)
        c[n] = strip.accumulate ? c[n] + sums[r][n] : sums[r][n];
    }
  }
}

template <class T, int kHeight>
void plain_product(const Strip& strip) {
  for (int64_t repeat = 0; repeat < strip.repeats; ++repeat) plain_strip<T, kHeight>(strip, repeat);
}

template <class T>
constexpr MicroKernel kPlain{
    .element_size = sizeof(T),
    .rows = 3,
    .columns = kPlainPanel,
    .run = {plain_product<T, 1>, plain_product<T, 2>, plain_product<T, 3>}};

}  // namespace

const MicroKernel& gemm_kernel(DType type, int64_t depth, int64_t columns) {
  const bool is_narrow = type == DType::Float32 && columns <= 3 && depth >= 32;
  return is_narrow ? *HWY_DYNAMIC_DISPATCH(float_dot)() : gemm_kernel(type);
}

const MicroKernel& gemm_kernel(DType type) {
  if (type == DType::Float32) return *HWY_DYNAMIC_DISPATCH(float_product)();
  if (type == DType::Float64) return kPlain<double>;
  return element_size(type) == 4 ? *HWY_DYNAMIC_DISPATCH(integer_product)() : kPlain<uint64_t>;
}

void multiply_row(const float* a, const Tile& b, int64_t depth, int64_t columns, float* c) {
  HWY_DYNAMIC_DISPATCH(row_product)(a, b, depth, columns, c);
}

const MicroKernel& depthwise_kernel() { return *HWY_DYNAMIC_DISPATCH(float_depthwise)(); }

const MicroKernel* four_channel_kernel() { return HWY_DYNAMIC_DISPATCH(float_fours)(); }

}  // namespace subito::cpu
#endif
