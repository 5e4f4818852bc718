// Inner loops over weights that are quantised in blocks, as `ir::QuantizedMatMul` lays them out.
#pragma once

#include <array>
#include <cstdint>

namespace subito::cpu {

/// Some rows of the weights, each of which gives one column of the product.
struct QuantizedRows {
  int bits = 4;
  int64_t block_size = 32;
  int64_t depth = 0;
  int64_t count = 0;
  const uint8_t* bytes = nullptr;
  const float* scales = nullptr;
  const float* zero_points = nullptr;  ///< If null, all are `2^(bits - 1)`.
};

/// 64 activations that are rounded to bytes, in the order in which the weights are unpacked. Each
/// four of `first` and of `second` go into one lane, which has a scale and the sum of those eight.
struct alignas(64) RoundedRun {
  static constexpr int64_t kLength = 64;
  std::array<int8_t, 32> first;
  std::array<int8_t, 32> second;
  std::array<float, 8> scales;
  std::array<float, 8> sums;
};

struct QuantizedKernels {
  /// Writes `[count, depth]` floats.
  void (*dequantize)(const QuantizedRows& weights, float* to);
  // These two serve 4 and 8 bits in blocks of 32 or more. They are null where the CPU has no
  // instruction that multiplies bytes.
  /// Rounds one row of activations for weights like these.
  void (*round)(const float* a, const QuantizedRows& weights, RoundedRun* to);
  /// Writes `[rows, weights.count]` sums, for rounded rows that lie one after another.
  void (*multiply)(const RoundedRun* a, int64_t rows, const QuantizedRows& weights, float* sums);
};

const QuantizedKernels& quantized_kernels();

}  // namespace subito::cpu
