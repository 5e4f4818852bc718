// RNN, GRU and LSTM. Directions and rows of the batch never meet, so a thread takes a few rows
// through all their time steps.
#include <algorithm>
#include <functional>

#include "cpu/compilation.h"
#include "cpu/gemm.h"

namespace subito::cpu {
namespace {

using ir::Cell;

/// R, transposed and packed as one matrix for each direction and gate.
struct RecurrentWeights {
  RecurrentWeights(const ir::Step& step, DType dtype)
      : kernel(gemm_kernel(dtype)),
        hidden(step.operands[1].shape[2].constant()),
        gates(std::get<ir::Recurrent>(step.anchor).cells.at(0).gates()),
        matrices(step.operands[1].shape[0].constant() * gates),
        packing(kernel, hidden, hidden) {}

  int64_t bytes() const { return matrices * packing.bytes(); }

  void pack(const Workspace& workspace, const Operand& source, std::byte* to) const {
    const int64_t row = hidden * kernel.element_size;
    workspace.for_each(matrices, static_cast<double>(bytes()) / 4, [&](int64_t matrix, std::byte*) {
      packing.pack({source.data(workspace) + matrix * hidden * row, kernel.element_size, row},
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

  /// Takes one step on the rows whose projected input is not null. These are the equations of
  /// `Cell::gru` and `Cell::lstm`, in stages, so that each activation runs on a whole vector.
  void step(std::span<const T* const> inputs) const {
    const auto for_each_row = [&](void (Sweep::*stage)(int64_t, const T*) const) {
      for (int64_t r = 0; r < rows_; ++r) {
        if (inputs[r] != nullptr) (this->*stage)(r, inputs[r]);
      }
    };
    multiply_gates(0, cell_.kind == Cell::Gru ? 2 : weights_.gates, kHidden);
    if (cell_.kind == Cell::Rnn) return for_each_row(&Sweep::rnn);
    if (cell_.kind == Cell::Lstm) return for_each_row(&Sweep::lstm);
    for_each_row(&Sweep::gru_reset);
    if (cell_.kind == Cell::Gru) multiply_gates(2, 1, kWork);
    for_each_row(&Sweep::gru_update);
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

  void activate(const ir::Activation& activation, const T* from, T* to) const {
    const LoopArguments arguments{1, size_, tile_of(to, 0), {tile_of(from, 0)}};
    if (activation.kind == ir::Activation::Tanh) return tanh_(arguments);
    if (activation.kind == ir::Activation::Sigmoid) return sigmoid_(arguments);
    std::transform(from, from + size_, to, activation);
  }

  /// Turns a gate's product into its value. `peephole`, if given, weighs the cell state.
  T* open(const ir::Activation& activation, int64_t row, const T* input, int64_t which,
          const T* peephole = nullptr) const {
    T* gate = vector(row, which);
    const T* state = vector(row, kState);
    for (int64_t i = 0; i < size_; ++i) gate[i] += input[which * size_ + i];
    if (peephole != nullptr) {
      for (int64_t i = 0; i < size_; ++i) gate[i] += peephole[i] * state[i];
    }
    if (cell_.clip > 0) {
      for (int64_t i = 0; i < size_; ++i) gate[i] = std::clamp<T>(gate[i], -cell_.clip, cell_.clip);
    }
    activate(activation, gate, gate);
    return gate;
  }

  void rnn(int64_t row, const T* input) const {
    std::copy_n(open(cell_.f, row, input, 0), size_, vector(row, kHidden));
  }

  void gru_reset(int64_t row, const T* input) const {
    const T* reset = open(cell_.f, row, input, 1);
    if (cell_.kind == Cell::Gru) {
      std::transform(reset, reset + size_, vector(row, kHidden), vector(row, kWork),
                     std::multiplies());
    } else {
      T* candidate = vector(row, 2);
      for (int64_t i = 0; i < size_; ++i) candidate[i] = reset[i] * (candidate[i] + extra_[i]);
    }
  }

  void gru_update(int64_t row, const T* input) const {
    const T* keep = open(cell_.f, row, input, 0);
    const T* candidate = open(cell_.g, row, input, 2);
    T* hidden = vector(row, kHidden);
    for (int64_t i = 0; i < size_; ++i)
      hidden[i] = (1 - keep[i]) * candidate[i] + keep[i] * hidden[i];
  }

  void lstm(int64_t row, const T* input) const {
    const bool coupled = cell_.couple_input_and_forget;
    const T* admit = open(cell_.f, row, input, 0, extra_);
    const T* forget = open(cell_.f, row, input, 2, extra_ + 2 * size_);
    const T* candidate = open(cell_.g, row, input, 3);
    T* state = vector(row, kState);
    for (int64_t i = 0; i < size_; ++i)
      state[i] = (coupled ? 1 - admit[i] : forget[i]) * state[i] + admit[i] * candidate[i];
    const T* output = open(cell_.f, row, input, 1, extra_ + size_);
    T* hidden = vector(row, kHidden);
    activate(cell_.h, state, hidden);
    for (int64_t i = 0; i < size_; ++i) hidden[i] *= output[i];
  }

  const Loop tanh_ = function_loop(ir::Fn::Tanh, dtype_of<T>());
  const Loop sigmoid_ = function_loop(ir::Fn::Sigmoid, dtype_of<T>());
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
  struct Setup {
    Setup(const ir::Step& step, Compilation& compilation)
        : step(step), dtype(compilation.dtype_of(step.operands[0])), weights(step, dtype) {
      packed = compilation.pack(
          step.operands[1], {1, weights.gates}, [&] { return weights.bytes(); },
          [&](const Workspace& workspace, std::byte* to) {
            weights.pack(workspace, {step.operands[1], dtype, {}}, to);
          });
    }

    const ir::Step& step;
    DType dtype;
    RecurrentWeights weights;
    Packed packed;
  };

  RecurrentLaunch(const Setup& plan, Symbols symbols, int threads)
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

  void run(const Workspace& workspace) const override {
    if (!plan_.packed) plan_.weights.pack(workspace, weights_, workspace.shared_scratch);
    const double cycles =
        static_cast<double>(steps_ * batch_) * static_cast<double>(plan_.weights.bytes()) / 16;
    workspace.for_each(
        directions_ * ceil_div(batch_, rows_), cycles, [&](int64_t task, std::byte* scratch) {
          const auto run = plan_.dtype == DType::Float32 ? &RecurrentLaunch::run_rows<float>
                                                         : &RecurrentLaunch::run_rows<double>;
          (this->*run)(workspace, scratch, task % directions_, task / directions_ * rows_);
        });
  }

 private:
  static constexpr int64_t kMostRows = 24;

  template <class T>
  void run_rows(const Workspace& workspace, std::byte* scratch, int64_t direction,
                int64_t first) const {
    const RecurrentWeights& weights = plan_.weights;
    const Cell& cell = std::get<ir::Recurrent>(plan_.step.anchor).cells[direction];
    const int64_t size = weights.hidden;
    const int64_t rows = std::min(rows_, batch_ - first);
    const auto at = [&](const Operand& operand, int64_t outer, int64_t row) {
      return reinterpret_cast<T*>(operand.data(workspace)) +
             ((outer * directions_ + direction) * batch_ + first + row) * operand.shape[3];
    };
    const std::byte* packed = plan_.packed ? plan_.packed.get() : workspace.shared_scratch;
    const Sweep<T> sweep(
        cell, weights, packed + direction * weights.gates * weights.packing.bytes(),
        reinterpret_cast<const T*>(extra_.data(workspace)) + direction * 3 * size, rows, scratch);
    for (int64_t r = 0; r < rows; ++r) {
      std::fill_n(sweep.vector(r, Sweep<T>::kWork), size, T{0});
      std::copy_n(at(state_, 0, r), size, sweep.vector(r, Sweep<T>::kHidden));
      std::copy_n(at(state_, 1, r), size, sweep.vector(r, Sweep<T>::kState));
    }
    const auto* lengths = reinterpret_cast<const int32_t*>(lengths_.data(workspace)) + first;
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

  const Setup& plan_;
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
