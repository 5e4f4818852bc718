// The keys that each row of an attention mask lets through, from the first to one past the last. A
// warp has a row. The others' weights are exactly zero, whatever their scores, unless the row has
// nothing better: then it needs them all.
#pragma once

#include "cuda/kernels/common.cuh"

namespace subito::cuda {

template <class Mask>
void visible_keys(const VisibleKeysProblem& p) {
  constexpr float kHidden = kSame<Mask, Half> ? -65504 : -1e30F;
  const i64 row = (static_cast<i64>(blockIdx.x) * blockDim.x + threadIdx.x) / 32;
  if (row >= p.rows) return;
  i64 batch = row;
  const i64 query = peel(batch, p.queries);
  const i64 head = peel(batch, p.heads);
  const Mask* const mask = static_cast<const Mask*>(p.mask.data) + batch * p.mask.batch_pitch +
                           head * p.mask.head_pitch + query * p.mask.row_pitch;
  int first = p.keys;
  int end = 0;
  bool has_better = false;
#pragma unroll 8
  for (int key = threadIdx.x % 32; key < p.keys; key += 32) {
    const float term = widen(mask[key]);
    has_better |= term > kHidden / 64;
    if (term <= kHidden) continue;
    first = min(first, key);
    end = key + 1;
  }
#pragma unroll
  for (int lanes = 1; lanes < 32; lanes *= 2) {
    first = min(first, exchange(first, lanes));
    end = max(end, exchange(end, lanes));
  }
  has_better = __any_sync(~0U, has_better);
  if (threadIdx.x % 32 == 0)
    reinterpret_cast<int2*>(p.ranges)[row] = {has_better ? first : 0, has_better ? end : p.keys};
}

}  // namespace subito::cuda
