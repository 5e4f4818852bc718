// The operators of neural-network layers, by family.
#pragma once

#include <span>
#include <vector>

#include "onnx/node_importer.h"

namespace subito::onnx {

/// ONNX Runtime's own operators, which its optimiser and quantiser write into models.
inline constexpr std::string_view kMicrosoftDomain = "com.microsoft";

std::span<const Operator> attention_operators();
std::span<const Operator> contrib_attention_operators();
std::span<const Operator> contrib_layer_operators();
std::span<const Operator> contrib_qlinear_operators();
std::span<const Operator> contrib_quantized_operators();
std::span<const Operator> convolution_operators();
std::span<const Operator> detection_operators();
std::span<const Operator> grid_operators();
std::span<const Operator> linear_attention_operators();
std::span<const Operator> loss_operators();
std::span<const Operator> normalization_operators();
std::span<const Operator> pooling_operators();
std::span<const Operator> recurrent_operators();
std::span<const Operator> resize_operators();
std::span<const Operator> signal_operators();

/// All of the above.
std::vector<Operator> neural_operators();

}  // namespace subito::onnx
