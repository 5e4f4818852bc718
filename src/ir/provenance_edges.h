// Which ONNX node's work a rewrite gave to which other.
#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"

namespace subito::ir {

/// Appends what a rewrite did, before the graph is pruned. `replacements` has, for each value that
/// the graph had before, the one that now stands for it.
void trace_provenance(const Graph& graph, std::span<const Value> replacements,
                      std::vector<ProvenanceEdge>& provenance_edges);

}  // namespace subito::ir
