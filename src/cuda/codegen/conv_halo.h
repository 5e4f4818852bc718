// How kernels/gemm_halo.cuh lays a convolution out in shared memory.
#pragma once

#include <optional>

#include "cuda/codegen/gemm.h"

namespace subito::cuda {

struct HaloTile {
  HaloLayout layout;
  int tile_height;  ///< In outputs.
  int tile_width;
  bool b_stays;
  int stages;
  int shared_bytes;
  /// What a tile loads, and the 32-byte steps of k that it multiplies.
  int64_t loaded_bytes;
  int64_t steps;
};

/// Nothing if the kernel cannot run this GEMM with such tiles, or would save few loads.
std::optional<HaloTile> plan_halo(const Gemm& gemm, int rows, int columns, int shared_per_block);

}  // namespace subito::cuda
