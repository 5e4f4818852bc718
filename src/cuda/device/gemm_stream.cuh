// The product of gemm_hopper.cuh for problems of many tiles and constant B. A block stays on its
// multiprocessor and its loads run ahead from one tile into the next. `Config::kTeams` teams take
// tiles in turn, so that one's epilogue hides under another's multiplications.
//
// The epilogue works straight from the accumulators. wgmma deals columns to a quad's lanes in
// pairs; B's rows are copied in an order that makes those pairs join up into each lane's own
// vectors.
#pragma once

#include "cuda/device/stages.cuh"

namespace subito::cuda {

template <class Config, int Width>
void feed_stream(const GemmProblem& p, const Stages<Config>& stages) {
  await_inputs();
  RingPosition at{0, 1};  // A new barrier's phase before the first counts as complete.
#pragma unroll 1
  for (int number = blockIdx.x; number < p.tiles; number += gridDim.x) {
    const GemmTile<Config> tile(p, number);
    const RowFeeder<Config> rows(p, tile);
    const bool needs_b = !p.b_stays || number == blockIdx.x;
#pragma unroll 1
    for (int k = 0; k < p.k_tiles; ++k, at.advance(p.stages)) {
      stages.used(at.stage).wait(at.parity);
      stages.filled(at.stage).arrive_expecting(stages.kABytes + (needs_b ? stages.kBBytes : 0));
      rows.copy(k, stages, at.stage);
      if (needs_b) {
        copy_row_groups(stages.b(p.b_stays ? k : at.stage), p.b_map, stages.filled(at.stage),
                        k * stages.kElements, static_cast<int>(tile.first_column) / (4 * Width));
      }
    }
  }
}

/// A thread's share of a tile: a vector in each group of columns, for two rows of each block.
template <class Config, int Blocks, int SpareRegisters, class Epilogue>
class AccumulatorWriter {
 public:
  /// Starts the first loads.
  AccumulatorWriter(const GemmProblem& p, const GemmTile<Config>& tile, const Epilogue& epilogue,
                    int first_block)
      : p_(p),
        tile_(tile),
        epilogue_(epilogue),
        first_row_(first_block * 64 + threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4) {
    fetch_column(0);
#pragma unroll
    for (int vector = 0; vector < kAhead; ++vector) fetch_row(vector);
  }

  void write(const float (&sums)[Blocks][Config::kColumns / 2]) {
#pragma unroll
    for (int vector = 0; vector < kVectors; ++vector) {
      const int group = vector / kRows;
      if (vector % kRows == 0 && vector + kRows < kVectors) fetch_column(group + 1);
      float values[kWidth];
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        values[i] =
            sums[vector % kRows / 2][(group * kWidth / 2 + i / 2) * 4 + vector % 2 * 2 + i % 2];
      }
      if (const Place at = place(vector); at.count > 0) {
        epilogue_.finish(at.row, at.column, at.count, of_column_[group % 2],
                         of_row_[vector % kAhead], values);
      }
      if (vector + kAhead < kVectors) fetch_row(vector + kAhead);
    }
  }

 private:
  static constexpr int kWidth = Epilogue::kWidth;
  static constexpr int kRows = 2 * Blocks;
  static constexpr int kVectors = kRows * Config::kColumns / (4 * kWidth);
  static constexpr int kAhead =
      least<int>(kVectors, 1 + 4 * SpareRegisters / sizeof(typename Epilogue::OfRow));

  static int column(int group) { return (group * 4 + threadIdx.x % 4) * kWidth; }
  Place place(int vector) const {
    const int row = first_row_ + vector % kRows / 2 * 64 + vector % 2 * 8;
    return tile_.template place<kWidth>(p_, row, column(vector / kRows));
  }
  void fetch_column(int group) {
    const Place at = tile_.template column_place<kWidth>(p_, column(group));
    of_column_[group % 2] = at.count > 0 ? epilogue_.fetch_column(0, at.column, at.count)
                                         : typename Epilogue::OfColumn{};
  }
  void fetch_row(int vector) {
    const Place at = place(vector);
    of_row_[vector % kAhead] = at.count > 0 ? epilogue_.fetch_row(at.row, at.column, at.count)
                                            : typename Epilogue::OfRow{};
  }

  const GemmProblem& p_;
  const GemmTile<Config>& tile_;
  const Epilogue& epilogue_;
  const int first_row_;
  typename Epilogue::OfColumn of_column_[2];
  typename Epilogue::OfRow of_row_[kAhead];
};

template <class Config, int Registers, class Epilogue>
void multiply_stream(const GemmProblem& p, const Stages<Config>& stages, const Epilogue& epilogue) {
  constexpr int kTeams = Config::kTeams;
  constexpr int kGroups = Config::kThreads / 128;
  constexpr int kBlocks = Config::kRows / 64 / kGroups;
  constexpr int kSpareRegisters = Registers - kBlocks * Config::kColumns / 2 - 60;
  const int team = warpgroup() / kGroups;
  const int first_block = warpgroup() % kGroups * kBlocks;
  await_inputs();
#pragma unroll 1
  for (int turn = team, number = blockIdx.x + team * gridDim.x; number < p.tiles;
       turn += kTeams, number += kTeams * gridDim.x) {
    const GemmTile<Config> tile(p, number);
    AccumulatorWriter<Config, kBlocks, kSpareRegisters, Epilogue> writer(p, tile, epilogue,
                                                                         first_block);
    const unsigned before = static_cast<i64>(turn) * p.k_tiles % (2 * p.stages);
    const RingPosition at{static_cast<int>(before % p.stages), before >= p.stages};
    float sums[kBlocks][Config::kColumns / 2] = {};
    // A barrier's parity tells only two phases apart, so a team must not wait ahead of its turn.
    if (kTeams > 1 && turn > 0) {
      asm volatile("bar.sync %0, %1;" ::"r"(1 + team), "n"(2 * Config::kThreads) : "memory");
    }
    multiply_stages(sums, p, stages, at, p.k_tiles, first_block, [&] {
      if (kTeams == 1 || number + gridDim.x >= p.tiles) return;
      asm volatile("bar.arrive %0, %1;" ::"r"(1 + (team + 1) % kTeams), "n"(2 * Config::kThreads)
                   : "memory");
    });
    writer.write(sums);
  }
}

template <class Config, class Epilogue>
void gemm_stream(const GemmProblem& p, const Epilogue& epilogue) {
  // The feeding warpgroup hands most of its registers to the two or three that multiply.
  constexpr int kGroups = Config::kTeams * Config::kThreads / 128;
  constexpr int kRegisters = kGroups == 2 ? 232 : 160;
  extern __shared__ __align__(1024) char shared[];
  const Stages<Config> stages(p, shared);
  __syncthreads();
  if (warpgroup() == kGroups) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kGroups == 2 ? 40 : 32));
    if (threadIdx.x % 128 < 32 && elect_one()) feed_stream<Config, Epilogue::kWidth>(p, stages);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
    multiply_stream<Config, kRegisters>(p, stages, epilogue);
  }
}

}  // namespace subito::cuda
