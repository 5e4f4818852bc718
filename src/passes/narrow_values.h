#pragma once

#include <vector>

#include "ir/graph.h"

namespace subito::passes {

/// A float32 MatMul, Conv or Attention that need not be exact.
bool is_narrow_anchor(ir::Value value);

/// By id, the float32 values to keep in 16 bits: the results of those anchors, and what lies
/// between two of them and is known neither to overflow nor to need its digits.
std::vector<bool> choose_narrow(const ir::Graph& graph, bool narrow_tables);

}  // namespace subito::passes
