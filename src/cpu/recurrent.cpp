// RNN, GRU and LSTM. Directions and rows of the batch never meet, so a thread takes a few rows
// through all their time steps.
#include <algorithm>

#include "cpu/compilation.h"
#include "cpu/gemm.h"

namespace subito::cpu {
namespace {

using ir::Cell;

/// R, transposed and packed as one matrix for each direction and gate.
struct RecurrentWeights {
  RecurrentWeights(const ir::Step& step, DType dtype)
      : kernel(product_kernel(dtype)),
        hidden(step.operands[1].shape[2].constant()),
        gates(std::get<ir::Recurrent>(step.anchor).cells.at(0).gates()),
        matrices(step.operands[1].shape[0].constant() * gates),
        packing(kernel, hidden, hidden) {}

  int64_t bytes() const { return matrices * packing.bytes(); }

  void pack(const Frame& frame, const Operand& source, std::byte* to) const {
    const int64_t row = hidden * kernel.element_size;
    frame.for_each(matrices, static_cast<double>(bytes()) / 4, [&](int64_t matrix, std::byte*) {
      packing.pack({source.data(frame) + matrix * hidden * row, kernel.element_size, row},
                   source.dtype, hidden, hidden, to + matrix * packing.bytes());
    });
  }

  const MicroKernel& kernel;
  int64_t hidden;
  int64_t gates;
  int64_t matrices;
  Packing packing;
};

/// Some rows of the batch in one direction. Each row has a few vectors, padded to whole panels.
template <class T>
class Sweep {
 public:
  /// The gates' vectors come first.
  enum Vector { kHidden = 4, kState, kWork, kVectors };

  Sweep(const Cell& cell, const RecurrentWeights& weights, const std::byte* packed, const T* extra,
        int64_t rows, std::byte* scratch)
      : cell_(cell),
        weights_(weights),
        packed_(packed),
        extra_(extra),
        rows_(rows),
        size_(weights.hidden),
        stride_(round_up(size_, weights.kernel.columns)),
        memory_(reinterpret_cast<T*>(scratch)) {}

  T* vector(int64_t row, int64_t which) const {
    return memory_ + (row * kVectors + which) * stride_;
  }

  /// Takes one step on the rows whose projected input is not null.
  void step(std::span<const T* const> inputs) const {
    const bool resets_first = cell_.kind == Cell::Gru;
    multiply_gates(0, resets_first ? 2 : weights_.gates, kHidden);
    if (resets_first) {
      for (int64_t r = 0; r < rows_; ++r) {
        for (int64_t i = 0; i < size_; ++i) {
          vector(r, kWork)[i] =
              inputs[r] != nullptr ? reset(r, inputs[r], i) * vector(r, kHidden)[i] : 0;
        }
      }
      multiply_gates(2, 1, kWork);
    }
    for (int64_t r = 0; r < rows_; ++r) {
      for (int64_t i = 0; i < size_ && inputs[r] != nullptr; ++i)
        vector(r, kHidden)[i] = next_hidden(r, inputs[r], i);
    }
  }

 private:
  void multiply_gates(int64_t first, int64_t count, Vector by) const {
    const Tile out = tile_of(vector(0, first), kVectors * stride_);
    multiply(weights_.kernel,
             {.rows = rows_,
              .columns = count * stride_,
              .depth = size_,
              .b = packed_ + first * weights_.packing.bytes(),
              .panel_pitch = weights_.packing.panel_pitch(),
              .c = out.data,
              .c_pitch = out.row_pitch},
             tile_of(vector(0, by), kVectors * stride_));
  }

  T gate(int64_t row, const T* input, int64_t which, int64_t i) const {
    return input[which * size_ + i] + vector(row, which)[i];
  }

  T reset(int64_t row, const T* input, int64_t i) const {
    return cell_.squash(cell_.f, gate(row, input, 1, i));
  }

  T next_hidden(int64_t row, const T* input, int64_t i) const {
    const auto at = [&](int64_t which) { return gate(row, input, which, i); };
    const T hidden = vector(row, kHidden)[i];
    switch (cell_.kind) {
      case Cell::Rnn: return cell_.squash(cell_.f, at(0));
      case Cell::Gru: return cell_.gru(at(0), at(2), hidden);
      case Cell::GruResetAfter:
        return cell_.gru(
            at(0), input[2 * size_ + i] + reset(row, input, i) * (vector(row, 2)[i] + extra_[i]),
            hidden);
      case Cell::Lstm: break;
    }
    return cell_.lstm<T>({at(0), at(1), at(2), at(3)},
                         {extra_[i], extra_[size_ + i], extra_[2 * size_ + i]},
                         vector(row, kState)[i]);
  }

