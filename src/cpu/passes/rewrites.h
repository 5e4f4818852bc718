// Rewrites of a graph that suit the CPU's kernels. None adds a guard.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace subito::cpu {

/// An int32 product of 8-bit quantised values less their zero points, as a product of the bytes
/// themselves and a correction. Every bit of the result stays the same.
std::optional<ir::Value> as_integer_gemm(ir::Value value);

/// An int32 convolution of such quantised values in float32, if its sums are so short that they are
/// exact.
std::optional<ir::Value> as_float_convolution(ir::Value value);

/// A `QuantizedMatMul` whose scales are widened at load, and not by each run.
std::optional<ir::Value> with_float32_scales(ir::Value value);

/// A transposed convolution whose output channels would not fill a vector, as an ordinary one with
/// a channel for each phase of each of them.
std::optional<ir::Value> with_phases_as_channels(ir::Value value);

}  // namespace subito::cpu
