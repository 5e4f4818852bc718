#pragma once

#include "onnx/node_importer.h"

namespace subito::onnx {

/// AveragePool with the node's attributes, on a float x of rank 3 or more.
Value average_pool(NodeImporter& node, Value x);

}  // namespace subito::onnx
