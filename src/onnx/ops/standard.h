// ONNX's operators, apart from the neural-network layers of neural.h.
#pragma once

#include <span>
#include <vector>

#include "onnx/node_importer.h"

namespace subito::onnx {

std::span<const Operator> activation_operators();
std::span<const Operator> cast_operators();
std::span<const Operator> einsum_operators();
std::span<const Operator> elementwise_operators();
std::span<const Operator> flex_attention_operators();
std::span<const Operator> generator_operators();
std::span<const Operator> indexing_operators();
std::span<const Operator> matrix_operators();
std::span<const Operator> ngram_operators();
std::span<const Operator> quantization_operators();
std::span<const Operator> random_operators();
std::span<const Operator> reduction_operators();
std::span<const Operator> selection_operators();
std::span<const Operator> shape_operators();
std::span<const Operator> slicing_operators();

/// All of the above.
std::vector<Operator> standard_operators();

}  // namespace subito::onnx
