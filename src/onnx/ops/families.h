// The one list of the operators that are lowered. Each family is a file with a table of its own.
#pragma once

#include <span>
#include <string_view>

#include "onnx/node_importer.h"

namespace subito::onnx {

/// ONNX Runtime's own operators, which its optimiser and quantiser write into models.
inline constexpr std::string_view kMicrosoftDomain = "com.microsoft";

std::span<const Operator> activation_operators();
std::span<const Operator> attention_operators();
std::span<const Operator> cast_operators();
std::span<const Operator> contrib_attention_operators();
std::span<const Operator> contrib_bnb4_operators();
std::span<const Operator> contrib_diffusion_operators();
std::span<const Operator> contrib_expert_operators();
std::span<const Operator> contrib_gate_operators();
std::span<const Operator> contrib_layer_operators();
std::span<const Operator> contrib_masked_attention_operators();
std::span<const Operator> contrib_qlinear_operators();
std::span<const Operator> contrib_quantized_operators();
std::span<const Operator> convolution_operators();
std::span<const Operator> detection_operators();
std::span<const Operator> einsum_operators();
std::span<const Operator> elementwise_operators();
std::span<const Operator> flex_attention_operators();
std::span<const Operator> generator_operators();
std::span<const Operator> grid_operators();
std::span<const Operator> indexing_operators();
std::span<const Operator> legacy_operators();
std::span<const Operator> linear_attention_operators();
std::span<const Operator> loss_operators();
std::span<const Operator> matrix_operators();
std::span<const Operator> ml_feature_operators();
std::span<const Operator> ml_linear_operators();
std::span<const Operator> ml_tree_operators();
std::span<const Operator> ngram_operators();
std::span<const Operator> normalization_operators();
std::span<const Operator> pooling_operators();
std::span<const Operator> quantization_operators();
std::span<const Operator> random_operators();
std::span<const Operator> recurrent_operators();
std::span<const Operator> reduction_operators();
std::span<const Operator> resize_operators();
std::span<const Operator> selection_operators();
std::span<const Operator> shape_operators();
std::span<const Operator> signal_operators();
std::span<const Operator> slicing_operators();

inline constexpr std::span<const Operator> (*kFamilies[])() = {
    activation_operators,
    attention_operators,
    cast_operators,
    contrib_attention_operators,
    contrib_bnb4_operators,
    contrib_diffusion_operators,
    contrib_expert_operators,
    contrib_gate_operators,
    contrib_layer_operators,
    contrib_masked_attention_operators,
    contrib_qlinear_operators,
    contrib_quantized_operators,
    convolution_operators,
    detection_operators,
    einsum_operators,
    elementwise_operators,
    flex_attention_operators,
    generator_operators,
    grid_operators,
    indexing_operators,
    legacy_operators,
    linear_attention_operators,
    loss_operators,
    matrix_operators,
    ml_feature_operators,
    ml_linear_operators,
    ml_tree_operators,
    ngram_operators,
    normalization_operators,
    pooling_operators,
    quantization_operators,
    random_operators,
    recurrent_operators,
    reduction_operators,
    resize_operators,
    selection_operators,
    shape_operators,
    signal_operators,
    slicing_operators,
};

}  // namespace subito::onnx
