// RoiAlign. A thread has `Width` channels of one bin.
#pragma once

#include "cuda/kernels/common.cuh"
#include "ir/boxes.h"

namespace subito::cuda {

template <class T, int Width>
void roi_align(const RoiAlignProblem& p, const ir::RoiAlign op) {
  const i64 thread = static_cast<i64>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (thread >= p.threads) return;
  const i64 channels = p.shape[3];
  const i64 number = thread / (channels / Width);
  const i64 channel = thread * Width - number * channels;
  const i64 region = number / op.columns / op.rows;
  const i64 image = p.images[region];
  const bool exists = image >= 0 && image < p.shape[0];
  const T* const x =
      static_cast<const T*>(p.x) + image * p.shape[1] * p.shape[2] * channels + channel;
  ir::RoiBin<T> bin(op, static_cast<const T*>(p.regions) + region * 4,
                    number / op.columns % op.rows, number % op.columns, exists ? p.shape[1] : 0,
                    p.shape[2]);
  T totals[Width];
#pragma unroll
  for (T& total : totals) total = bin.start();
  bin.for_each_sample([&](const i64* pixels, const T* weights) {
#pragma unroll
    for (int corner = 0; corner < 4; ++corner) {
      const Pack<T, Width> pixel = load<Width>(x + pixels[corner] * channels);
#pragma unroll
      for (int i = 0; i < Width; ++i) {
        const T term = weights[corner] * pixel[i];
        totals[i] = op.takes_max ? exact<Fn::Max>(totals[i], term) : totals[i] + term;
      }
    }
  });
#pragma unroll
  for (T& total : totals) total = bin.finish(total);
  store(static_cast<T*>(p.result) + thread * Width, Width, totals);
}

}  // namespace subito::cuda
