// Running sums and products. A block has a part of a row. Where rows have several, one launch finds
// the parts' totals, and a second starts each from the totals before it.
#pragma once

#include "cuda/kernels/common.cuh"

namespace subito::cuda {

/// Makes `value` the fold of this lane's and those before it, and returns that of the whole warp.
template <Fn F, class Sum>
Sum scan_warp(Sum& value) {
  Sum total = value;
#pragma unroll
  for (int mask = 1; mask < 32; mask *= 2) {
    const Sum other = exchange(total, mask);
    if ((threadIdx.x & mask) != 0) value = apply<F>(other, value);
    total = apply<F>(total, other);
  }
  return total;
}

template <class T, Fn F>
void scan(const ScanProblem& p) {
  using Sum = Register<T>;
  __shared__ Sum of_warps[33];
  const i64 part = blockIdx.x % p.parts;
  const i64 start = blockIdx.x / p.parts * p.length;
  const i64 end = least(p.length, (part + 1) * p.part_length);
  Sum* const totals = static_cast<Sum*>(p.totals);
  Sum carried = identity<F, Sum>();
  if (p.result != nullptr) {
    for (i64 i = threadIdx.x % 32; i < part; i += 32)
      carried = apply<F>(carried, totals[blockIdx.x - part + i]);
    carried = scan_warp<F>(carried);
  }
  for (i64 first = part * p.part_length; first < end; first += blockDim.x) {
    const i64 i = first + threadIdx.x;
    Sum running = i < end ? widen(static_cast<const T*>(p.x)[start + i]) : identity<F, Sum>();
    const Sum total = scan_warp<F>(running);
    if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32 + 1] = total;
    __syncthreads();
    if (threadIdx.x < 32) {
      Sum so_far = threadIdx.x < blockDim.x / 32 ? of_warps[threadIdx.x + 1] : identity<F, Sum>();
      scan_warp<F>(so_far);
      of_warps[threadIdx.x + 1] = apply<F>(carried, so_far);
    }
    __syncthreads();
    const Sum before = threadIdx.x < 32 ? carried : of_warps[threadIdx.x / 32];
    if (i < end && p.result != nullptr)
      static_cast<T*>(p.result)[start + i] = narrow<T>(apply<F>(before, running));
    carried = of_warps[32];
    __syncthreads();
  }
  if (p.result == nullptr && threadIdx.x == 0) totals[blockIdx.x] = carried;
}

/// Down the columns, of which a row has `p.parts`. A block has 32 of them, and each of its warps a
/// stretch of the rows, which it first adds up.
template <class T, Fn F>
void scan_columns(const ScanProblem& p) {
  using Sum = Register<T>;
  __shared__ Sum of_warps[32][32];
  const int lane = threadIdx.x % 32;
  const int warp = threadIdx.x / 32;
  const i64 bands = (p.parts + 31) / 32;
  const i64 column = blockIdx.x % bands * 32 + lane;
  const i64 start = blockIdx.x / bands * p.length * p.parts + column;
  const i64 first = warp * p.part_length;
  const i64 end = column < p.parts ? least(p.length, first + p.part_length) : 0;
  const T* const x = static_cast<const T*>(p.x) + start;
  Sum running = identity<F, Sum>();
#pragma unroll 8
  for (i64 row = first; row < end; ++row) running = apply<F>(running, widen(x[row * p.parts]));
  of_warps[warp][lane] = running;
  __syncthreads();
  running = identity<F, Sum>();
  for (int before = 0; before < warp; ++before) running = apply<F>(running, of_warps[before][lane]);
#pragma unroll 8
  for (i64 row = first; row < end; ++row) {
    running = apply<F>(running, widen(x[row * p.parts]));
    static_cast<T*>(p.result)[start + row * p.parts] = narrow<T>(running);
  }
}

}  // namespace subito::cuda
