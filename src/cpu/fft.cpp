// Stockham's FFT for powers of two. Any other length is Bluestein's convolution with a chirp, which
// takes two such transforms, unless it is so short that the definition is quicker.
#include <algorithm>
#include <bit>
#include <complex>
#include <numbers>

#include "cpu/compilation.h"
#include "cpu/kernel.h"

namespace subito::cpu {
namespace {

constexpr int64_t kLongestDirect = 24;

/// Complex numbers with their parts apart, so that loops over them vectorise.
template <class T>
struct Signal {
  T* real;
  T* imaginary;

  std::complex<T> operator[](int64_t i) const { return {real[i], imaginary[i]}; }
  void set(int64_t i, std::complex<T> z) const { real[i] = z.real(), imaginary[i] = z.imag(); }
};

/// The standard product looks for infinities, in a call.
template <class T>
std::complex<T> times(std::complex<T> a, std::complex<T> b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

template <class T>
std::complex<T> phasor(int64_t half_turns, int64_t divisor) {
  return std::complex<T>(std::polar(
      1.0, std::numbers::pi * static_cast<double>(half_turns) / static_cast<double>(divisor)));
}

template <class T>
class FftLaunch final : public Launch {
 public:
  using Setup = DenseStep;

  FftLaunch(const Setup& plan, Symbols symbols, int /*threads*/)
      : z_(plan.operand(plan.step.operands[0], symbols)),
        result_(plan.operand(plan.step.result.value(), symbols)) {
    const auto& op = std::get<ir::Fft>(plan.step.anchor);
    const int64_t length = op.length.evaluate(symbols);
    const bool is_chirped = !std::has_single_bit(static_cast<uint64_t>(length));
    if (is_chirped && length <= kLongestDirect) {
      for (int64_t i = 0; i < length; ++i)
        roots_.push_back(phasor<double>(2 * i * op.sign, length));
      size_ = length;
      return;
    }
    size_ = is_chirped ? static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(2 * length)))
                       : length;
    worker_.reserve(checked_mul(size_, 4 * sizeof(T)));
    twiddles_.reserve(size_ / 2);
    for (int64_t i = 0; i < size_ / 2; ++i) twiddles_.push_back(phasor<T>(2 * i * op.sign, size_));
    if (is_chirped) prepare_chirp(length, op.sign);
  }

  void run(const Workspace& workspace) const override {
    const int64_t rows = z_.shape[0];
    workspace.for_each(
        rows, 32 * static_cast<double>(rows * size_), [&](int64_t row, std::byte* scratch) {
          run_row(reinterpret_cast<const T*>(z_.data(workspace) + row * z_.pitches[0]),
                  reinterpret_cast<std::complex<T>*>(result_.data(workspace) +
                                                     row * result_.pitches[0]),
                  reinterpret_cast<T*>(scratch));
        });
  }

 private:
  void prepare_chirp(int64_t length, int sign) {
    std::vector<T> memory(4 * size_);
    auto [x, spare] = signals_in(memory.data());
    for (int64_t j = 0, square = 0; j < length; square = (square + 2 * j++ + 1) % (2 * length)) {
      chirp_.push_back(phasor<T>(square * sign, length));
      for (const int64_t at : {j, (size_ - j) % size_})
        x.set(at, std::conj(chirp_.back()) / static_cast<T>(size_));
    }
    transform(x, spare);
    for (int64_t i = 0; i < size_; ++i) filter_.push_back(x[i]);
  }

  std::pair<Signal<T>, Signal<T>> signals_in(T* memory) const {
    return {{memory, memory + size_}, {memory + 2 * size_, memory + 3 * size_}};
  }

  void transform(Signal<T>& x, Signal<T>& spare) const {
    for (int64_t run = 1; run < size_; run *= 2, std::swap(x, spare)) {
      const Signal<T> from = x;
      const Signal<T> to = spare;
      const int64_t half = size_ / 2;
      for (int64_t first = 0; first < half; first += run) {
        const std::complex<T> twiddle = twiddles_[first];
#pragma GCC ivdep
        for (int64_t i = first; i < first + run; ++i) {
          const std::complex<T> a = from[i];
          const std::complex<T> b = from[i + half];
          to.set(first + i, a + b);
          to.set(first + i + run, times(a - b, twiddle));
        }
      }
    }
  }

  std::complex<T> sample(const T* z, int64_t j) const {
    return z_.shape[2] == 2 ? std::complex<T>(z[2 * j], z[2 * j + 1]) : z[j];
  }

  void sum_directly(const T* z, std::complex<T>* result) const {
    for (int64_t k = 0; k < result_.shape[1]; ++k) {
      std::complex<double> sum;
      for (int64_t j = 0, root = 0; j < z_.shape[1];
           ++j, root += root + k < size_ ? k : k - size_) {
        sum += times<double>(sample(z, j), roots_[root]);
      }
      result[k] = std::complex<T>(sum);
    }
  }

  void run_row(const T* z, std::complex<T>* result, T* scratch) const {
    if (!roots_.empty()) return sum_directly(z, result);
    auto [x, spare] = signals_in(scratch);
    std::fill_n(scratch, 2 * size_, 0);
    for (int64_t j = 0; j < z_.shape[1]; ++j) {
      x.set(j, chirp_.empty() ? sample(z, j) : times(sample(z, j), chirp_[j]));
    }
    transform(x, spare);
    if (!chirp_.empty()) {
      // The transform of the conjugate is the conjugate of the inverse.
      for (int64_t i = 0; i < size_; ++i) x.set(i, std::conj(times(x[i], filter_[i])));
      transform(x, spare);
    }
    for (int64_t k = 0; k < result_.shape[1]; ++k) {
      result[k] = chirp_.empty() ? x[k] : times(std::conj(x[k]), chirp_[k]);
    }
  }

  Operand z_;
  Operand result_;
  int64_t size_ = 0;
  std::vector<std::complex<double>> roots_;  ///< Of unity, for the definition.
  std::vector<std::complex<T>> twiddles_;
  std::vector<std::complex<T>> chirp_;
  std::vector<std::complex<T>> filter_;  ///< The transform of the chirp's conjugate, over the size.
};

}  // namespace

std::unique_ptr<Kernel> compile_fft(const ir::Step& step, Compilation& compilation) {
  if (compilation.dtype_of(step.operands[0]) == DType::Float32) {
    return std::make_unique<KernelOf<FftLaunch<float>>>(step, compilation);
  }
  return std::make_unique<KernelOf<FftLaunch<double>>>(step, compilation);
}

}  // namespace subito::cpu
