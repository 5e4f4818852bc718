// The pipeline of Hopper's GEMMs: a ring of stages that TMA fills and wgmma reads.
//
// `Config` adds to what `GemmTile` needs: Element; kThreads, those that multiply one tile;
// kChunkBytes, how much of one tap a copy takes; kPaired, whether two blocks share their loads of
// B; and `wgmma`.
#pragma once

#include "cuda/kernels/hopper.cuh"

namespace subito::cuda {

inline void prefetch_maps(const GemmProblem& p) {
  if (threadIdx.x != blockDim.x - 1) return;
  prefetch_map(p.a_map);
  prefetch_map(p.b_map);
}

/// Called once a block has asked for all its own operands.
inline void prefetch_for_next(const GemmProblem& p) {
  constexpr int kPiece = 16 << 10;
  const int first = (blockIdx.z * gridDim.x + blockIdx.x) * p.prefetched_share;
  const int end = min(first + p.prefetched_share, p.prefetched_bytes);
#pragma unroll 1
  for (int at = first; at < end; at += kPiece)
    prefetch_bytes(p.prefetched + at, min(kPiece, end - at));
}

/// Where the stages are.
template <class Config>
class Stages : public RingBarriers {
 public:
  static constexpr int kElements = kStageBytes / sizeof(typename Config::Element);
  static constexpr int kABytes = Config::kRows * kStageBytes;
  static constexpr int kBBytes = Config::kColumns * kStageBytes;

  /// Every thread makes one. The block must synchronise before any uses it.
  Stages(const GemmProblem& p, char* shared)
      : RingBarriers{shared_address(shared)}, b_(a(p.stages)) {
    prefetch_maps(p);
    init(p.stages, Config::kThreads / 32 * (Config::kPaired ? 2 : 1));
  }

  unsigned a(int stage) const { return address + kBarrierBytes + stage * kABytes; }
  unsigned b(int slot) const { return b_ + slot * kBBytes; }

 private:
  unsigned b_;
};

/// Copies a tile's rows of A.
template <class Config>
class RowFeeder {
 public:
  RowFeeder(const GemmProblem& p, const GemmTile<Config>& tile) : p_(p), tile_(tile) {
    image_ = tile.window_origin(p, tile.first_row, origin_);
  }

  void copy(int k, const Stages<Config>& stages, int stage) const {
    constexpr int kElements = Stages<Config>::kElements;
    constexpr int kChunks = kStageBytes / Config::kChunkBytes;
    k += tile_.first_k_tile;
    if constexpr (Config::kSpatial == 0) {
      copy_box(stages.a(stage), p_.a_map, stages.filled(stage), k * kElements, tile_.first_row,
               batch_coordinate(p_.a_batch_pitch[1], tile_.inner_batch),
               batch_coordinate(p_.a_batch_pitch[0], tile_.outer_batch));
    } else {
#pragma unroll
      for (int chunk = 0; chunk < kChunks; ++chunk) {
        int tap = k * kChunks + chunk;
        int channel = peel(tap, p_.chunks_per_tap) * (kElements / kChunks) +
                      tile_.batch * static_cast<int>(p_.a_batch_pitch[1]);
        // The last stage may reach past the last tap. Channels that do not exist give it zeros.
        if (kChunks > 1 && tap >= p_.taps) channel = -kElements;
        int offset[3];
        tile_.tap_offset(p_, tap, offset);
        copy_windows<Config::kSpatial>(
            stages.a(stage) + chunk * Config::kRows * Config::kChunkBytes, p_.a_map,
            stages.filled(stage), channel, origin_, image_, offset);
      }
    }
  }

 private:
  const GemmProblem& p_;
  const GemmTile<Config>& tile_;
  int origin_[3];
  int image_;
};

/// A warpgroup adds `k_tiles` stages from `at` to its `Blocks` blocks of 64 rows. It calls
/// `all_issued` before it waits for the last.
template <class Config, class Sum, int Blocks, class AllIssued>
void multiply_stages(Sum (&sums)[Blocks][Config::kColumns / 2], const GemmProblem& p,
                     const Stages<Config>& stages, RingPosition at, int k_tiles, int first_block,
                     AllIssued all_issued) {
  constexpr int kChunk = Config::kChunkBytes;
  int previous = -1;
  pin(sums);
#pragma unroll 1
  for (int k = 0; k < k_tiles; ++k, at.advance(p.stages)) {
    const u64 a = describe_matrix<kChunk>(stages.a(at.stage) + first_block * 64 * kChunk);
    const u64 b =
        describe_matrix<kStageBytes>(stages.b(Config::kConsumers > 0 && p.b_stays ? k : at.stage));
    stages.filled(at.stage).wait(at.parity);
    begin_wgmma();
#pragma unroll
    for (int byte = 0; byte < kStageBytes; byte += 32) {
#pragma unroll
      for (int block = 0; block < Blocks; ++block) {
        const int a_offset = (byte / kChunk * Config::kRows + block * 64) * kChunk + byte % kChunk;
        Config::wgmma(sums[block], a + a_offset / 16, b + byte / 16);
      }
    }
    commit_wgmma();
    await_wgmma<1>();
    stages.template release<Config::kPaired>(previous);
    previous = at.stage;
  }
  all_issued();
  await_wgmma<0>();
  pin(sums);
  if (Config::kConsumers > 0) stages.template release<Config::kPaired>(previous);
}

}  // namespace subito::cuda
