#pragma once

#include "ir/graph.h"

namespace subito::cuda {

/// A sort of floats that keeps only the largest becomes a reduction, which many blocks can share.
void reduce_top_one(ir::Graph& graph);

}  // namespace subito::cuda
