// The GEMM of gemm_hopper.cuh for problems of many tiles and constant B, run by consumers.
//
// With kPaired, a cluster of two blocks has tiles of the same columns, and each multicasts half of
// B.
#pragma once

#include "cuda/kernels/persistent.cuh"

namespace subito::cuda {

template <class Config, class Epilogue>
void feed_stream(const GemmProblem& p, const Stages<Config>& stages) {
  await_inputs();
  RingPosition at = RingPosition::all_used();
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
      if constexpr (Config::kPaired) {
        const int skipped = blockIdx.x % 2 * (Config::kColumns / 2);
        multicast_row_groups(stages.b(at.stage) + skipped * kStageBytes, p.b_map,
                             stages.filled(at.stage), k * stages.kElements,
                             row_group_of<Epilogue>(tile.first_column + skipped));
      } else if (needs_b) {
        copy_interleaved<Epilogue>(stages.b(p.b_stays ? k : at.stage), p, stages.filled(at.stage),
                                   k * stages.kElements, tile.first_column);
      }
    }
  }
  // A block's barriers must outlive the other's last arrivals.
#pragma unroll 1
  for (int stage = 0; Config::kPaired && stage < p.stages; ++stage, at.advance(p.stages)) {
    stages.used(at.stage).wait(at.parity);
  }
}

template <class Config, class Epilogue>
void gemm_persistent(const GemmProblem& p, const Epilogue& epilogue) {
  extern __shared__ __align__(1024) char shared[];
  const Stages<Config> stages(p, shared);
  if (Config::kPaired) {
    arrive_in_cluster();
    await_cluster();
  }
  run_persistent<Config, GemmTile<Config>>(
      p, epilogue, [&] { feed_stream<Config, Epilogue>(p, stages); },
      [&](auto& sums, i64 tiles_before, int first_block, auto await_turn, auto end_turn) {
        const RingPosition at = RingPosition::after(tiles_before * p.k_tiles, p.stages);
        await_turn();
        multiply_stages(sums, p, stages, at, p.k_tiles, first_block, end_turn);
      });
}

}  // namespace subito::cuda
