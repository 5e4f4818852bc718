#pragma once

#include <array>
#include <vector>

#include "base/dtype.h"
#include "cuda/codegen/planner.h"

namespace subito::cuda {

/// What multiplies: ordinary arithmetic, `mma.sync`, or Hopper's `wgmma` and TMA.
enum class MathUnit { Plain, Mma, Wgmma };

/// A MatMul, Conv or ConvTranspose as the implicit GEMM of `GemmProblem`, with symbolic sizes.
struct Gemm {
  struct Operand {
    int buffer = 0;
    ir::Dim offset;
    ir::Dim depth;
    ir::Dim pitch;
    std::array<ir::Dim, 2> batch_pitch;
  };
  struct Axis {
    ir::Dim positions;
    int64_t taps = 1;
    int64_t stride = 1;
    int64_t dilation = 1;
    ir::Dim first;
    ir::Dim size;
    ir::Dim pitch;
    int64_t phases = 1;
    ir::Dim first_output;
    ir::Dim outputs;

    /// How far the last window's first tap is from the input's last position.
    ir::Dim last() const { return first + (positions - 1) * stride - (size - 1); }
  };

  DType dtype = DType::Float32;  ///< Of A.
  MathUnit unit = MathUnit::Plain;
  Operand a;
  Operand b;
  ir::Dim m;
  ir::Dim n;
  std::array<ir::Dim, 2> batch{1, 1};
  ir::Dim rows_per_batch;
  ir::Dim columns_per_batch;
  int width = 1;             ///< The epilogue's.
  bool can_persist = false;  ///< Whether the consumers of kernels/persistent.cuh can run it.

  // The rest is for convolutions. One that is a plain GEMM has no axes.
  std::vector<Axis> axes;
  ir::Dim images;
  bool transposed = false;
  int64_t taps = 1;
  int64_t chunk_bytes = kStageBytes;  ///< Each tap's channels are padded to whole chunks.
  int64_t chunks_per_tap = 1;
  int64_t channels = 0;  ///< The outputs of one group.
  int64_t columns_per_phase = 0;

  DType sum_dtype() const { return register_type(ir::product_dtype(dtype)); }
};

/// A persistent block keeps its B only if a row of tiles is at most this long.
inline constexpr int kMostTilesAcrossB = 4;

/// Has the planner copy what is not laid out as the kernels need, and changes the step's operands
/// to match. `width` is the epilogue's.
Gemm describe_gemm(Planner& planner, ir::Step& step, int width);

}  // namespace subito::cuda
