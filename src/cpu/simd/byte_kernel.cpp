// The product of unsigned and signed bytes. A lane of B holds a quad: four rows of one column.
#include <cstring>
#include <span>
#include <utility>

#include "base/os/cpu_info.h"
#include "cpu/simd/micro_kernels.h"
#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/byte_kernel.cpp"
#include <hwy/foreach_target.h>
// Highway's other headers come after that one.
#include <hwy/highway.h>

#include "cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace subito::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kQuad = 4;
constexpr int64_t kMostQuads = Strip::kMostDepth / kQuad;

// A running sum multiplies quads in `kParts` steps. Step `p` takes the bytes of A that are under
// `kMask` after a shift by `p` bytes, and `part(b, p)`.

#if HWY_TARGET == HWY_SCALAR
struct WideningSum {
  static constexpr int kParts = 4;
  static constexpr uint32_t kMask = 0xff;

  HWY_INLINE void clear() { sum = splat_int(0); }
  static HWY_INLINE IntVector part(IntVector b, int p) {
    return hn::ShiftRight<24>(hn::ShiftLeftSame(b, 24 - 8 * p));
  }
  HWY_INLINE void add(IntVector a, IntVector b) { sum = sum + a * b; }
  HWY_INLINE IntVector total() const { return sum; }

  IntVector sum;
};
#else
/// The even bytes and then the odd ones, as pairs of 16-bit numbers.
struct WideningSum {
  using Pairs = hn::Repartition<int16_t, Ints>;
  static constexpr int kParts = 2;
  static constexpr uint32_t kMask = 0x00ff00ff;

  HWY_INLINE void clear() { sum = rest = splat_int(0); }
  static HWY_INLINE IntVector part(IntVector b, int p) {
    const auto pairs = hn::BitCast(Pairs(), b);
    return hn::BitCast(Ints(), hn::ShiftRight<8>(p == 0 ? hn::ShiftLeft<8>(pairs) : pairs));
  }
  HWY_INLINE void add(IntVector a, IntVector b) {
    sum = hn::ReorderWidenMulAccumulate(Ints(), hn::BitCast(Pairs(), a), hn::BitCast(Pairs(), b),
                                        sum, rest);
#if (HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3) && defined(__GNUC__)
    // Otherwise GCC adds the two parts to each other first, and runs out of registers.
    asm("" : "+v"(sum.raw));
#endif
  }
  HWY_INLINE IntVector total() const { return hn::RearrangeToOddPlusEven(sum, rest); }

  IntVector sum;
  IntVector rest;
};
#endif

#if HWY_TARGET == HWY_AVX2
/// AVX2's one instruction for bytes.
struct SaturatingSum {
  static constexpr int kParts = 1;
  static constexpr uint32_t kMask = 0xffffffff;

  HWY_INLINE void clear() { sum = splat_int(0); }
  static HWY_INLINE IntVector part(IntVector b, int /*p*/) { return b; }
  HWY_INLINE void add(IntVector a, IntVector b) {
    const __m256i terms =
        _mm256_madd_epi16(_mm256_maddubs_epi16(a.raw, b.raw), _mm256_set1_epi16(1));
#ifdef __GNUC__
    // Otherwise GCC moves the sums from register to register, and runs out of them.
    asm volatile("vpaddd %1, %0, %0" : "+v"(sum.raw) : "v"(terms));
#else
    sum += IntVector{terms};
#endif
  }
  HWY_INLINE IntVector total() const { return sum; }

  IntVector sum;
};
#endif

#if HWY_TARGET == HWY_AVX3 && defined(__GNUC__)
struct VnniSum {
  static constexpr int kParts = 1;
  static constexpr uint32_t kMask = 0xffffffff;

  HWY_INLINE void clear() { sum = splat_int(0); }
  static HWY_INLINE IntVector part(IntVector b, int /*p*/) { return b; }
  // The intrinsic would need every kernel compiled for one more instruction set.
  HWY_INLINE void add(IntVector a, IntVector b) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  }
  HWY_INLINE IntVector total() const { return sum; }

  IntVector sum;
};
#endif

