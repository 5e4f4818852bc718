// The operators of neural-network layers, by family.
#pragma once

#include <span>
#include <vector>

#include "onnx/node_importer.h"

namespace subito::onnx {

std::span<const Operator> convolution_operators();
std::span<const Operator> normalization_operators();
std::span<const Operator> pooling_operators();
std::span<const Operator> resize_operators();

/// All of the above.
std::vector<Operator> neural_operators();

}  // namespace subito::onnx
