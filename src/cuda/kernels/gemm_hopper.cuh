// The implicit GEMM of gemm.cuh on Hopper. One warp drives TMA, which does the
// gathering, padding and swizzling, and one or two warpgroups multiply with wgmma. Splits of k are
// a cluster, and add up their tiles through each other's shared memory.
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
#pragma unroll 1
    for (int k = first_round; tile.first_row == 0 && k < tile.k_tiles; ++k) {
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
}

/// Replaces some rows of this block's tile with their sum over the cluster, in the order of ranks.
template <class Config, class Sum>
void add_splits(Sum* tile, int first_row, int end_row) {
  using Four = Pack<Sum, 4>;
  constexpr int kPerRow = Config::kColumns / 4;
#pragma unroll 1
  for (int i = first_row * kPerRow + threadIdx.x; i < end_row * kPerRow; i += Config::kThreads) {
    Four* const at =
        reinterpret_cast<Four*>(tile + i / kPerRow * (Config::kColumns + kTilePadding)) +
        i % kPerRow;
    Four parts[kMostSplitK] = {};
#pragma unroll
    for (int rank = 0; rank < kMostSplitK; ++rank) {
      if (rank < gridDim.z) parts[rank] = *in_block(at, rank);
    }
    Four sum = {};
#pragma unroll
    for (int term = 0; term < 4 * kMostSplitK; ++term) {
      sum.words[term % 4] = apply<Fn::Add>(sum[term % 4], parts[term / 4][term % 4]);
    }
    *at = sum;
  }
}

template <class Config, class Epilogue>
void gemm_hopper(const GemmProblem& p, const Epilogue& epilogue) {
  using Sum = Accumulator<typename Config::Element>;
  constexpr int kThreads = Config::kThreads;
  constexpr int kBlocks = Config::kRows / (kThreads / 2);
  constexpr int kPitch = Config::kColumns + kTilePadding;
  extern __shared__ __align__(1024) char shared[];
  Sum* const results = reinterpret_cast<Sum*>(shared + kBarrierBytes);
  const Stages<Config> stages(p, shared);
  const int split_k = gridDim.z;
  const GemmTile<Config> tile(p, blockIdx.x);
  __syncthreads();
  if (threadIdx.x >= kThreads) {
    if (elect_one()) feed_stages(p, tile, stages);
    return;
  }

  using Writer = TileWriter<Config::kRows, Config::kColumns, kThreads, Epilogue>;
  const int share = (Config::kRows + split_k - 1) / split_k;
  const int first_row = blockIdx.z * share;
  const int end_row = min(Config::kRows, first_row + share);
  Writer writer(epilogue, first_row * Writer::kPerRow, end_row * Writer::kPerRow);
  const auto locate = [&](int row, int column) {
    return tile.template place<Epilogue::kWidth>(p, row, column);
  };
  // A small tile has the registers to wait for the epilogue's operands while it multiplies.
  constexpr bool kEarlyLoads = kBlocks * Config::kColumns <= 64 && kThreads == 128;
  await_inputs();
  if (kEarlyLoads) writer.prefetch(locate);
  Sum sums[kBlocks][Config::kColumns / 2] = {};
  multiply_stages(sums, p, stages, RingPosition(), tile.k_tiles, warpgroup() * kBlocks, [] {});

  sync_first<kThreads>();
#pragma unroll
  for (int block = 0; block < kBlocks; ++block) {
    const int row = (threadIdx.x / 128 * kBlocks + block) * 64 + threadIdx.x / 32 % 4 * 16 +
                    threadIdx.x % 32 / 4;
    Sum* const at = results + row * kPitch + threadIdx.x % 4 * 2;
#pragma unroll
    for (int j = 0; j < Config::kColumns / 8; ++j) {
      const Sum* sum = &sums[block][j * 4];
      *reinterpret_cast<Pack<Sum, 2>*>(at + j * 8) = {sum[0], sum[1]};
      *reinterpret_cast<Pack<Sum, 2>*>(at + j * 8 + 8 * kPitch) = {sum[2], sum[3]};
    }
  }
  if (split_k > 1) arrive_in_cluster();
  if (!kEarlyLoads) writer.prefetch(locate);
  if (split_k > 1) {
    await_cluster();
    add_splits<Config>(results, first_row, end_row);
    asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
  }
  sync_first<kThreads>();
  writer.template write<Sum>(locate, [&](int row, int column, auto& values) {
    sum_parts(values, 1, [&](int) { return results + row * kPitch + column; });
  });
  // A block's shared memory must outlive the others' reads of it.
  if (split_k > 1) await_cluster();
}

}  // namespace subito::cuda
