// What the nodes of a graph need from each other and from the graphs around it.
#pragma once

#include <vector>

#include "onnx/model.h"

namespace subito::onnx {

/// Fills in `Graph::captures`. Those of its own subgraphs must be current.
void find_captures(Graph& graph);

/// Puts each node after those whose outputs it reads, and keeps the file's order as far as it is
/// valid. Throws if there is a cycle.
void sort_nodes(std::vector<Node>& nodes);

}  // namespace subito::onnx
