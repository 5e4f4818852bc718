#pragma once

#include "engine/compile/graph_compiler.h"
#include "engine/compile/input_binder.h"

namespace subito::engine {

/// What a small value holds in a dry run. Only what comes from a large tensor is made up, and the
/// arithmetic on that and on sizes is done, so the sizes that follow agree with each other.
std::optional<Tensor> example_of(ir::Value value, const InputBinder& binder, Frame& frame,
                                 GraphCompiler& compiler);

}  // namespace subito::engine