/// What a sum needs taken from every byte of A, modulo 256, and given back in the end.
template <class Sum>
constexpr uint32_t kOffset = 0;

#if HWY_TARGET == HWY_NEON && defined(__aarch64__)
/// `sdot`, for which both sides are signed. Few Arm cores have the instruction for mixed signs.
struct DotSum {
  static constexpr int kParts = 1;
  static constexpr uint32_t kMask = 0xffffffff;

  HWY_INLINE void clear() { sum = splat_int(0); }
  static HWY_INLINE IntVector part(IntVector b, int /*p*/) { return b; }
  // The intrinsic would need every kernel compiled for one more instruction set.
  HWY_INLINE void add(IntVector a, IntVector b) {
    asm(".arch armv8.2-a+crypto+dotprod\n\tsdot %0.4s, %1.16b, %2.16b"
        : "+w"(sum.raw)
        : "w"(a.raw), "w"(b.raw));
  }
  HWY_INLINE IntVector total() const { return sum; }

  IntVector sum;
};

template <>
constexpr uint32_t kOffset<DotSum> = 0x80808080;
#endif

template <class Sum>
struct IntegerGemm {
  /// A row of A as whole quads, cut into parts once for all the panels.
  using Row = uint32_t[Sum::kParts][kMostQuads];

  static HWY_INLINE void stage(const std::byte* a, int64_t depth, int64_t first, Row& row) {
    const auto put = [&](int64_t q, uint32_t quad) {
      for (int p = 0; p < Sum::kParts; ++p)
        row[p][first + q] = ((quad ^ kOffset<Sum>) >> (8 * p)) & Sum::kMask;
    };
#pragma GCC ivdep
    for (int64_t q = 0; q < depth / kQuad; ++q) {
      uint32_t quad = 0;
      std::memcpy(&quad, a + q * kQuad, kQuad);
      put(q, quad);
    }
    if (depth % kQuad == 0) return;
    uint32_t last = 0;
    std::memcpy(&last, a + depth / kQuad * kQuad, depth % kQuad);
    put(depth / kQuad, last);
  }

  static HWY_NOINLINE void stage_taps(const Strip& strip, int r, int64_t offset, Row& row) {
    for (int64_t t = 0; t < strip.taps; ++t)
      stage(strip.a[t][r] + offset, strip.depth, t * strip.depth / kQuad, row);
  }

  /// Each tap of `a` has `quads` for a row, and their next part lies `kMostQuads` further.
  template <int kHeight>
  static HWY_INLINE void panel(const Strip& strip, std::span<const RowPointers> a, int64_t a_offset,
                               int64_t quads, const int32_t* b, const std::byte* ahead,
                               std::byte* c) {
    Sum sums[kHeight][kPanelVectors];
#pragma GCC unroll 16
    for (int i = 0; i < kHeight * kPanelVectors; ++i)
      sums[i / kPanelVectors][i % kPanelVectors].clear();
    Sum offsets[kPanelVectors];  // What a row of zeros comes to.
    for (Sum& offset : offsets) offset.clear();
    const int64_t step = kQuad * strip.prefetch_step;
    for (const RowPointers& tap : a) {
      const RowPointers rows = tap;
      const int64_t end = a_offset + quads * kQuad;
      for (int64_t at = a_offset; at < end; at += kQuad, b += kPanel, ahead += step) {
        prefetch(ahead);
#pragma GCC unroll 4
        for (int p = 0; p < Sum::kParts; ++p) {
          const IntVector left = Sum::part(hn::LoadU(Ints(), b), p);
          const IntVector right = Sum::part(hn::LoadU(Ints(), b + kLanes), p);
          if constexpr (kOffset<Sum> != 0) {
            offsets[0].add(splat_int(static_cast<int32_t>(kOffset<Sum>)), left);
            offsets[1].add(splat_int(static_cast<int32_t>(kOffset<Sum>)), right);
          }
#pragma GCC unroll 8
          for (int r = 0; r < kHeight; ++r) {
            int32_t quad = 0;
            std::memcpy(&quad, rows[r] + at + p * kMostQuads * kQuad, kQuad);
            sums[r][0].add(splat_int(quad), left);
            sums[r][1].add(splat_int(quad), right);
          }
        }
      }
    }
#pragma GCC unroll 16
    for (int i = 0; i < kHeight * kPanelVectors; ++i) {
      const int r = i / kPanelVectors;
      const int v = i % kPanelVectors;
      int32_t* to = reinterpret_cast<int32_t*>(c + r * strip.c_pitch) + v * kLanes;
      const IntVector total = sums[r][v].total() - offsets[v].total();
      hn::StoreU(strip.accumulate ? total + hn::LoadU(Ints(), to) : total, Ints(), to);
    }
  }

