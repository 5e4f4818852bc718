// Recurrent layers that are too small or too wide for recurrent.cuh. One block works through one
// sequence.
#pragma once

#include "cuda/kernels/common.cuh"
#include "ir/cell.h"

namespace subito::cuda {

template <class T>
const T* operand(const SerialProblem& p, int index) {
  return static_cast<const T*>(p.operands[index]);
}

/// products[r] = weights[r] . state, for `rows` rows. A warp has several rows in flight.
template <int Hidden, class T>
void multiply_rows(T* products, const T* weights, const T* state, int rows) {
  constexpr int kAtOnce = 4;
  for (int first = threadIdx.x / 32 * kAtOnce; first < rows; first += blockDim.x / 32 * kAtOnce) {
    T sums[kAtOnce] = {};
#pragma unroll 4
    for (int k = threadIdx.x % 32; k < Hidden; k += 32) {
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        sums[i] += weights[static_cast<i64>(min(first + i, rows - 1)) * Hidden + k] * state[k];
      }
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      for (int mask = 16; mask > 0; mask /= 2) sums[i] += exchange(sums[i], mask);
      if (threadIdx.x % 32 == 0 && first + i < rows) products[first + i] = sums[i];
    }
  }
  __syncthreads();
}

/// One unit's next hidden state, from each gate's two terms.
template <class T>
T advance(const ir::Cell& cell, const T (&projected)[4], const T (&products)[4],
          const T (&extra)[3], T hidden, T& state) {
  const auto gate = [&](int g) { return projected[g] + products[g]; };
  if (cell.kind == ir::Cell::Rnn) return cell.squash(cell.f, gate(0));
  if (cell.kind == ir::Cell::Gru) return cell.gru(gate(0), gate(2), hidden);
  if (cell.kind == ir::Cell::Lstm) {
    return cell.lstm<T>({gate(0), gate(1), gate(2), gate(3)}, extra, state);
  }
  const T reset = cell.squash(cell.f, gate(1));
  return cell.gru(gate(0), projected[2] + reset * (products[2] + extra[0]), hidden);
}

/// One direction of one row of the batch. The scratch has five rows of `Hidden` for each block.
template <class T, int Hidden>
void recur(const SerialProblem& p, const ir::Cell cell) {
  const i64 lane_count = gridDim.x;
  const i64 direction = blockIdx.x / p.count;
  const int rows = cell.gates() * Hidden;
  const T* const weights = operand<T>(p, 1) + direction * rows * Hidden;
  const T* const extra = operand<T>(p, 2) + direction * 3 * Hidden;
  const i64 length = max(0LL, least<i64>(operand<int>(p, 4)[blockIdx.x % p.count], p.length));
  const auto result = [&](i64 step) {
    return static_cast<T*>(p.result) + (step * lane_count + blockIdx.x) * Hidden;
  };
  T* const hidden = result(p.length);
  T* const state = result(p.length + 1);
  T* const products = static_cast<T*>(p.scratch) + static_cast<i64>(blockIdx.x) * 5 * Hidden;
  const auto each_unit = [](auto work) {
    for (int j = threadIdx.x; j < Hidden; j += blockDim.x) work(j);
    __syncthreads();
  };

  each_unit([&](int j) {
    hidden[j] = operand<T>(p, 3)[blockIdx.x * Hidden + j];
    state[j] = operand<T>(p, 3)[(lane_count + blockIdx.x) * Hidden + j];
    for (i64 step = length; step < p.length; ++step) result(step)[j] = 0;
  });
  for (i64 done = 0; done < length; ++done) {
    const i64 step = cell.reverse ? length - 1 - done : done;
    const T* const projected = operand<T>(p, 0) + (step * lane_count + blockIdx.x) * rows;
    const auto gate = [&](int g, int j) {
      return projected[g * Hidden + j] + products[g * Hidden + j];
    };
    multiply_rows<Hidden>(products, weights, hidden,
                          cell.kind == ir::Cell::Gru ? 2 * Hidden : rows);
    if (cell.kind == ir::Cell::Gru) {
      T* const reset_hidden = products + 4 * Hidden;
      each_unit([&](int j) { reset_hidden[j] = cell.squash(cell.f, gate(1, j)) * hidden[j]; });
      multiply_rows<Hidden>(products + 2 * Hidden, weights + 2LL * Hidden * Hidden, reset_hidden,
                            Hidden);
    }
    each_unit([&](int j) {
      T from_input[4] = {};
      T from_hidden[4] = {};
#pragma unroll
      for (int g = 0; g < cell.gates(); ++g) {
        from_input[g] = projected[g * Hidden + j];
        from_hidden[g] = products[g * Hidden + j];
      }
      hidden[j] =
          advance<T>(cell, from_input, from_hidden,
                     {extra[j], extra[Hidden + j], extra[2 * Hidden + j]}, hidden[j], state[j]);
      result(step)[j] = hidden[j];
    });
  }
}

}  // namespace subito::cuda
