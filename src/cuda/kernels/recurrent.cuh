// A recurrent layer whose weights stay in registers. A warp has one hidden unit, with its row of
// each gate, and a group of blocks has all the units for a few rows of the batch. The launch is
// cooperative, so a group's blocks run at once.
//
// Each step, the blocks swap their hidden states through memory. A value travels in one word with
// the number of its step, so a reader needs no barrier and no fence: it reads until that fits.
//
// `Config` has kHidden, kGates, kUnits (of a block), kRows (1, 2, 4 or 8) and
// `with_cell(direction, work)`.
#pragma once

#include "cuda/kernels/serial.cuh"

namespace subito::cuda {

/// Adds up each of `N` values over the warp. Lanes `32 / N * i` and on get the sum of value `i`.
template <int N, int Mask = 16>
float sum_over_warp(const float (&values)[N]) {
  if constexpr (Mask == 0) {
    return values[0];
  } else if constexpr (N == 1) {
    return sum_over_warp<1, Mask / 2>({values[0] + exchange(values[0], Mask)});
  } else {
    const bool upper = (threadIdx.x & Mask) != 0;
    float kept[N / 2];
#pragma unroll
    for (int i = 0; i < N / 2; ++i) {
      kept[i] = (upper ? values[i + N / 2] : values[i]) +
                exchange(upper ? values[i] : values[i + N / 2], Mask);
    }
    return sum_over_warp<N / 2, Mask / 2>(kept);
  }
}

/// How a group's blocks pass hidden states to each other.
template <int Rows, int Hidden, int Units>
class Mailbox {
 public:
  static constexpr int kBlocks = (Hidden + Units - 1) / Units;

  /// `slot` is the one that this thread sends, or negative. The memory may hold anything.
  Mailbox(const RecurrentProblem& p, int group, int slot)
      : words_(p.mailboxes + group * 2 * kSlots), slot_(slot) {
    if (slot >= 0) words_[slot] = words_[kSlots + slot] = 0;
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0) await_group(p.arrivals + 2 * group);
    __syncthreads();
  }

  /// Sends this thread's value and gathers everyone's. Two sets of slots are enough: a block can
  /// send step n + 2 only when all have sent n + 1, and so have read n.
  template <int Pitch>
  void swap(float value, float (&all)[Rows][Pitch]) {
    volatile u64* const words = words_ + ++step_ % 2 * kSlots;
    if (slot_ >= 0) words[slot_] = static_cast<u64>(step_) << 32 | __float_as_uint(value);
    __syncthreads();
#pragma unroll 1
    for (int first = threadIdx.x; first < kSlots; first += kAtOnce * kThreads) {
      u64 seen[kAtOnce];
      bool stale;
      do {
        stale = false;
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i) seen[i] = words[least(first + i * kThreads, kSlots - 1)];
#pragma unroll
        for (const u64 word : seen) stale |= word >> 32 != step_;
      } while (stale);
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const int at = first + i * kThreads;
        if (at < kSlots) all[at / Hidden][at % Hidden] = __uint_as_float(seen[i]);
      }
    }
    __syncthreads();
  }

 private:
  static constexpr int kSlots = Rows * Hidden;
  static constexpr int kThreads = 32 * Units;
  static constexpr int kAtOnce = least((kSlots + kThreads - 1) / kThreads, 8);

  /// A barrier that leaves its two counters at zero.
  static void await_group(unsigned* counters) {
    atomicAdd(counters, 1);
    while (*static_cast<volatile unsigned*>(counters) < kBlocks) {
    }
    __threadfence();
    if (atomicInc(counters + 1, kBlocks - 1) == kBlocks - 1) counters[0] = 0;
  }

  volatile u64* const words_;
  const int slot_;
  unsigned step_ = 0;
};

template <class Config>
class RecurrentWarp {
 public:
  static constexpr int kHidden = Config::kHidden;
  static constexpr int kGates = Config::kGates;
  static constexpr int kRows = Config::kRows;
  static constexpr int kVectors = (kHidden + 127) / 128;  ///< Of four, for each lane.
  using Box = Mailbox<kRows, kHidden, Config::kUnits>;
  using States = float[kRows][kVectors * 128];

  RecurrentWarp(const RecurrentProblem& p, States& states)
      : p_(p),
        states_(states),
        mailbox_(p, blockIdx.x / Box::kBlocks, speaks_ ? row_ * kHidden + unit_ : -1) {}

