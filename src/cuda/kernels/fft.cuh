// Stockham's FFT, each of whose butterflies is a block's own transform in shared memory. A length
// that is no power of two is Bluestein's convolution with a chirp. The chirp's conjugate is then
// one more row of the first transform, and the second starts from the products with that row.
#pragma once

#include "cuda/kernels/common.cuh"

namespace subito::cuda {

template <class T>
struct alignas(2 * sizeof(T)) Complex {
  static Complex phasor(T half_turns) {
    Complex z;
    if constexpr (kSame<T, float>)
      sincospif(half_turns, &z.imaginary, &z.real);
    else
      sincospi(half_turns, &z.imaginary, &z.real);
    return z;
  }

  Complex operator*(const Complex& other) const {
    return {real * other.real - imaginary * other.imaginary,
            real * other.imaginary + imaginary * other.real};
  }

  T real;
  T imaginary;
};

template <class T>
class FftPass {
 public:
  using Z = Complex<T>;

  explicit FftPass(const FftProblem& p)
      : p_(p), size_(1LL << p.bits), row_(blockIdx.x >> (p.bits - p.radix_bits)) {}

  void run(Z* points) const {
    const int radix = 1 << p_.radix_bits;
    const i64 butterfly = blockIdx.x & (size_ / radix - 1);
    const i64 done = 1LL << p_.done_bits;
    const i64 k = butterfly & (done - 1);
    for (int r = threadIdx.x; r < radix; r += blockDim.x) {
      Z z = read(butterfly + (static_cast<i64>(r) << (p_.bits - p_.radix_bits)));
      if (k != 0)
        z = z * Z::phasor(static_cast<T>(2 * p_.pass_sign * k * r) / static_cast<T>(done * radix));
      points[__brev(r) >> 1 >> (31 - p_.radix_bits)] = z;
    }
    T half_turn = p_.pass_sign;
    for (int half = 1; half < radix; half *= 2, half_turn /= 2) {
      __syncthreads();
      for (int pair = threadIdx.x; pair < radix / 2; pair += blockDim.x) {
        const int offset = pair & (half - 1);
        Z* const low = points + 2 * pair - offset;
        const Z a = low[0];
        const Z b = low[half] * Z::phasor(half_turn * offset);
        low[0] = {a.real + b.real, a.imaginary + b.imaginary};
        low[half] = {a.real - b.real, a.imaginary - b.imaginary};
      }
    }
    __syncthreads();
    for (int r = threadIdx.x; r < radix; r += blockDim.x)
      write((butterfly - k) * radix + k + r * done, points[r]);
  }

 private:
  bool is_chirped() const { return size_ != p_.length; }

  Z chirp(i64 j, int sign) const {
    return Z::phasor(static_cast<double>(sign * (j * j % (2 * p_.length))) / p_.length);
  }

  Z read(i64 j) const {
    const Z* const points = static_cast<const Z*>(p_.from);
    if (p_.source == FftProblem::Points) return points[row_ * size_ + j];
    if (p_.source == FftProblem::Product) {
      return points[row_ * size_ + j] * points[p_.rows * size_ + j] * Z{T(1) / size_, 0};
    }
    if (row_ == p_.rows)
      return least(j, size_ - j) < p_.length ? chirp(least(j, size_ - j), -p_.sign) : Z{};
    if (j >= p_.samples) return {};
    const T* const sample = static_cast<const T*>(p_.from) + (row_ * p_.samples + j) * p_.parts;
    const Z z{sample[0], p_.parts == 2 ? sample[1] : 0};
    return is_chirped() ? z * chirp(j, p_.sign) : z;
  }

  void write(i64 k, Z z) const {
    if (p_.bins == 0) {
      static_cast<Z*>(p_.to)[row_ * size_ + k] = z;
    } else if (k < p_.bins) {
      if (is_chirped()) z = z * chirp(k, p_.sign);
      T* const bin = static_cast<T*>(p_.to) + 2 * (row_ * p_.bins + k);
      bin[0] = z.real;
      bin[1] = z.imaginary;
    }
  }

  const FftProblem& p_;
  const i64 size_;
  const i64 row_;
};

/// The definition, for a row that is too short for a chirp to pay. A thread has a bin.
template <class T>
void sum_directly(const FftProblem& p) {
  if (threadIdx.x >= p.bins) return;
  const T* sample = static_cast<const T*>(p.from) + blockIdx.x * p.samples * p.parts;
  Complex<double> sum{};
  for (int j = 0; j < p.samples; ++j, sample += p.parts) {
    const int steps = j * threadIdx.x % static_cast<int>(p.length);
    const auto term = Complex<double>{sample[0], p.parts == 2 ? sample[1] : 0} *
                      Complex<double>::phasor(2.0 * p.sign * steps / p.length);
    sum = {sum.real + term.real, sum.imaginary + term.imaginary};
  }
  T* const bin = static_cast<T*>(p.to) + 2 * (blockIdx.x * p.bins + threadIdx.x);
  bin[0] = sum.real;
  bin[1] = sum.imaginary;
}

template <class T>
void fft(const FftProblem& p) {
  extern __shared__ __align__(16) char shared[];
  if (p.length <= kLongestDirectDft) return sum_directly<T>(p);
  FftPass<T>(p).run(reinterpret_cast<Complex<T>*>(shared));
}

}  // namespace subito::cuda
