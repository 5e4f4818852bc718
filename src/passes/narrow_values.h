#pragma once

#include <vector>

#include "ir/graph.h"

namespace subito::passes {

/// By id, the float32 values to keep in `narrow`: the results of the products and attention that
/// may be rounded, and what lies between two of them and is known neither to overflow nor to need
/// its digits.
std::vector<bool> choose_narrow(const ir::Graph& graph, DType narrow, bool narrow_tables);

}  // namespace subito::passes
