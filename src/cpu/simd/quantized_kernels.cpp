#include "cpu/simd/quantized_kernels.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/quantized_kernels.cpp"
#include <hwy/foreach_target.h>
// Highway's other headers come after that one.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace subito::cpu::HWY_NAMESPACE {
namespace {

template <int kBits>
void dequantize_fields(const QuantizedRows& weights, float* HWY_RESTRICT to) {
  namespace hn = hwy::HWY_NAMESPACE;
  const hn::CappedTag<float, 8> floats;
  const hn::Rebind<int32_t, decltype(floats)> ints;
  const hn::Rebind<uint8_t, decltype(floats)> bytes;
  constexpr int64_t kPerByte = 8 / kBits;
  constexpr int64_t kPiece = 1024;
  const int shift = std::countr_zero(static_cast<uint64_t>(weights.block_size));
  const int64_t all = weights.count * weights.depth;
  std::array<uint8_t, kPiece> fields;
  for (int64_t first = 0; first < all; first += kPiece) {
    const int64_t count = std::min(kPiece, all - first);
    const uint8_t* HWY_RESTRICT from = weights.bytes + first / kPerByte;
    for (int64_t i = 0; i < count / kPerByte; ++i) {
      for (int j = 0; j < kPerByte; ++j) {
        fields[i * kPerByte + j] = (from[i] >> (j * kBits)) & ((1 << kBits) - 1);
      }
    }
    for (int64_t i = 0; i < count; i += 16) {
      const int64_t block = (first + i) >> shift;
      const auto scale = hn::Set(floats, weights.scales[block]);
      const auto zero = hn::Set(
          floats, weights.zero_points != nullptr ? weights.zero_points[block] : 1 << (kBits - 1));
      for (size_t j = 0; j < 16; j += hn::Lanes(floats)) {
        const auto field = hn::PromoteTo(ints, hn::LoadU(bytes, &fields[i + j]));
        hn::StoreU((hn::ConvertTo(floats, field) - zero) * scale, floats, to + first + i + j);
      }
    }
  }
}

void dequantize(const QuantizedRows& weights, float* to) {
  if (weights.bits == 2) return dequantize_fields<2>(weights, to);
  (weights.bits == 4 ? dequantize_fields<4> : dequantize_fields<8>)(weights, to);
}

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
// NOLINTBEGIN(portability-simd-intrinsics): Highway 1.0 has no product of bytes.

constexpr int64_t kHalfRun = RoundedRun::kLength / 2;

/// Compared by their bits, so that a NaN wins.
float largest_magnitude(const float* a, int64_t count) {
  int32_t largest = 0;
  for (int64_t i = 0; i < count; ++i) {
    largest = std::max(largest, std::bit_cast<int32_t>(a[i]) & INT32_MAX);
  }
  return std::bit_cast<float>(largest);
}

void round_half(const float* a, float scale, int bits, RoundedRun& run, int64_t half) {
  const __m256 divisor = _mm256_set1_ps(scale > 0 ? scale : 1);
  const auto rounded = [&](int64_t i) HWY_ATTR {
    return _mm256_cvtps_epi32(_mm256_div_ps(_mm256_loadu_ps(a + 8 * i), divisor));
  };
  const __m256i mixed = _mm256_packs_epi16(_mm256_packs_epi32(rounded(0), rounded(1)),
                                           _mm256_packs_epi32(rounded(2), rounded(3)));
  __m256i bytes = _mm256_permutevar8x32_epi32(mixed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
  if (bits == 4) {
    const __m128i evens_first = _mm_setr_epi8(0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15);
    bytes = _mm256_permute4x64_epi64(
        _mm256_shuffle_epi8(bytes, _mm256_broadcastsi128_si256(evens_first)), 0xd8);
  }
  const __m256i quads =
      _mm256_madd_epi16(_mm256_maddubs_epi16(_mm256_set1_epi8(1), bytes), _mm256_set1_epi16(1));
  _mm256_storeu2_m128i(reinterpret_cast<__m128i*>(&run.second[16 * half]),
                       reinterpret_cast<__m128i*>(&run.first[16 * half]), bytes);
  _mm_storeu_ps(&run.scales[4 * half], _mm_set1_ps(scale));
  _mm_storeu_ps(&run.sums[4 * half],
                _mm_cvtepi32_ps(_mm_add_epi32(_mm256_castsi256_si128(quads),
                                              _mm256_extracti128_si256(quads, 1))));
}

void round_row(const float* a, const QuantizedRows& weights, RoundedRun* to) {
  if (weights.depth % RoundedRun::kLength != 0) to[weights.depth / RoundedRun::kLength] = {};
  for (int64_t first = 0; first < weights.depth; first += weights.block_size) {
    const float scale = largest_magnitude(a + first, weights.block_size) / 127;
    for (int64_t i = first; i < first + weights.block_size; i += kHalfRun) {
      round_half(a + i, scale, weights.bits, to[i / RoundedRun::kLength], i / kHalfRun % 2);
    }
  }
}

/// A run of weights, as nibbles: sums of their products fit 16 bits.
template <int kBits>
class Nibbles {
 public:
  /// If it is not whole, its first half stands for the second too.
  HWY_INLINE Nibbles(const uint8_t* run, bool is_whole) {
    const __m256i mask = _mm256_set1_epi8(15);
    const auto* const left = reinterpret_cast<const __m128i*>(run);
    for (int64_t i = 0; i < kBits / 4; ++i) {
      const __m256i bytes =
          kBits == 4 && is_whole
              ? _mm256_loadu_si256(reinterpret_cast<const __m256i*>(run))
              : _mm256_loadu2_m128i(left + (is_whole ? kBits / 4 : 0) + i, left + i);
      low_[i] = _mm256_and_si256(bytes, mask);
      high_[i] = _mm256_and_si256(_mm256_srli_epi16(bytes, 4), mask);
    }
  }

  HWY_INLINE __m256i dot(const RoundedRun& a) const {
    if constexpr (kBits == 4) {
      return dot(a, low_[0], high_[0], 1);
    } else {
      return _mm256_add_epi32(dot(a, low_[0], low_[1], 1), dot(a, high_[0], high_[1], 16));
    }
  }

 private:
  static HWY_INLINE __m256i dot(const RoundedRun& a, __m256i first, __m256i second,
                                int16_t factor) {
    const auto* bytes = reinterpret_cast<const __m256i*>(&a);
    return _mm256_madd_epi16(_mm256_add_epi16(_mm256_maddubs_epi16(first, bytes[0]),
                                              _mm256_maddubs_epi16(second, bytes[1])),
                             _mm256_set1_epi16(factor));
  }

  __m256i low_[kBits / 4];
  __m256i high_[kBits / 4];
};

HWY_INLINE float sum_of_lanes(__m256 lanes) {
  const __m128 four = _mm_add_ps(_mm256_castps256_ps128(lanes), _mm256_extractf128_ps(lanes, 1));
  const __m128 two = _mm_add_ps(four, _mm_movehl_ps(four, four));
  return _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)));
}

