#pragma once

#include "onnx/node_importer.h"

namespace subito::onnx {

/// ONNX's Conv on the node's first three inputs.
Value biased_convolution(NodeImporter& node);

}  // namespace subito::onnx
