// The arithmetic of gemv.cuh. Lane `4g + t` of a warp has unit `t` of a chunk, 16 bytes, of rows
// `g` and `g + 8` of each tile of weights. The order of a sum's terms is free, so tensor cores take
// the weights as they lie, with the activations in the same order.
#pragma once

#include "cuda/kernels/dequantize.cuh"
#include "cuda/kernels/mma.cuh"

namespace subito::cuda {

template <class Config>
struct WeightUnit {
  using T = typename Config::Element;
  static constexpr int kElements = Config::kBits != 0 ? 128 / Config::kBits : 16 / sizeof(T);
  static constexpr int kBlocks =
      Config::kBits != 0 && kElements > Config::kBlock ? kElements / Config::kBlock : 1;

  float operator[](int i) const {
    if constexpr (Config::kBits == 0) {
      return bit_cast<Pack<T, kElements>>(bits)[i];
    } else {
      return real_of<Config>(bits.words, i, widen(scales[i / Config::kBlock]),
                             zero_points[i / Config::kBlock]);
    }
  }

  Pack<unsigned, 4> bits;
  typename Config::Scale scales[kBlocks];
  float zero_points[kBlocks];
};

/// `x` has `rows` rows, and a lane reads a unit of each.
template <class Config>
class PlainGemvMath {
 public:
  using T = typename Config::Element;
  using Unit = WeightUnit<Config>;

  PlainGemvMath(const T* x, i64 pitch, int rows) : x_(x), pitch_(pitch), rows_(rows) {}

  void prefetch(int /*unit*/, bool /*inside*/) {}

  void add(const Unit (&weights)[Config::kTiles][2], int unit, bool inside, int /*next*/,
           bool /*next_inside*/) {
    constexpr int kAtOnce = 16 / sizeof(T);
    if (!inside) return;
#pragma unroll
    for (int first = 0; first < Unit::kElements; first += kAtOnce) {
#pragma unroll
      for (int row = 0; row < Config::kRows; ++row) {
        const auto x =
            load<kAtOnce>(x_ + min(row, rows_ - 1) * pitch_ + unit * Unit::kElements + first);
#pragma unroll
        for (int i = 0; i < 2 * Config::kTiles * kAtOnce; ++i) {
          const int part = i / kAtOnce;
          sums_[part][row] += weights[part / 2][part % 2][first + i % kAtOnce] * x[i % kAtOnce];
        }
      }
    }
  }

  /// As [kRows, kTiles * 16].
  void leave(float* partials) const {
#pragma unroll
    for (int i = 0; i < 2 * Config::kTiles * Config::kRows; ++i) {
      const int part = i / Config::kRows;
      float sum = sums_[part][i % Config::kRows];
      sum += exchange(sum, 1);
      sum += exchange(sum, 2);
      if (threadIdx.x % 4 == 0) {
        partials[i % Config::kRows * Config::kTiles * 16 + part * 8 + threadIdx.x % 32 / 4] = sum;
      }
    }
  }

 private:
  const T* x_;
  i64 pitch_;
  int rows_;
  float sums_[2 * Config::kTiles][Config::kRows] = {};
};

#if __CUDA_ARCH__ >= 800

/// The weights are the instruction's 16 rows, and eight rows of `x` its columns.
template <class Config>
class TensorCoreGemvMath {
 public:
  using T = typename Config::Element;
  using Unit = WeightUnit<Config>;

  TensorCoreGemvMath(const T* x, i64 pitch, int rows) : has_second_group_(rows > 8) {
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      x_[group] = Config::kRows == 1 ? x : x + min(group * 8 + lane_ / 4, rows - 1) * pitch;
    }
  }

  /// Several rows come from global memory, so they are asked for a chunk ahead.
  void prefetch(int unit, bool inside) {
    if constexpr (Config::kRows > 1) next_ = fetch(unit, inside);
  }