/// `kTwoBlocks` says that each half of a run is a block. Otherwise a block is one run or several.
template <int kBits, int kRows, bool kTwoBlocks>
void multiply_rows(const RoundedRun* a, const QuantizedRows& weights, float* sums) {
  constexpr int64_t kRunBytes = RoundedRun::kLength * kBits / 8;
  constexpr int64_t kAhead = 2048;
  const int64_t whole_runs = weights.depth / RoundedRun::kLength;
  const int64_t runs = (weights.depth + kHalfRun) / RoundedRun::kLength;
  const int64_t blocks = weights.depth / weights.block_size;
  const int shift =
      std::countr_zero(static_cast<uint64_t>(weights.block_size / RoundedRun::kLength));
  const __m256i by_half = _mm256_setr_epi32(0, 0, 0, 0, 1, 1, 1, 1);
  const uint8_t* bytes = weights.bytes;
  const float* scales = weights.scales;
  const float* zero_points = weights.zero_points;
  for (int64_t column = 0; column < weights.count; ++column) {
    __m256 totals[kRows] = {};
    const auto add = [&](int64_t run, bool is_whole) HWY_ATTR {
      const auto per_lane = [&](const float* values) HWY_ATTR {
        if (!kTwoBlocks || !is_whole)
          return _mm256_broadcast_ss(values + (kTwoBlocks ? 2 * run : run >> shift));
        const __m128i both = _mm_loadl_epi64(reinterpret_cast<const __m128i*>(values + 2 * run));
        return _mm256_permutevar_ps(_mm256_castsi256_ps(_mm256_broadcastq_epi64(both)), by_half);
      };
      _mm_prefetch(reinterpret_cast<const char*>(bytes + run * kRunBytes) + kAhead, _MM_HINT_T0);
      const Nibbles<kBits> nibbles(bytes + run * kRunBytes, is_whole);
      const __m256 scale = per_lane(scales);
      const __m256 zero =
          zero_points != nullptr ? per_lane(zero_points) : _mm256_set1_ps(1 << (kBits - 1));
      for (int row = 0; row < kRows; ++row) {
        const RoundedRun& x = a[row * runs + run];
        const __m256 steps = _mm256_fnmadd_ps(zero, _mm256_load_ps(x.sums.data()),
                                              _mm256_cvtepi32_ps(nibbles.dot(x)));
        totals[row] = _mm256_fmadd_ps(steps, _mm256_mul_ps(scale, _mm256_load_ps(x.scales.data())),
                                      totals[row]);
      }
    };
    _mm_prefetch(reinterpret_cast<const char*>(scales) + kAhead / 2, _MM_HINT_T0);
    for (int64_t run = 0; run < whole_runs; ++run) add(run, true);
    // The missing half meets zeros.
    if (kTwoBlocks && runs > whole_runs) add(whole_runs, false);
    for (int row = 0; row < kRows; ++row) {
      sums[row * weights.count + column] = sum_of_lanes(totals[row]);
    }
    bytes += weights.depth * kBits / 8;
    scales += blocks;
    if (zero_points != nullptr) zero_points += blocks;
  }
}

