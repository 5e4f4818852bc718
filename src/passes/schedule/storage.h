#pragma once

#include <vector>

#include "ir/graph.h"
#include "passes/schedule/scheduler.h"

namespace subito::passes {

/// Whether a region can compute an element of the value wherever it needs one.
bool can_inline(ir::Value value);
bool has_epilogue(ir::Value value);
/// Reduce, Softmax or Norm.
bool is_reduction(ir::Value value);

/// By id, which of the values that could be inlined get a buffer instead. Storing one often costs
/// nothing in the end: `fuse` merges its readers into its step and drops the store.
std::vector<bool> choose_stored(const ir::Graph& graph, Fusion fusion);

}  // namespace subito::passes
