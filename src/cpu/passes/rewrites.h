// Rewrites of a graph that suit the CPU's kernels. None adds a guard.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace subito::cpu {

/// A `QuantizedMatMul` whose scales are widened at load, and not by each run.
std::optional<ir::Value> with_float32_scales(ir::Value value);

/// A transposed convolution whose output channels would not fill a vector, as an ordinary one with
/// a channel for each phase of each of them.
std::optional<ir::Value> with_phases_as_channels(ir::Value value);

}  // namespace subito::cpu
