// The implicit GEMM of gemm.cuh on Hopper. One warp drives TMA, which does the
// gathering, padding and swizzling, and one or two warpgroups multiply with wgmma. Splits of k are
// a cluster, and send each row of their sums to the block that finishes it.
//
// `Config` is as in stages.cuh.
#pragma once

#include "cuda/kernels/stages.cuh"

namespace subito::cuda {

template <class Config>
void feed_stages(const GemmProblem& p, const GemmTile<Config>& tile, const Stages<Config>& stages) {
  const int b_inner = batch_coordinate(p.b_batch_pitch[1], tile.inner_batch);
  const int b_outer = batch_coordinate(p.b_batch_pitch[0], tile.outer_batch);
  const auto b_element = [&](int k) { return (tile.first_k_tile + k) * Stages<Config>::kElements; };
  const auto copy_b = [&](int k, int stage) {
    stages.filled(stage).arrive_expecting(stages.kABytes + stages.kBBytes);
    copy_box(stages.b(stage), p.b_map, stages.filled(stage), b_element(k), tile.first_column,
             b_inner, b_outer);
  };
  const RowFeeder<Config> rows(p, tile);

  const int first_round = min(p.stages, tile.k_tiles);
  if (p.b_is_constant) {
#pragma unroll 1
    for (int k = 0; k < first_round; ++k) copy_b(k, k);
    const bool leads =
        p.runs_backward ? tile.first_row + Config::kRows >= p.m : tile.first_row == 0;
#pragma unroll 1
    for (int k = first_round; leads && k < tile.k_tiles; ++k) {
      prefetch_box(p.b_map, b_element(k), tile.first_column, b_inner, b_outer);
    }
  }
  await_inputs();
#pragma unroll 1
  for (int k = 0; k < first_round; ++k) {
    if (!p.b_is_constant) copy_b(k, k);
    rows.copy(k, stages, k);
  }
  RingPosition at;
#pragma unroll 1
  for (int k = first_round; k < tile.k_tiles; ++k, at.advance(p.stages)) {
    stages.used(at.stage).wait(at.parity);
    copy_b(k, at.stage);
    rows.copy(k, stages, at.stage);
  }
  prefetch_for_next(p);
}

/// A tile's sums on their way to the epilogue. Each split finishes a share of the rows, and has
/// room in shared memory for that share of every split's sums. They take the place of the stages.
template <class Config>
class TileSums {
 public:
  using Sum = Accumulator<typename Config::Element>;
  static constexpr int kBlocks = Config::kRows / (Config::kThreads / 2);

  /// Every thread makes one. The block must synchronise before any uses it.
  TileSums(const GemmProblem& p, char* shared)
      : first_row(blockIdx.z * p.rows_per_split.value),
        end_row(min(Config::kRows, first_row + p.rows_per_split.value)),
        p_(p),
        rows_(reinterpret_cast<Sum*>(shared + kBarrierBytes)),
        arrived_{shared_address(shared) + RingBarriers::kBytes} {
    if (gridDim.z == 1 || threadIdx.x != 32) return;
    arrived_.init(1);
    arrived_.arrive_expecting(gridDim.z * (end_row - first_row) * Config::kColumns * sizeof(Sum));
    publish_barriers();
  }

  void hand_over(const Sum (&sums)[kBlocks][Config::kColumns / 2]) const {
    if (gridDim.z == 1) {
      sync_first<Config::kThreads>();
      for_each_row(sums, [&](int row, const Sum* pairs) {
        Sum* const to = rows_ + row * kPitch + threadIdx.x % 4 * 2;
#pragma unroll
        for (int j = 0; j < Config::kColumns / 8; ++j) {
          *reinterpret_cast<Pack<Sum, 2>*>(to + j * 8) = {pairs[j * 4], pairs[j * 4 + 1]};
        }
      });
      return;
    }
    arrive_in_cluster();
    await_cluster();
    for_each_row(sums, [&](int row, const Sum* pairs) {
      const int place = first_row + peel(row, p_.rows_per_split);
      const unsigned to =
          in_block(shared_address(rows_ + place * kPitch + threadIdx.x % 4 * 2), row);
      const Barrier arrived{in_block(arrived_.address, row)};
#pragma unroll
      for (int j = 0; j < Config::kColumns / 8; ++j) {
        send(to + j * 8 * sizeof(Sum), arrived, pairs[j * 4], pairs[j * 4 + 1]);
      }
    });
  }

  void await() const { gridDim.z == 1 ? sync_first<Config::kThreads>() : arrived_.wait(0); }

  template <int N>
  void read(int row, int column, Sum (&values)[N]) const {
    const Sum* const first = rows_ + (row - first_row) * kPitch + column;
    sum_parts(values, gridDim.z,
              [&](int split) { return first + split * p_.rows_per_split.value * kPitch; });
  }

  const int first_row;
  const int end_row;

 private:
  static constexpr int kPitch = Config::kColumns + kTilePadding;

  /// A thread has two columns in each eight of a row, four sums apart.
  static void for_each_row(const Sum (&sums)[kBlocks][Config::kColumns / 2], auto visit) {
#pragma unroll
    for (int i = 0; i < 2 * kBlocks; ++i) {
      const int block = threadIdx.x / 128 * kBlocks + i / 2;
      visit(block * 64 + threadIdx.x / 32 % 4 * 16 + i % 2 * 8 + threadIdx.x % 32 / 4,
            &sums[i / 2][i % 2 * 2]);
    }
  }

  const GemmProblem& p_;
  Sum* const rows_;
  const Barrier arrived_;
};

template <class Config, class Epilogue>
void gemm_hopper(const GemmProblem& p, const Epilogue& epilogue) {
  using Sum = Accumulator<typename Config::Element>;
  constexpr int kThreads = Config::kThreads;
  constexpr int kBlocks = TileSums<Config>::kBlocks;
  extern __shared__ __align__(1024) char shared[];
  const Stages<Config> stages(p, shared);
  const TileSums<Config> results(p, shared);
  const GemmTile<Config> tile(p, blockIdx.x);
  __syncthreads();
  if (threadIdx.x >= kThreads) {
    // This warp's end counts as its arrival at the cluster's barrier.
    if (elect_one()) feed_stages(p, tile, stages);
    return;
  }

  using Writer = TileWriter<Config::kRows, Config::kColumns, kThreads, Epilogue>;
  Writer writer(epilogue, results.first_row * Writer::kPerRow, results.end_row * Writer::kPerRow);
  const auto locate = [&](int row, int column) {
    return tile.template place<Epilogue::kWidth>(p, row, column);
  };
  // A small tile has the registers to wait for the epilogue's operands while it multiplies.
  constexpr bool kEarlyLoads = kBlocks * Config::kColumns <= 64 && kThreads == 128;
  await_inputs();
  if (kEarlyLoads) writer.prefetch(locate);
  Sum sums[kBlocks][Config::kColumns / 2] = {};
  multiply_stages(sums, p, stages, RingPosition(), tile.k_tiles, warpgroup() * kBlocks, [] {});
  results.hand_over(sums);
  if (!kEarlyLoads) writer.prefetch(locate);
  results.await();
  writer.template write<Sum>(
      locate, [&](int row, int column, auto& values) { results.read(row, column, values); });
}

}  // namespace subito::cuda