  /// Takes `kRows` rows of the batch through all their steps.
  void run(const ir::Cell cell, int direction, i64 first_row) {
    load_weights(direction);
    const bool exists = first_row + row_ < p_.batch;
    const i64 row = least(first_row + row_, p_.batch - 1);
    const i64 lanes = p_.directions * p_.batch;
    const i64 lane = direction * p_.batch + row;
    const int length = exists ? max(0LL, least<i64>(p_.lengths[row], p_.steps)) : 0;
    int longest = length;
    for (int mask = 16; mask > 0; mask /= 2) longest = max(longest, exchange(longest, mask));
    const auto write = [&](i64 step, float value) {
      if (speaks_ && exists) p_.result[(step * lanes + lane) * kHidden + unit_] = value;
    };
    const float* const extras = p_.extra + direction * 3 * kHidden + unit_;
    const float extra[3] = {extras[0], extras[kHidden], extras[2 * kHidden]};
    float hidden = p_.initial[lane * kHidden + unit_];
    float state = p_.initial[(lanes + lane) * kHidden + unit_];

#pragma unroll 1
    for (int done = 0; done < longest; ++done) {
      const bool active = done < length;
      const int step = cell.reverse ? length - 1 - done : done;
      float projected[4] = {};
#pragma unroll
      for (int g = 0; g < kGates; ++g) {
        if (active) projected[g] = p_.gates[((step * lanes + lane) * kGates + g) * kHidden + unit_];
      }
      mailbox_.swap(hidden, states_);
      float products[4];
      multiply(products);
      if (!active) continue;
      hidden = advance(cell, projected, products, extra, hidden, state);
      write(step, hidden);
    }
    for (i64 step = length; step < p_.steps; ++step) write(step, 0);
    write(p_.steps, hidden);
    write(p_.steps + 1, state);
  }

 private:
  void load_weights(int direction) {
#pragma unroll
    for (int g = 0; g < kGates; ++g) {
      const float* row = p_.weights + ((direction * kGates + g) * kHidden + unit_) * kHidden;
#pragma unroll
      for (int i = 0; i < 4 * kVectors; ++i) {
        const int k = i / 4 * 128 + threadIdx.x % 32 * 4 + i % 4;
        weights_[g][i] = k < kHidden ? row[k] : 0;
      }
    }
  }

  /// Each gate's weights times the hidden state of this lane's row.
  void multiply(float (&products)[4]) const {
    float sums[4 * kRows] = {};
#pragma unroll
    for (int v = 0; v < kVectors; ++v) {
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        const Pack<float, 4> state = load<4>(&states_[r][v * 128 + threadIdx.x % 32 * 4]);
#pragma unroll
        for (int i = 0; i < 4 * kGates; ++i) {
          sums[4 * r + i % kGates] += weights_[i % kGates][4 * v + i / kGates] * state[i / kGates];
        }
      }
    }
    const float sum = sum_over_warp(sums);
#pragma unroll
    for (int g = 0; g < 4; ++g) products[g] = __shfl_sync(~0U, sum, (4 * row_ + g) * (8 / kRows));
  }

  const RecurrentProblem& p_;
  States& states_;
  const int wanted_unit_ = blockIdx.x % Box::kBlocks * Config::kUnits + threadIdx.x / 32;
  const int unit_ = least(wanted_unit_, kHidden - 1);
  const int row_ = threadIdx.x % 32 / (32 / kRows);
  /// The lanes of a row all compute its cell, and one passes the result on.
  const bool speaks_ = wanted_unit_ < kHidden && threadIdx.x % (32 / kRows) == 0;
  Box mailbox_;
  float weights_[kGates][4 * kVectors];
};

template <class Config>
void recurrent(const RecurrentProblem& p) {
  using Warp = RecurrentWarp<Config>;
  __shared__ __align__(16) typename Warp::States states;
  for (int i = threadIdx.x; i < sizeof states / 4; i += blockDim.x) (&states[0][0])[i] = 0;
  await_inputs();
  Warp warp(p, states);
  const i64 groups = (p.batch + Config::kRows - 1) / Config::kRows;
#pragma unroll 1
  for (i64 task = blockIdx.x / Warp::Box::kBlocks; task < groups * p.directions;
       task += gridDim.x / Warp::Box::kBlocks) {
    const int direction = task >= groups;
    Config::with_cell(direction, [&](const ir::Cell cell) {
      warp.run(cell, direction, (task - direction * groups) * Config::kRows);
    });
  }
}

}  // namespace subito::cuda
