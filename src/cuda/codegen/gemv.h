#pragma once

#include "cuda/codegen/planner.h"

namespace subito::cuda {

/// Products of a few rows with weights, for kernels/gemv.cuh.
struct Gemv {
  /// How the weights are stored. Their rows are the product's columns.
  struct Format {
    DType element = DType::Float32;  ///< Of the rows, and of float weights.
    int bits = 0;                    ///< If not 0, the weights are quantised.
    int64_t block_size = 0;
    DType scale = DType::Float32;
    std::optional<DType> zero_point{};
    int64_t columns = 0;
    int64_t depth = 0;
    bool operator==(const Format&) const = default;
  };

  /// The format of a step's weights, if it is a product of a matrix with any.
  static std::optional<Format> format_of(const Planner& planner, const ir::Step& step);
  /// Up to how many rows this kernel is the better one. It may be 0.
  static int64_t most_rows(const Format& format, const GpuInfo& gpu, int matrices);
  /// Whether a region that makes the one row, with a fold along it, can be part of the kernel.
  static bool suits_prologue(const Planner& planner, const ir::Step& step, const Format& format,
                             int matrices);

  Format format;
  int matrices = 1;
  std::optional<ir::Step> prologue{};
};

/// The step's operands are the rows, then for each matrix its weights and any scales and zero
/// points. Its epilogue has an anchor for each matrix.
std::unique_ptr<const Kernel> make_gemv_kernel(const Planner& planner, const ir::Step& step,
                                               const Gemv& gemv);

/// The step's operands are those of one quantised matrix, and its result is [columns, depth].
std::unique_ptr<const Kernel> make_dequantize_kernel(const ir::Step& step,
                                                     const Gemv::Format& format);

}  // namespace subito::cuda