  void add(const Unit (&weights)[Config::kTiles][2], int unit, bool inside, int next,
           bool next_inside) {
    const Activations x = Config::kRows > 1 ? next_ : fetch(unit, inside);
    prefetch(next, next_inside);
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet) {
#pragma unroll
      for (int tile = 0; tile < Config::kTiles; ++tile) {
        const Octet upper = unpack(weights[tile][0], octet);
        const Octet lower = unpack(weights[tile][1], octet);
#pragma unroll
        for (int group = 0; group < kGroups; ++group) {
          if (group > 0 && !has_second_group_) break;
          const Octet b = in_order_of_weights(x.octets[group][octet]);
#pragma unroll
          for (int i = 0; i < 4; i += 2) {
            const unsigned a[4] = {upper.words[i], lower.words[i], upper.words[i + 1],
                                   lower.words[i + 1]};
            mma<T>(sums_[tile][kGroups > 1 ? group : i / 2], a, b.words[i], b.words[i + 1]);
          }
        }
      }
    }
  }

  void leave(float* partials) const {
#pragma unroll
    for (int i = 0; i < Config::kTiles * kGroups * 4; ++i) {
      const int tile = i / 4 / kGroups;
      const int group = i / 4 % kGroups;
      const int row = group * 8 + lane_ % 4 * 2 + i % 2;
      const float sum = sums_[tile][group][i % 4] + (kGroups > 1 ? 0 : sums_[tile][1][i % 4]);
      if (row < Config::kRows)
        partials[(row * Config::kTiles + tile) * 16 + i % 4 / 2 * 8 + lane_ / 4] = sum;
    }
  }

 private:
  using Octet = Pack<unsigned, 4>;
  static constexpr int kOctets = Unit::kElements / 8;
  static constexpr int kGroups = Config::kRows > 8 ? 2 : 1;
  /// Float16 holds `1024 + field` exactly, so two fields are unpacked at once with no conversion.
  static constexpr bool kInPairs = kSame<T, Half> && kSame<typename Config::Scale, Half> &&
                                   !kSame<typename Config::ZeroPoint, float> && Config::kBits >= 4;
  struct Activations {
    Octet octets[kGroups][kOctets];
  };

  Activations fetch(int unit, bool inside) const {
    Activations x{};
#pragma unroll
    for (int i = 0; i < kGroups * kOctets; ++i) {
      if (!inside || (i >= kOctets && !has_second_group_)) break;
      x.octets[i / kOctets][i % kOctets] =
          reinterpret_cast<const Octet*>(x_[i / kOctets])[unit * kOctets + i % kOctets];
    }
    return x;
  }

  /// Nibbles are unpacked as the pairs `(i, i + 4)`.
  static Octet in_order_of_weights(const Octet& x) {
    if constexpr (!kInPairs || Config::kBits != 4) return x;
    const unsigned (&w)[4] = x.words;
    return {{__byte_perm(w[0], w[2], 0x5410), __byte_perm(w[0], w[2], 0x7632),
             __byte_perm(w[1], w[3], 0x5410), __byte_perm(w[1], w[3], 0x7632)}};
  }

  /// `(lifted * factor + offset) * scale`, in pairs. Only the last product is rounded.
  static unsigned scaled(unsigned lifted, unsigned factor, unsigned offset, unsigned scale) {
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(lifted) : "r"(factor), "r"(offset));
    asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(lifted) : "r"(scale));
    return lifted;
  }

  /// `word & mask | 1024`, in one instruction.
  static unsigned lift(unsigned word, unsigned mask) {
    asm("lop3.b32 %0, %0, %1, 0x64006400, 0xea;" : "+r"(word) : "r"(mask));
    return word;
  }

  static Octet unpack(const Unit& unit, int octet) {
    if constexpr (Config::kBits == 0) {
      return unit.bits;
    } else if constexpr (kInPairs) {
      constexpr unsigned kOne = 0x3c003c00;
      constexpr unsigned kSixteenth = 0x2c002c00;
      const int block = octet * 8 / Config::kBlock;
      const unsigned scale = unit.scales[block].bits * 0x10001U;
      const float zero_point = unit.zero_points[block];
      const unsigned low = narrow_pair<Half>(-1024 - zero_point, -1024 - zero_point);
      const unsigned high = narrow_pair<Half>(-64 - zero_point, -64 - zero_point);
      Octet pairs;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if constexpr (Config::kBits == 4) {
          const unsigned word = unit.bits.words[octet] >> (i / 2 * 8);
          pairs.words[i] = i % 2 == 0 ? scaled(lift(word, 0x000f000f), kOne, low, scale)
                                      : scaled(lift(word, 0x00f000f0), kSixteenth, high, scale);
        } else {
          const unsigned word = unit.bits.words[2 * octet + i / 2];
          pairs.words[i] =
              scaled(__byte_perm(word, 0x64646464, i % 2 == 0 ? 0x4140 : 0x4342), kOne, low, scale);
        }
      }
      return pairs;
    } else {
      Octet pairs;
#pragma unroll
      for (int i = 0; i < 4; ++i)
        pairs.words[i] = narrow_pair<T>(unit[8 * octet + 2 * i], unit[8 * octet + 2 * i + 1]);
      return pairs;
    }
  }

  const int lane_ = threadIdx.x % 32;
  const bool has_second_group_;
  const T* x_[kGroups];
  Activations next_;
  /// With one group of rows, the two take turns, so that an instruction need not wait for the last.
  float sums_[Config::kTiles][2][4] = {};
};

#else

template <class Config>
using TensorCoreGemvMath = PlainGemvMath<Config>;

#endif

}  // namespace subito::cuda