  const Cell& cell_;
  const RecurrentWeights& weights_;
  const std::byte* packed_;
  const T* extra_;
  int64_t rows_;
  int64_t size_;
  int64_t stride_;
  T* memory_;
};

class RecurrentLaunch final : public Launch {
 public:
  struct Plan {
    Plan(const ir::Step& step, Compilation& compilation)
        : step(step), dtype(compilation.dtype_of(step.operands[0])), weights(step, dtype) {
      packed = compilation.pack(
          step.operands[1], {1, weights.gates}, [&] { return weights.bytes(); },
          [&](const Frame& frame, std::byte* to) {
            weights.pack(frame, {step.operands[1], dtype, {}}, to);
          });
    }

    const ir::Step& step;
    DType dtype;
    RecurrentWeights weights;
    Packed packed;
  };

  RecurrentLaunch(const Plan& plan, Symbols symbols, int threads)
      : plan_(plan),
        gates_(plan.step.operands[0], plan.dtype, symbols),
        weights_(plan.step.operands[1], plan.dtype, symbols),
        extra_(plan.step.operands[2], plan.dtype, symbols),
        state_(plan.step.operands[3], plan.dtype, symbols),
        lengths_(plan.step.operands[4], DType::Int32, symbols),
        result_(plan.step.result.value(), plan.dtype, symbols),
        steps_(gates_.shape[0]),
        directions_(gates_.shape[1]),
        batch_(gates_.shape[2]),
        rows_(std::min(kMostRows, ceil_div(batch_, ceil_div(threads, directions_)))) {
    const int64_t stride = round_up(plan.weights.hidden, plan.weights.kernel.columns);
    worker_.reserve(rows_ * Sweep<float>::kVectors * stride * size_of(plan.dtype));
    if (!plan.packed) shared_.reserve(plan.weights.bytes());
  }

  void run(const Frame& frame) const override {
    if (!plan_.packed) plan_.weights.pack(frame, weights_, frame.shared_scratch);
    const double cycles =
        static_cast<double>(steps_ * batch_) * static_cast<double>(plan_.weights.bytes()) / 16;
    frame.for_each(
        directions_ * ceil_div(batch_, rows_), cycles, [&](int64_t task, std::byte* scratch) {
          const auto run = plan_.dtype == DType::Float32 ? &RecurrentLaunch::run_rows<float>
                                                         : &RecurrentLaunch::run_rows<double>;
          (this->*run)(frame, scratch, task % directions_, task / directions_ * rows_);
        });
  }

 private:
  static constexpr int64_t kMostRows = 24;

  template <class T>
  void run_rows(const Frame& frame, std::byte* scratch, int64_t direction, int64_t first) const {
    const RecurrentWeights& weights = plan_.weights;
    const Cell& cell = std::get<ir::Recurrent>(plan_.step.anchor).cells[direction];
    const int64_t size = weights.hidden;
    const int64_t rows = std::min(rows_, batch_ - first);
    const auto at = [&](const Operand& operand, int64_t outer, int64_t row) {
      return reinterpret_cast<T*>(operand.data(frame)) +
             ((outer * directions_ + direction) * batch_ + first + row) * operand.shape[3];
    };
    const std::byte* packed = plan_.packed ? plan_.packed.get() : frame.shared_scratch;
    const Sweep<T> sweep(
        cell, weights, packed + direction * weights.gates * weights.packing.bytes(),
        reinterpret_cast<const T*>(extra_.data(frame)) + direction * 3 * size, rows, scratch);
    for (int64_t r = 0; r < rows; ++r) {
      std::copy_n(at(state_, 0, r), size, sweep.vector(r, Sweep<T>::kHidden));
      std::copy_n(at(state_, 1, r), size, sweep.vector(r, Sweep<T>::kState));
    }
    const auto* lengths = reinterpret_cast<const int32_t*>(lengths_.data(frame)) + first;
    std::array<const T*, kMostRows> inputs{};
    for (int64_t step = 0; step < steps_; ++step) {
      const int64_t time = cell.reverse ? steps_ - 1 - step : step;
      for (int64_t r = 0; r < rows; ++r)
        inputs[r] = time < lengths[r] ? at(gates_, time, r) : nullptr;
      sweep.step(inputs);
      for (int64_t r = 0; r < rows; ++r) {
        if (inputs[r] != nullptr)
          std::copy_n(sweep.vector(r, Sweep<T>::kHidden), size, at(result_, time, r));
        else
          std::fill_n(at(result_, time, r), size, T{0});
      }
    }
    for (int64_t r = 0; r < rows; ++r) {
      std::copy_n(sweep.vector(r, Sweep<T>::kHidden), size, at(result_, steps_, r));
      std::copy_n(sweep.vector(r, Sweep<T>::kState), size, at(result_, steps_ + 1, r));
    }
  }

  const Plan& plan_;
  Operand gates_;
  Operand weights_;
  Operand extra_;
  Operand state_;
  Operand lengths_;
  Operand result_;
  int64_t steps_;
  int64_t directions_;
  int64_t batch_;
  int64_t rows_;  ///< For one task.
};

}  // namespace

std::unique_ptr<Kernel> compile_recurrent(const ir::Step& step, Compilation& compilation) {
  return std::make_unique<KernelOf<RecurrentLaunch>>(step, compilation);
}

}  // namespace subito::cpu
