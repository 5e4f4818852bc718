// ONNX Runtime's fused activations, products and norms. Each is taken apart here, and the passes
// fuse what is worth fusing.
#include <algorithm>

#include "onnx/ops/families.h"
#include "onnx/ops/layers.h"
#include "onnx/ops/quantization.h"

namespace subito::onnx {
namespace {

template <Fn F>
Results biased(NodeImporter& node) {
  return pointwise(F, {add_vector(node, node.input(0), -1, 1)});
}

Results quick_gelu(NodeImporter& node) {
  const Value x = node.input(0);
  const float alpha = node.real("alpha", 1.702F);
  return x * sigmoid(alpha == 1 ? x : x * alpha);
}

// The node, read as the standard operator whose inputs and attributes it extends.
Value lower_as(NodeImporter& node, std::span<const Operator> family, std::string_view name) {
  return std::ranges::find(family, name, &Operator::name)->lower(node).values.front();
}

// `a` and `b` are the activation's attributes, in the order that its definition gives them.
Value activate(const NodeImporter& node, Value x, std::optional<float> a, std::optional<float> b) {
  const std::string name = node.text("activation", "");
  const auto exponential = [&](float alpha) { return select(x > 0, x, alpha * expm1(x)); };
  if (name.empty()) return x;
  if (name == "Relu") return relu(x);
  if (name == "Tanh") return tanh(x);
  if (name == "Sigmoid") return sigmoid(x);
  if (name == "Softsign") return x / (1 + abs(x));
  if (name == "Softplus") return relu(x) + log1p(exp(-abs(x)));
  if (name == "Clip") return clamp(x, a.value_or(-kInfinity), b.value_or(kInfinity));
  if (name == "LeakyRelu") return select(x < 0, x * a.value_or(0.01F), x);
  if (name == "ThresholdedRelu") return select(x > a.value_or(1), x, 0);
  if (name == "HardSigmoid") return clamp(x * a.value_or(0.2F) + b.value_or(0.5F), 0, 1);
  if (name == "HardSwish") return x * clamp(x * (1.0 / 6) + 0.5, 0, 1);
  if (name == "ScaledTanh") return a.value_or(1) * tanh(x * b.value_or(1));
  if (name == "Elu") return exponential(a.value_or(1));
  if (name == "Selu") return b.value_or(1.050701F) * exponential(a.value_or(1.6732632F));
  fail(ErrorCode::NotImplemented, "the activation {:?} is not supported", name);
}

Results fused_conv(NodeImporter& node) {
  Value y = lower_as(node, convolution_operators(), "Conv");
  if (node.has_input(3)) y = y + expect_shape(cast(node.input(3), y.dtype()), y.shape(), "Z");
  const auto parameters = node.attribute("activation_params", std::vector<float>{});
  const auto parameter = [&](size_t index) {
    return index < parameters.size() ? std::optional(parameters[index]) : std::nullopt;
  };
  return activate(node, y, parameter(0), parameter(1));
}

Results fused_gemm(NodeImporter& node) {
  const auto parameter = [&](std::string_view name) {
    return node.has_attribute(name) ? std::optional(node.attribute<float>(name)) : std::nullopt;
  };
  const std::optional<float> gamma = parameter("activation_gamma");
  return activate(node, lower_as(node, matrix_operators(), "Gemm"), parameter("activation_alpha"),
                  gamma ? gamma : parameter("activation_beta"));
}

Results fused_matmul(NodeImporter& node) {
  const auto operand = [&](size_t input, std::string_view batch_first, std::string_view swap) {
    Value x = node.input(input);
    if (node.flag(batch_first)) x = move_axis(x, 0, -2);
    return node.flag(swap) && x.rank() > 1 ? move_axis(x, -1, -2) : x;
  };
  const Value y = matmul(operand(0, "transBatchA", "transA"), operand(1, "transBatchB", "transB"));
  const float alpha = node.real("alpha", 1);
  return alpha == 1 ? y : y * alpha;
}

float epsilon(const NodeImporter& node) { return node.real("epsilon", 1e-12F); }

Value scaled_norm(NodeImporter& node, Value x, Value gamma, bool center) {
  return normalize(x, {x.rank() - 1}, epsilon(node), center) *
         expect_shape(cast(gamma, x.dtype()), {x.dim(-1)}, "gamma");
}

template <bool Center>
Results skip_layer_normalization(NodeImporter& node) {
  const Value input = expect_min_rank(expect_float(node.input(0), "the input"), 1, "the input");
  const Value skip = broadcast_to(cast(node.input(1), input.dtype()), input.shape());
  const Value x = add_vector(node, input, -1, Center ? 4 : 3) + skip;
  Value y = scaled_norm(node, x, node.input(2), Center);
  if (Center) y = add_vector(node, y, -1, 3, "beta");

  const std::vector last{x.rank() - 1};
  const Value wide = cast(x, DType::Float32);
  const Value center = mean(wide, last);
  const Value deviation = Center ? wide - center : wide;
  return {y, center, 1 / sqrt(mean(deviation * deviation, last) + epsilon(node)), x};
}

// `parameter` reads inputs 2 to 6: the three tables, gamma and beta.
template <class Read>
Results embed(NodeImporter& node, std::optional<Value> positions, Read parameter) {
  const Value words = expect_rank(node.input(0), 2, "input_ids");
  const auto rows = [&](size_t table, Value ids) {
    expect_rank(node.input(table), 2, "an embedding");
    return parameter(table, take(node.input(table), broadcast_to(ids, words.shape()), 0));
  };
  Value x =
      rows(2, words) + rows(3, positions ? *positions : iota(node.graph(), {words.dim(1)}, 0));
  if (node.has_input(1)) x = x + rows(4, node.input(1));
  const Value y = scaled_norm(node, x, parameter(5, node.input(5)), true) +
                  expect_shape(cast(parameter(6, node.input(6)), x.dtype()), {x.dim(2)}, "beta");

  const Value mask = node.has_input(7) ? expect_shape(node.input(7), words.shape(), "the mask")
                                       : full(node.graph(), DType::Int32, words.shape(), 0);
  return {y, squeeze(sum(cast(equal(mask, 1), DType::Int32), {1}), 1), x};
}

Results embed_layer_normalization(NodeImporter& node) {
  return embed(node, node.optional_input(8), [](size_t /*input*/, Value x) { return x; });
}

Results quantized_embed_layer_normalization(NodeImporter& node) {
  return embed(node, std::nullopt, [&](size_t input, Value quantized) {
    return dequantize(quantized, expect_single(node.input(input + 6), "a scale"),
                      expect_single(node.input(input + 11), "a zero point"));
  });
}

constexpr Operator kOperators[] = {
    {"BiasGelu", biased<Fn::Gelu>, kMicrosoftDomain},
    {"EmbedLayerNormalization", embed_layer_normalization, kMicrosoftDomain},
    {"FastGelu", biased<Fn::GeluTanh>, kMicrosoftDomain},
    {"FusedConv", fused_conv, kMicrosoftDomain},
    {"FusedGemm", fused_gemm, kMicrosoftDomain},
    {"FusedMatMul", fused_matmul, kMicrosoftDomain},
    {"Gelu", biased<Fn::Gelu>, kMicrosoftDomain},
    {"QEmbedLayerNormalization", quantized_embed_layer_normalization, kMicrosoftDomain},
    {"QuickGelu", quick_gelu, kMicrosoftDomain},
    {"SkipLayerNormalization", skip_layer_normalization<true>, kMicrosoftDomain},
    {"SkipSimplifiedLayerNormalization", skip_layer_normalization<false>, kMicrosoftDomain},
};

}  // namespace

std::span<const Operator> contrib_layer_operators() { return kOperators; }

}  // namespace subito::onnx
