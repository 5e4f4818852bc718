// The implicit product of gemm.cuh on Hopper. One warp drives the copy engine, which does the
// gathering, padding and swizzling, and one or two warpgroups multiply with wgmma. Splits of k are
// a cluster, and add up their tiles through each other's shared memory.
//
// `Config` adds to what `GemmTile` needs: Element; kThreads, the warpgroups' threads; kChunkBytes,
// how much of one tap a copy takes; and `wgmma`, whose operand list has to be spelled out.
#pragma once

#include "cuda/device/hopper.cuh"

namespace subito::cuda {

/// The ring of stages, and the barriers that say when one has been filled and when it has been
/// used.
template <class Config>
struct Stages {
  static constexpr int kABytes = Config::kRows * kStageBytes;
  static constexpr int kBytes = kABytes + Config::kColumns * kStageBytes;
  unsigned tiles;
  unsigned barriers;

  unsigned a(int stage) const { return tiles + stage * kBytes; }
  unsigned b(int stage) const { return a(stage) + kABytes; }
  Barrier filled(int stage) const { return {barriers + stage * 8}; }
  Barrier used(int stage) const { return {barriers + (kMostStages + stage) * 8}; }
};

template <class Config>
void feed_stages(const GemmProblem& p, const GemmTile<Config>& tile, const Stages<Config>& stages) {
  constexpr int kPerStage = kStageBytes / sizeof(typename Config::Element);
  constexpr int kChunks = kStageBytes / Config::kChunkBytes;
  const auto along = [](i64 pitch, int index) { return pitch == 0 ? 0 : index; };
  const int b_inner = along(p.b_batch_pitch[1], tile.inner_batch);
  const int b_outer = along(p.b_batch_pitch[0], tile.outer_batch);
  int origin[3];
  const int image = tile.window_origin(p, tile.first_row, origin);

  const auto copy_b = [&](int k, int stage) {
    stages.filled(stage).arrive_expecting(Stages<Config>::kBytes);
    copy_box(stages.b(stage), p.b_map, stages.filled(stage), (tile.first_k_tile + k) * kPerStage,
             tile.first_column, b_inner, b_outer);
  };
  const auto copy_a = [&](int k, int stage) {
    if constexpr (Config::kSpatial == 0) {
      copy_box(stages.a(stage), p.a_map, stages.filled(stage), (tile.first_k_tile + k) * kPerStage,
               tile.first_row, along(p.a_batch_pitch[1], tile.inner_batch),
               along(p.a_batch_pitch[0], tile.outer_batch));
    } else {
#pragma unroll
      for (int chunk = 0; chunk < kChunks; ++chunk) {
        int tap = (tile.first_k_tile + k) * kChunks + chunk;
        int channel = peel(tap, p.chunks_per_tap) * (kPerStage / kChunks) +
                      tile.batch * static_cast<int>(p.a_batch_pitch[1]);
        // The last stage may reach past the last tap. Channels that do not exist give it zeros.
        if (kChunks > 1 && tap >= p.taps) channel = -kPerStage;
        int offset[3];
        tile.tap_offset(p, tap, offset);
        copy_windows<Config::kSpatial>(
            stages.a(stage) + chunk * Config::kRows * Config::kChunkBytes, p.a_map,
            stages.filled(stage), channel, origin, image, offset);
      }
    }
  };

  const int first_round = min(p.stages, tile.k_tiles);
  if (p.b_is_constant) {
#pragma unroll 1
    for (int k = 0; k < first_round; ++k) copy_b(k, k);
#pragma unroll 1
    for (int k = first_round; tile.first_row == 0 && k < tile.k_tiles; ++k) {
      prefetch_box(p.b_map, (tile.first_k_tile + k) * kPerStage, tile.first_column, b_inner,
                   b_outer);
    }
  }
  await_inputs();
#pragma unroll 1
  for (int k = 0; k < first_round; ++k) {
    if (!p.b_is_constant) copy_b(k, k);
    copy_a(k, k);
  }
#pragma unroll 1
  for (int k = first_round, stage = 0, parity = 0; k < tile.k_tiles; ++k) {
    stages.used(stage).wait(parity);
    copy_b(k, stage);
    copy_a(k, stage);
    if (++stage == p.stages) stage = 0, parity ^= 1;
  }
}

/// Each warpgroup has `Blocks` blocks of 64 rows.
template <class Config, int Blocks>
void multiply_stages(float (&sums)[Blocks][Config::kColumns / 2], int k_tiles, int stage_count,
                     const Stages<Config>& stages) {
  constexpr int kChunk = Config::kChunkBytes;
  const int first_row = __shfl_sync(~0U, threadIdx.x / 128, 0) * Blocks * 64;
  pin(sums);
#pragma unroll 1
  for (int k = 0, stage = 0, parity = 0, previous = 0; k < k_tiles; ++k) {
    const u64 a = describe_matrix<kChunk>(stages.a(stage) + first_row * kChunk);
    const u64 b = describe_matrix<kStageBytes>(stages.b(stage));
    stages.filled(stage).wait(parity);
    begin_products();
#pragma unroll
    for (int byte = 0; byte < kStageBytes; byte += 32) {
#pragma unroll
      for (int block = 0; block < Blocks; ++block) {
        const int a_offset = (byte / kChunk * Config::kRows + block * 64) * kChunk + byte % kChunk;
        Config::wgmma(sums[block], a + a_offset / 16, b + byte / 16);
      }
    }
    commit_products();
    await_products<1>();
    if (k > 0 && threadIdx.x % 32 == 0) stages.used(previous).arrive();
    previous = stage;
    if (++stage == stage_count) stage = 0, parity ^= 1;
  }
  await_products<0>();
  pin(sums);
}

/// Replaces some rows of this block's tile with their sum over the cluster, in the order of ranks.
template <class Config>
void add_splits(float* tile, int first_row, int end_row) {
  constexpr int kPerRow = Config::kColumns / 4;
#pragma unroll 1
  for (int i = first_row * kPerRow + threadIdx.x; i < end_row * kPerRow; i += Config::kThreads) {
    auto* const at =
        reinterpret_cast<float4*>(tile + i / kPerRow * (Config::kColumns + kTilePadding)) +
        i % kPerRow;
    float4 parts[kMostSplits] = {};
#pragma unroll
    for (int rank = 0; rank < kMostSplits; ++rank) {
      if (rank < gridDim.z) parts[rank] = *in_block(at, rank);
    }
    float4 sum = {};
#pragma unroll
    for (const float4& part : parts)
      sum = {sum.x + part.x, sum.y + part.y, sum.z + part.z, sum.w + part.w};
    *at = sum;
  }
}

template <class Config, class Epilogue>
void hopper_gemm(const GemmProblem& p, const Epilogue& epilogue) {
  constexpr int kThreads = Config::kThreads;
  constexpr int kBlocks = Config::kRows / (kThreads / 2);
  constexpr int kPitch = Config::kColumns + kTilePadding;
  // The swizzle repeats every 1024 bytes of the address. The barriers take the space before that.
  extern __shared__ __align__(1024) char shared[];
  float* const results = reinterpret_cast<float*>(shared + 1024);
  const Stages<Config> stages{shared_address(results), shared_address(shared)};
  const int splits = gridDim.z;

  if (threadIdx.x == kThreads) {
    prefetch_map(p.a_map);
    prefetch_map(p.b_map);
  }
  if (threadIdx.x < p.stages) {
    stages.filled(threadIdx.x).init(1);
    stages.used(threadIdx.x).init(kThreads / 32);
    publish_barriers();
  }
  const GemmTile<Config> tile(p);
  __syncthreads();
  if (threadIdx.x >= kThreads) {
    if (elect_one()) feed_stages(p, tile, stages);
    return;
  }

  using Writer = TileWriter<Config::kRows, Config::kColumns, kThreads, Epilogue>;
  const int share = (Config::kRows + splits - 1) / splits;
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
  float sums[kBlocks][Config::kColumns / 2] = {};
  multiply_stages(sums, tile.k_tiles, p.stages, stages);

  sync_first<kThreads>();
#pragma unroll
  for (int block = 0; block < kBlocks; ++block) {
    const int row = (threadIdx.x / 128 * kBlocks + block) * 64 + threadIdx.x / 32 % 4 * 16 +
                    threadIdx.x % 32 / 4;
    float* const at = results + row * kPitch + threadIdx.x % 4 * 2;
#pragma unroll
    for (int j = 0; j < Config::kColumns / 8; ++j) {
      const float* sum = &sums[block][j * 4];
      *reinterpret_cast<float2*>(at + j * 8) = {sum[0], sum[1]};
      *reinterpret_cast<float2*>(at + j * 8 + 8 * kPitch) = {sum[2], sum[3]};
    }
  }
  if (splits > 1) arrive_in_cluster();
  if (!kEarlyLoads) writer.prefetch(locate);
  if (splits > 1) {
    await_cluster();
    add_splits<Config>(results, first_row, end_row);
    asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
  }
  sync_first<kThreads>();
  writer.template write<float>(locate, [&](int row, int column, auto& values) {
    sum_parts(values, 1, [&](int) { return results + row * kPitch + column; });
  });
  // A block's shared memory must outlive the others' reads of it.
  if (splits > 1) await_cluster();
}

}  // namespace subito::cuda
