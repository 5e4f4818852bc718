// Weights that are quantised in blocks, back to floats.
//
// `Config` has Element, Scale, ZeroPoint, kBits, kBlock and kHasZeroPoints.
#pragma once

#include "cuda/kernels/common.cuh"

namespace subito::cuda {

/// Field `i` of some words, the first in the low bits, as the real number that it stands for.
template <class Config>
float real_of(const unsigned* words, int i, float scale, float zero_point) {
  constexpr int kPerWord = 32 / Config::kBits;
  const unsigned field =
      words[i / kPerWord] >> (i % kPerWord * Config::kBits) & ((1U << Config::kBits) - 1);
  // The field goes into the mantissa of 2^23, since conversions are slow.
  const float lifted = __uint_as_float(0x4b000000 | field);
  if constexpr (kSame<typename Config::ZeroPoint, float>)
    return (lifted - 0x1p23F - zero_point) * scale;
  return (lifted - (0x1p23F + zero_point)) * scale;
}

template <class Config>
float zero_point_at(const void* zero_points, i64 block) {
  if constexpr (!Config::kHasZeroPoints) return (1 << Config::kBits) / 2;
  return static_cast<const typename Config::ZeroPoint*>(zero_points)[block];
}

template <class Config, class Body>
void dequantize(const DequantizeProblem& p, const Body& body) {
  using Octet = Pack<unsigned short, Config::kBits / 2>;
  const i64 first =
      static_cast<i64>(blockIdx.x) * kDequantizeThreads * kOctetsPerThread + threadIdx.x;
  await_inputs();
  unsigned words[kOctetsPerThread][2] = {};
  float scales[kOctetsPerThread];
  float zero_points[kOctetsPerThread];
#pragma unroll
  for (int i = 0; i < kOctetsPerThread; ++i) {
    const u64 octet = least(first + i * kDequantizeThreads, p.octets - 1);
    const Octet fields = static_cast<const Octet*>(p.matrix.weights)[octet];
    memcpy(words[i], &fields, sizeof fields);
    const u64 block = octet / (Config::kBlock / 8);
    scales[i] = widen(static_cast<const typename Config::Scale*>(p.matrix.scales)[block]);
    zero_points[i] = zero_point_at<Config>(p.matrix.zero_points, block);
  }
#pragma unroll
  for (int i = 0; i < kOctetsPerThread; ++i) {
    const i64 octet = first + i * kDequantizeThreads;
    float reals[8];
#pragma unroll
    for (int j = 0; j < 8; ++j) reals[j] = real_of<Config>(words[i], j, scales[i], zero_points[i]);
    if (octet < p.octets) store(body.result + 8 * octet, 8, reals);
  }
}

}  // namespace subito::cuda
