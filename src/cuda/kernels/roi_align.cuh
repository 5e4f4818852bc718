// RoiAlign. A thread has `Width` channels from each of `Parts` equal parts of one bin's channels.
#pragma once

#include "cuda/kernels/common.cuh"
#include "ir/boxes.h"

namespace subito::cuda {

template <class T, int Width, int Parts>
void roi_align(const RoiAlignProblem& p, const ir::RoiAlign op) {
  const i64 thread = static_cast<i64>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (thread >= p.threads) return;
  const i64 channels = p.shape[3];
  const i64 part_pitch = channels / Parts;
  const i64 number = thread / (part_pitch / Width);
  const i64 channel = thread * Width - number * part_pitch;
  const i64 region = number / op.columns / op.rows;
  const i64 image = p.images[region];
  const bool exists = image >= 0 && image < p.shape[0];
  const T* const x =
      static_cast<const T*>(p.x) + image * p.shape[1] * p.shape[2] * channels + channel;
  ir::RoiBin<T> bin(op, static_cast<const T*>(p.regions) + region * 4,
                    number / op.columns % op.rows, number % op.columns, exists ? p.shape[1] : 0,
                    p.shape[2]);
  T totals[Parts][Width];
#pragma unroll
  for (int i = 0; i < Parts * Width; ++i) totals[i / Width][i % Width] = bin.start();
  bin.for_each_sample([&](const i64* pixels, const T* weights) {
#pragma unroll
    for (int at = 0; at < 4 * Parts; ++at) {
      const int corner = at / Parts;
      const int part = at % Parts;
      const Pack<T, Width> pixel = load<Width>(x + pixels[corner] * channels + part * part_pitch);
#pragma unroll
      for (int i = 0; i < Width; ++i) {
        T& total = totals[part][i];
        const T term = weights[corner] * pixel[i];
        total = op.takes_max ? exact<Fn::Max>(total, term) : total + term;
      }
    }
  });
  T* const result = static_cast<T*>(p.result) + number * channels + channel;
#pragma unroll
  for (int part = 0; part < Parts; ++part) {
#pragma unroll
    for (T& total : totals[part]) total = bin.finish(total);
    store(result + part * part_pitch, Width, totals[part]);
  }
}

}  // namespace subito::cuda
