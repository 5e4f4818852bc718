// The GEMM of gemm_hopper.cuh for problems of many tiles and constant B, run by consumers.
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
      if (needs_b) {
        copy_interleaved<Epilogue>(stages.b(p.b_stays ? k : at.stage), p, stages.filled(at.stage),
                                   k * stages.kElements, tile.first_column);
      }
    }
  }
}

template <class Config, class Epilogue>
void gemm_persistent(const GemmProblem& p, const Epilogue& epilogue) {
  extern __shared__ __align__(1024) char shared[];
  const Stages<Config> stages(p, shared);
  run_persistent<Config, GemmTile<Config>>(
      p, epilogue, [&] { feed_stream<Config, Epilogue>(p, stages); },
      [&](auto& sums, i64 tiles_before, int first_block, auto await_turn, auto end_turn) {
        const RingPosition at = RingPosition::after(tiles_before * p.k_tiles, p.stages);
        await_turn();
        multiply_stages(sums, p, stages, at, p.k_tiles, first_block, end_turn);
      });
}

}  // namespace subito::cuda
