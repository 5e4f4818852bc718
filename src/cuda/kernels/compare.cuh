// How far two results lie apart, for the tuner.
#pragma once

#include "cuda/kernels/common.cuh"

namespace subito::cuda {

/// Adds to `total`. `y` may be `x`.
template <class T>
void compare(const T* x, const T* y, i64 count, Comparison* total) {
  await_inputs();
  Comparison own{};
  for (i64 i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
    const Register<T> a = widen(x[i]);
    const Register<T> b = widen(y[i]);
    if constexpr (ir::kIsFloat<Register<T>>) {
      own.nans += a != a;
      if (isfinite(a) && isfinite(b)) {
        const double size = fabs(static_cast<double>(a));
        const double difference = fabs(static_cast<double>(a) - b);
        own.squared_size += size * size;
        own.squared_difference += difference * difference;
        own.largest_size = fmax(own.largest_size, size);
        own.largest_difference = fmax(own.largest_difference, difference);
      } else {
        own.mismatches += isfinite(a) || isfinite(b);
      }
    } else {
      own.mismatches += a != b;
    }
  }
  const auto raise = [](double* largest, double value) {
    atomicMax(reinterpret_cast<i64*>(largest), bit_cast<i64>(value));
  };
  atomicAdd(&total->squared_size, own.squared_size);
  atomicAdd(&total->squared_difference, own.squared_difference);
  raise(&total->largest_size, own.largest_size);
  raise(&total->largest_difference, own.largest_difference);
  if (own.mismatches != 0) atomicAdd(&total->mismatches, own.mismatches);
  if (own.nans != 0) atomicAdd(&total->nans, own.nans);
}

}  // namespace subito::cuda