template <int kRows>
auto kernel_for(const QuantizedRows& weights) {
  if (weights.block_size == kHalfRun) {
    return weights.bits == 4 ? multiply_rows<4, kRows, true> : multiply_rows<8, kRows, true>;
  }
  return weights.bits == 4 ? multiply_rows<4, kRows, false> : multiply_rows<8, kRows, false>;
}

void multiply(const RoundedRun* a, int64_t rows, const QuantizedRows& weights, float* sums) {
  const int64_t runs = (weights.depth + kHalfRun) / RoundedRun::kLength;
  for (int64_t row = 0; row < rows; row += rows - row >= 4 ? 4 : 1) {
    const auto kernel = rows - row >= 4 ? kernel_for<4>(weights) : kernel_for<1>(weights);
    kernel(a + row * runs, weights, sums + row * weights.count);
  }
}

// NOLINTEND(portability-simd-intrinsics)
constexpr QuantizedKernels kKernels{dequantize, round_row, multiply};
#else
constexpr QuantizedKernels kKernels{dequantize, nullptr, nullptr};
#endif

}  // namespace

const QuantizedKernels* quantized_table() { return &kKernels; }

}  // namespace subito::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace subito::cpu {

HWY_EXPORT(quantized_table);

const QuantizedKernels& quantized_kernels() { return *HWY_DYNAMIC_DISPATCH(quantized_table)(); }

}  // namespace subito::cpu
#endif
