#pragma once

#include "ir/graph.h"

namespace subito::cuda {

/// A group of a few channels would leave most of a tensor-core tile empty. This merges such groups
/// into wider ones whose weights are block-diagonal, if the product uses tensor cores.
void merge_conv_groups(ir::Graph& graph,
                       const std::function<bool(DType, bool exact)>& uses_tensor_cores);

}  // namespace subito::cuda