  template <int kHeight>
  static void run(const Strip& strip) {
    const bool in_place = Sum::kParts == 1 && kOffset<Sum> == 0 && strip.depth % kQuad == 0;
    Row staged[kHeight];
    RowPointers staged_rows{};
    for (int r = 0; r < kHeight; ++r)
      staged_rows[r] = reinterpret_cast<const std::byte*>(staged[r]);
    const std::span<const RowPointers> a(in_place ? strip.a : &staged_rows,
                                         in_place ? strip.taps : 1);
    const int64_t quads = ((in_place ? 1 : strip.taps) * strip.depth + kQuad - 1) / kQuad;
    for (int64_t i = 0; i < strip.repeats; ++i) {
      for (int r = 0; r < kHeight && !in_place; ++r)
        stage_taps(strip, r, i * strip.a_step, staged[r]);
      const std::byte* ahead = strip.prefetch + i * strip.taps * strip.depth * strip.prefetch_step;
      for (int64_t column = 0; column < strip.columns; column += kPanel) {
        const int64_t offset = column / kPanel * strip.panel_pitch;
        panel<kHeight>(strip, a, in_place ? i * strip.a_step : 0, quads,
                       reinterpret_cast<const int32_t*>(strip.b + offset), ahead + offset,
                       strip.c + i * kHeight * strip.c_pitch + column * sizeof(int32_t));
      }
    }
  }
};

template <class Sum, int... kIndex>
constexpr MicroKernel describe(std::integer_sequence<int, kIndex...>) {
  return {.element_size = 1,
          .sum_size = sizeof(int32_t),
          .depth_unit = kQuad,
          .rows = sizeof...(kIndex),
          .columns = kPanel,
          .run = {IntegerGemm<Sum>::template run<kIndex + 1>...}};
}

template <class Sum, int kRows>
constexpr MicroKernel kKernel = describe<Sum>(std::make_integer_sequence<int, kRows>());

}  // namespace

const MicroKernel* saturating_product() {
#if HWY_TARGET == HWY_AVX2
  return &kKernel<SaturatingSum, 5>;
#else
  return nullptr;
#endif
}

const MicroKernel* byte_product() {
#if HWY_TARGET == HWY_AVX3 && defined(__GNUC__)
  if (__builtin_cpu_supports("avx512vnni")) return &kKernel<VnniSum, 8>;
#elif HWY_TARGET == HWY_NEON && defined(__aarch64__)
  if (has_arm_dot_product()) return &kKernel<DotSum, 8>;
#endif
  constexpr int kRows = HWY_TARGET == HWY_SCALAR ? 2 : 6;
  return &kKernel<WideningSum, kRows>;
}

}  // namespace subito::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace subito::cpu {

HWY_EXPORT(byte_product);
HWY_EXPORT(saturating_product);

const MicroKernel& byte_kernel() { return *HWY_DYNAMIC_DISPATCH(byte_product)(); }

const MicroKernel* saturating_byte_kernel() { return HWY_DYNAMIC_DISPATCH(saturating_product)(); }

}  // namespace subito::cpu
#endif
