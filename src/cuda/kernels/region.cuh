// What generated region code calls for lookups, scatters and folds.
#pragma once

#include "cuda/kernels/common.cuh"

namespace subito::cuda {

template <class T>
T* in_global(i64 address) {
  T* const pointer = reinterpret_cast<T*>(address);
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

inline float* in_shared() {
  extern __shared__ __align__(16) float shared_floats[];
  return shared_floats;
}

template <class T>
T choose(bool condition, T a, T b) {
  return condition ? a : b;
}

/// `*to = F(*to, value)`, atomically. A narrow element is swapped as part of its 32-bit word.
template <Fn F, class T>
void combine_atomically(T* to, Register<T> value) {
  const auto update = [&](auto* word) {
    const size_t byte = reinterpret_cast<char*>(to) - reinterpret_cast<char*>(word);
    for (auto seen = *word;;) {
      auto wanted = seen;
      T element;
      memcpy(&element, reinterpret_cast<char*>(&wanted) + byte, sizeof element);
      element = narrow<T>(apply<F>(widen(element), value));
      memcpy(reinterpret_cast<char*>(&wanted) + byte, &element, sizeof element);
      const auto found = atomicCAS(word, seen, wanted);
      if (found == seen) return;
      seen = found;
    }
  };
  if constexpr (sizeof(T) == 8) {
    update(reinterpret_cast<u64*>(to));
  } else {
    update(reinterpret_cast<unsigned*>(reinterpret_cast<u64>(to) & ~3ULL));
  }
}

/// Combines `value` into one of the `copies` by Min or Max, from any threads of a warp. Floats of
/// one sign order as their bits do, and a NaN is given the bits that win.
template <Fn F>
void publish_extreme(float* copies, float value) {
  float* const to = copies + blockIdx.x % kExtremeCopies * kExtremePitch;
  const auto ordered = [](int bits) { return bits < 0 ? bits ^ 0x7fffffff : bits; };
  int rank = ordered(value != value ? (F == Fn::Max ? 0x7fffffff : -1) : __float_as_int(value));
#if __CUDA_ARCH__ >= 800
  const unsigned lanes = __activemask();
  rank = F == Fn::Max ? __reduce_max_sync(lanes, rank) : __reduce_min_sync(lanes, rank);
  if ((threadIdx.y * blockDim.x + threadIdx.x) % 32 != __ffs(lanes) - 1) return;
#endif
  // Most warps have nothing to add.
  const int held = ordered(*reinterpret_cast<volatile int*>(to));
  if (F == Fn::Max ? rank <= held : rank >= held) return;
  if (rank >= 0) {
    F == Fn::Max ? atomicMax(reinterpret_cast<int*>(to), rank)
                 : atomicMin(reinterpret_cast<int*>(to), rank);
  } else {
    auto* const bits = reinterpret_cast<unsigned*>(to);
    F == Fn::Max ? atomicMin(bits, ordered(rank)) : atomicMax(bits, ordered(rank));
  }
}

/// At a thread's end, if its code has kept the extremes of what it stored.
template <class Body>
void publish_extremes(const Body& body) {
  if constexpr (requires { body.publish(); }) {
    // A thread that had no work has not waited yet.
    await_inputs();
    body.publish();
  }
}

/// The offset of a load or store, and whether all its lookups were in range.
struct Address {
  i64 offset;
  bool valid = true;

  Address skipping(i64 index, i64 extent, i64 stride) const {
    const bool inside = static_cast<u64>(index) < static_cast<u64>(extent);
    return {offset + (inside ? index : 0) * stride, valid && inside};
  }

  /// Leaves `message` where the host looks after its next synchronisation.
  Address failing(i64 index, i64 extent, i64 stride, u64 error_word, u64 message) const {
    const Address next = skipping(index < 0 ? index + extent : index, extent, stride);
    // A later failure may only follow from the first.
    volatile u64* const word = reinterpret_cast<volatile u64*>(error_word);
    if (valid && !next.valid && *word == 0) *word = message;
    return next;
  }

  template <class T>
  Register<T> read(const T* base) const {
    return valid ? widen(base[offset]) : Register<T>();
  }
  template <class T>
  void write(T* base, Register<T> value) const {
    if (valid) base[offset] = narrow<T>(value);
  }
  template <Fn F, class T>
  void combine(T* base, Register<T> value) const {
    if (valid) combine_atomically<F>(base + offset, value);
  }
};

/// Folds over the `lanes` threads along x, a power of two below 32 or a multiple of 32.
template <Fn F, class T>
T fold_row(T value, int lanes) {
#pragma unroll
  for (int mask = 16; mask > 0; mask /= 2) {
    if (mask < lanes) value = exact<F>(value, exchange(value, mask));
  }
  if (lanes <= 32) return value;
  __shared__ T partials[32];
  T* const row = partials + threadIdx.y * (lanes / 32);
  if (threadIdx.x % 32 == 0) row[threadIdx.x / 32] = value;
  __syncthreads();
  value = row[0];
  for (int warp = 1; warp < lanes / 32; ++warp) value = exact<F>(value, row[warp]);
  __syncthreads();
  return value;
}

/// Folds over the threads along y. The block's width is a power of two up to 32, and the launch
/// gives 8 bytes of shared memory for each element of each column of each warp.
template <Fn F, class T, int N>
void fold_column(T (&values)[N]) {
  extern __shared__ __align__(16) char shared[];
  T* const partials = reinterpret_cast<T*>(shared);
  const int width = blockDim.x;
  const int thread = threadIdx.y * width + threadIdx.x;
  const int warps = width * blockDim.y / 32;
  for (int mask = 16; mask >= width; mask /= 2) {
#pragma unroll
    for (T& value : values) value = exact<F>(value, exchange(value, mask));
  }
  if (warps == 1) return;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (thread % 32 < width) partials[(thread / 32 * N + i) * width + threadIdx.x] = values[i];
  }
  __syncthreads();
  for (int at = thread; at < N * width; at += warps * 32) {
    T total = partials[at];
    for (int warp = 1; warp < warps; ++warp)
      total = exact<F>(total, partials[warp * N * width + at]);
    partials[at] = total;
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < N; ++i) values[i] = partials[i * width + threadIdx.x];
  __syncthreads();
}

}  // namespace subito::cuda
