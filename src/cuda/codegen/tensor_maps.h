// Describes operands to TMA, for tiles of a given size. This calls the driver.
#pragma once

#include "cuda/codegen/gemm.h"

namespace subito::cuda {

TensorMap map_a(const Gemm& gemm, const Bindings& bindings, int tile_rows);
TensorMap map_b(const Gemm& gemm, const Bindings& bindings, int tile_columns);
TensorMap map_halo(const Gemm& gemm, const Bindings& bindings, const HaloLayout& halo);

/// B with its rows in the order that kernels/persistent.cuh wants, `box_bytes` of each at a time.
TensorMap map_interleaved_b(const Gemm& gemm, const Bindings& bindings, int tile_columns,
                            int64_t box_bytes);

/// Q, K or V, of this shape.
TensorMap map_head(const AttentionProblem::Operand& operand, DType dtype,
                   const std::vector<int64_t>& shape, int tile_rows);

/// Whether TMA can gather these windows at every size.
bool tma_can_gather(const std::vector<Gemm::Axis>& axes);

}  // namespace subito::cuda
