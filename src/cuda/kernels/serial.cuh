// The core ops whose steps depend on each other. One block works through one row, group or
// sequence.
#pragma once

#include "cuda/kernels/common.cuh"
#include "ir/cell.h"

namespace subito::cuda {

template <class T>
const T* operand(const SerialProblem& p, int index) {
  return static_cast<const T*>(p.operands[index]);
}

/// `Sort`'s order, which is total: positions break ties.
template <class T, bool Descending>
struct SortOrder {
  const T* keys;

  bool operator()(i64 a, i64 b) const {
    const auto x = widen(keys[Descending ? b : a]);
    const auto y = widen(keys[Descending ? a : b]);
    if (x != x || y != y) return x != x && y != y ? a < b : y != y;
    return x == y ? a < b : x < y;
  }
};

/// Finds each position in turn, as the first of those after the last one found.
template <class Order>
void select_first(Order before, i64 length, i64 count, i64* result) {
  __shared__ i64 best_of_warp[32];
  const auto better = [&](i64 a, i64 b) { return b < 0 || (a >= 0 && before(a, b)) ? a : b; };
  const auto best_in_warp = [&](i64 best) {
    for (int mask = 16; mask > 0; mask /= 2) best = better(best, exchange(best, mask));
    return best;
  };
  for (i64 found = 0, last = -1; found < count; ++found) {
    i64 best = -1;
    for (i64 i = threadIdx.x; i < length; i += blockDim.x) {
      if (last < 0 || before(last, i)) best = better(best, i);
    }
    best = best_in_warp(best);
    if (threadIdx.x % 32 == 0) best_of_warp[threadIdx.x / 32] = best;
    __syncthreads();
    last = best_in_warp(threadIdx.x % 32 < blockDim.x / 32 ? best_of_warp[threadIdx.x % 32] : -1);
    if (threadIdx.x == 0) result[found] = last;
    __syncthreads();
  }
}

/// A bitonic network in the form whose comparisons all point one way, so the length may be any.
template <class Order>
void sort_positions(Order before, i64 length, i64* positions) {
  for (i64 i = threadIdx.x; i < length; i += blockDim.x) positions[i] = i;
  __syncthreads();
  for (i64 half = 1; half < length; half *= 2) {
    for (i64 gap = half; gap > 0; gap /= 2) {
      for (i64 pair = threadIdx.x;; pair += blockDim.x) {
        const i64 low = 2 * pair - (pair & (gap - 1));
        const i64 high = low ^ (gap == half ? 2 * gap - 1 : gap);
        if (low >= length) break;
        if (high >= length) continue;
        const i64 a = positions[low];
        const i64 b = positions[high];
        if (before(b, a)) positions[low] = b, positions[high] = a;
      }
      __syncthreads();
    }
  }
}

template <class T, bool Descending>
void sort(const SerialProblem& p) {
  constexpr int kFewPositions = 32;
  const SortOrder<T, Descending> before{operand<T>(p, 0) + blockIdx.x * p.length};
  i64* const result = static_cast<i64*>(p.result) + blockIdx.x * p.count;
  if (p.count <= kFewPositions) return select_first(before, p.length, p.count, result);
  i64* const positions = static_cast<i64*>(p.scratch) + blockIdx.x * p.length;
  sort_positions(before, p.length, positions);
  for (i64 i = threadIdx.x; i < p.count; i += blockDim.x) result[i] = positions[i];
}

template <class T, Fn F>
void scan(const SerialProblem& p) {
  using Sum = Register<T>;
  __shared__ Sum warp_totals[32];
  const T* const row = operand<T>(p, 0) + blockIdx.x * p.length;
  T* const result = static_cast<T*>(p.result) + blockIdx.x * p.length;
  const int lane = threadIdx.x % 32;
  Sum carried = identity<F, Sum>();
  for (i64 first = 0; first < p.length; first += blockDim.x) {
    const i64 i = first + threadIdx.x;
    Sum running = i < p.length ? widen(row[i]) : identity<F, Sum>();
    Sum total = running;
    for (int mask = 1; mask < 32; mask *= 2) {
      const Sum other = exchange(total, mask);
      if ((lane & mask) != 0) running = apply<F>(other, running);
      total = apply<F>(total, other);
    }
    if (lane == 0) warp_totals[threadIdx.x / 32] = total;
    __syncthreads();
    for (int warp = 0; warp < blockDim.x / 32; ++warp) {
      if (warp == threadIdx.x / 32 && i < p.length)
        result[i] = narrow<T>(apply<F>(carried, running));
      carried = apply<F>(carried, warp_totals[warp]);
    }
    __syncthreads();
  }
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

inline void suppress(const SerialProblem& p) {
  const float* const boxes = operand<float>(p, 0) + blockIdx.x * p.length * 4;
  const float threshold = *operand<float>(p, 2);
  i64 allowed = *operand<i64>(p, 3);
  bool* const kept = static_cast<bool*>(p.result) + blockIdx.x * p.length;
  for (i64 i = threadIdx.x; i < p.length; i += blockDim.x) {
    kept[i] = operand<bool>(p, 1)[blockIdx.x * p.length + i];
  }
  __syncthreads();
  i64 best = 0;
  for (; best < p.length && allowed > 0; ++best) {
    if (!kept[best]) continue;
    --allowed;
    for (i64 i = best + 1 + threadIdx.x; i < p.length; i += blockDim.x) {
      if (kept[i] && ir::boxes_overlap(boxes + best * 4, boxes + i * 4, threshold)) kept[i] = false;
    }
    __syncthreads();
  }
  for (i64 i = best + threadIdx.x; i < p.length; i += blockDim.x) kept[i] = false;
}

}  // namespace subito::cuda
