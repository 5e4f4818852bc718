#pragma once

#include "engine/host_ops/host_kernel.h"
#include "onnx/forest.h"

namespace subito::engine {

/// Gives each row's aggregate of the leaves for each target, in float64. On the CPU it is several
/// times faster than the lowering's gathers, since a row stops at its leaf.
HostKernel forest_kernel(onnx::Forest forest);

}  // namespace subito::engine
