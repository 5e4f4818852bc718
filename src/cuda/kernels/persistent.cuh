// A block that stays on its multiprocessor, and whose loads run ahead from one tile into the next.
// `Config::kConsumers` consumers take tiles in turn, so that one's epilogue hides under another's
// multiplications.
//
// The epilogue works straight from the accumulators. wgmma deals columns to a quad's lanes in
// pairs; B's rows are copied in an order that makes those pairs join up into each lane's own
// vectors.
#pragma once

#include "cuda/kernels/stages.cuh"

namespace subito::cuda {

template <class Epilogue>
int row_group_of(int column) {
  return column / (4 * lane_columns(Epilogue::kWidth));
}

/// Copies a tile's columns of B, from element `k` on, in that order.
template <class Epilogue>
void copy_interleaved(unsigned to, const GemmProblem& p, Barrier done, int k, int first_column) {
  copy_row_groups(to, p.b_map, done, k, row_group_of<Epilogue>(first_column));
}

/// A thread's share of a tile: a vector in each group of columns, for two rows of each block.
template <class Config, class Tile, int Blocks, int SpareRegisters, class Epilogue>
class AccumulatorWriter {
 public:
  /// Starts the first loads.
  AccumulatorWriter(const GemmProblem& p, const Tile& tile, const Epilogue& epilogue,
                    int first_block)
      : p_(p),
        tile_(tile),
        epilogue_(epilogue),
        first_row_(first_block * 64 + threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4) {
    fetch_column(0);
    fetch_burst<0>();
  }

  template <int First = 0, class Sum>
  void write(const Sum (&sums)[Blocks][Config::kColumns / 2]) {
    constexpr int kEnd = end_of_burst(First);
#pragma unroll
    for (int vector = First; vector < kEnd; ++vector) {
      const int group = vector / kRows;
      if (vector % kRows == 0 && vector + kRows < kVectors) fetch_column(group + 1);
      Sum values[kWidth];
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        const int own = group * kWidth + i;
        values[i] = sums[vector % kRows / 2][own / 2 * 4 + vector % 2 * 2 + own % 2];
      }
      if (const Place at = place(vector); at.count > 0) {
        epilogue_.finish(at.row, at.column, at.count, of_column_[group % 2], of_row_[vector],
                         values);
      }
    }
    if constexpr (kEnd < kVectors) {
      fetch_burst<kEnd>();
      write<kEnd>(sums);
    }
  }

 private:
  static constexpr int kWidth = Epilogue::kWidth;
  static constexpr int kRows = 2 * Blocks;
  static constexpr int kVectors = kRows * Config::kColumns / (4 * kWidth);
  static constexpr int kRowBytes = sizeof(typename Epilogue::OfRow);

  /// A wait for one load is in effect a wait for all in flight, so they come in bursts. Each has
  /// the registers of the burst before, and of the sums that have been written.
  static constexpr int end_of_burst(int first) {
    return least(kVectors, first + 1 + 4 * (SpareRegisters + first * kWidth) / kRowBytes);
  }

  static int column(int group) {
    constexpr int kRun = lane_columns(kWidth);
    return (group * kWidth / kRun * 4 + threadIdx.x % 4) * kRun + group * kWidth % kRun;
  }
  Place place(int vector) const {
    const int row = first_row_ + vector % kRows / 2 * 64 + vector % 2 * 8;
    return tile_.template place<kWidth>(p_, row, column(vector / kRows));
  }
  void fetch_column(int group) {
    const Place at = tile_.template column_place<kWidth>(p_, column(group));
    of_column_[group % 2] = at.count > 0 ? epilogue_.fetch_column(0, at.column, at.count)
                                         : typename Epilogue::OfColumn{};
  }
  template <int First>
  void fetch_burst() {
#pragma unroll
    for (int vector = First; vector < end_of_burst(First); ++vector) {
      const Place at = place(vector);
      of_row_[vector] = at.count > 0 ? epilogue_.fetch_row(at.row, at.column, at.count)
                                     : typename Epilogue::OfRow{};
    }
  }

  const GemmProblem& p_;
  const Tile& tile_;
  const Epilogue& epilogue_;
  const int first_row_;
  typename Epilogue::OfColumn of_column_[2];
  typename Epilogue::OfRow of_row_[kVectors];
};

template <class Config, class Tile, int Registers, class Epilogue, class Multiply>
void take_turns(const GemmProblem& p, const Epilogue& epilogue, Multiply multiply) {
  constexpr int kConsumers = Config::kConsumers;
  constexpr int kGroups = Config::kThreads / 128;
  constexpr int kBlocks = Config::kRows / 64 / kGroups;
  constexpr int kSpareRegisters = Registers - kBlocks * Config::kColumns / 2 - 60;
  static_assert(kSpareRegisters >= 0);
  const int consumer = warpgroup() / kGroups;
  const int first_block = warpgroup() % kGroups * kBlocks;
  await_inputs();
#pragma unroll 1
  for (int turn = consumer, number = blockIdx.x + consumer * gridDim.x; number < p.tiles;
       turn += kConsumers, number += kConsumers * gridDim.x) {
    const Tile tile(p, number);
    AccumulatorWriter<Config, Tile, kBlocks, kSpareRegisters, Epilogue> writer(p, tile, epilogue,
                                                                               first_block);
    Accumulator<typename Config::Element> sums[kBlocks][Config::kColumns / 2] = {};
    const auto await_turn = [&] {
      if (kConsumers == 1 || turn == 0) return;
      asm volatile("bar.sync %0, %1;" ::"r"(1 + consumer), "n"(2 * Config::kThreads) : "memory");
    };
    const auto end_turn = [&] {
      if (kConsumers == 1 || number + gridDim.x >= p.tiles) return;
      asm volatile("bar.arrive %0, %1;" ::"r"(1 + (consumer + 1) % kConsumers),
                   "n"(2 * Config::kThreads)
                   : "memory");
    };
    multiply(sums, static_cast<i64>(turn), first_block, await_turn, end_turn);
    writer.write(sums);
  }
}

/// One thread calls `feed()`. For each of its consumer's tiles, a warpgroup calls `multiply(sums,
/// tiles_before, first_block, await_turn, end_turn)`. A barrier's parity tells only two phases
/// apart, so it must not wait for a stage outside its turn.
template <class Config, class Tile, class Epilogue, class Feed, class Multiply>
void run_persistent(const GemmProblem& p, const Epilogue& epilogue, Feed feed, Multiply multiply) {
  // The feeding warpgroup hands most of its registers to those that multiply.
  constexpr int kGroups = Config::kConsumers * Config::kThreads / 128;
  constexpr int kAtLaunch = 512 / Config::kResident / (kGroups + 1) / 8 * 8;
  constexpr int kForFeeding = kAtLaunch > 128 ? 40 : 32;
  constexpr int kRegisters = (kAtLaunch * (kGroups + 1) - kForFeeding) / kGroups / 8 * 8;
  __syncthreads();
  if (warpgroup() == kGroups) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kForFeeding));
    if (threadIdx.x % 128 < 32 && elect_one()) {
      feed();
      prefetch_for_next(p);
    }
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
    take_turns<Config, Tile, kRegisters>(p, epilogue, multiply);
  }
}

}  // namespace subito::cuda
