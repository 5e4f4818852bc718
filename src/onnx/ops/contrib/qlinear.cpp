// ONNX Runtime's operators from quantised values to quantised values. Each dequantises, applies the
// float operator and quantises. An operand is three inputs in a row: its quantised values, their
// scale and their zero point.
#include "onnx/ops/arrays.h"
#include "onnx/ops/families.h"
#include "onnx/ops/pooling.h"
#include "onnx/ops/quantization.h"
#include "onnx/ops/registry.h"

namespace subito::onnx {
namespace {

std::optional<Value> zero_point(NodeImporter& node, size_t input) {
  if (!node.has_input(input)) return std::nullopt;
  return expect_single(node.input(input), "a zero point");
}

Value scale(NodeImporter& node, size_t input) {
  return expect_single(node.input(input), "a scale");
}

Value operand(NodeImporter& node, size_t first) {
  return dequantize(node.input(first), scale(node, first + 1), zero_point(node, first + 2));
}

// The result's scale and zero point are inputs `first` and `first + 1`.
Value result(NodeImporter& node, Value y, size_t first) {
  const std::optional<Value> zero = zero_point(node, first + 1);
  return quantize(y, scale(node, first), zero, zero ? zero->dtype() : node.input(0).dtype());
}

template <Fn F>
Results binary(NodeImporter& node) {
  return result(node, pointwise(F, {operand(node, 0), operand(node, 3)}), 6);
}

Results qlinear_sigmoid(NodeImporter& node) { return result(node, sigmoid(operand(node, 0)), 3); }

Results qlinear_leaky_relu(NodeImporter& node) {
  const Value x = operand(node, 0);
  return result(node, select(x < 0, x * node.real("alpha", 0.01F), x), 3);
}

Results qlinear_where(NodeImporter& node) {
  return result(node, select(node.input(0), operand(node, 1), operand(node, 4)), 7);
}

Results qlinear_concat(NodeImporter& node) {
  std::vector<Value> parts;
  for (size_t first = 2; first < node.input_count(); first += 3)
    parts.push_back(operand(node, first));
  return result(node, concat(parts, node.attribute<int64_t>("axis")), 0);
}

// Before Softmax's opset 13, the axis stands for itself and every later one.
Results qlinear_softmax(NodeImporter& node) {
  const Value x = operand(node, 0);
  const int axis = ir::normalize_axis(node.integer("axis", -1), x.rank());
  const Value rows =
      node.attribute<int64_t>("opset") >= 13
          ? x
          : reshape(x, joined(sizes_between(x, 0, axis), {product(sizes_from(x, axis))}));
  return result(node, reshape(softmax(rows, axis), x.shape()), 3);
}

template <bool Global>
Results qlinear_average_pool(NodeImporter& node) {
  const int channels = node.flag("channels_last") ? -1 : 1;
  const Value x = move_axis(expect_min_rank(operand(node, 0), 3, "the input"), channels, 1);
  const Value y = Global ? mean(x, axis_range(2, x.rank())) : average_pool(node, x);
  return result(node, move_axis(y, 1, channels), 3);
}

// The result stays in float32 if it has no scale.
Results quantized_gemm(NodeImporter& node) {
  const auto matrix = [&](size_t input, std::string_view transposed) {
    const Value x = expect_rank(node.input(input), 2, "a factor");
    return node.flag(transposed) ? transpose(x, {1, 0}) : x;
  };
  Value sums = integer_matmul(matrix(0, "transA"), zero_point(node, 2), matrix(3, "transB"),
                              node.optional_input(5));
  if (node.has_input(6)) sums = sums + broadcast_to(node.input(6), sums.shape());
  const Value step =
      node.real("alpha", 1) * scale(node, 1) * spread_parameter(node.input(4), sums, 1);
  const Value y = cast(sums, DType::Float32) * step;
  return node.has_input(7) ? result(node, y, 7) : y;
}

// These came before ONNX had 16-bit and 4-bit codes, and mean the same.
Results quantize_linear(NodeImporter& node) {
  return find_operator("", "QuantizeLinear")->lower(node);
}
Results dequantize_linear(NodeImporter& node) {
  return find_operator("", "DequantizeLinear")->lower(node);
}

constexpr Operator kOperators[] = {
    {"DequantizeLinear", dequantize_linear, kMicrosoftDomain},
    {"QGemm", quantized_gemm, kMicrosoftDomain},
    {"QLinearAdd", binary<Fn::Add>, kMicrosoftDomain},
    {"QLinearAveragePool", qlinear_average_pool<false>, kMicrosoftDomain},
    {"QLinearConcat", qlinear_concat, kMicrosoftDomain},
    {"QLinearGlobalAveragePool", qlinear_average_pool<true>, kMicrosoftDomain},
    {"QLinearLeakyRelu", qlinear_leaky_relu, kMicrosoftDomain},
    {"QLinearMul", binary<Fn::Mul>, kMicrosoftDomain},
    {"QLinearSigmoid", qlinear_sigmoid, kMicrosoftDomain},
    {"QLinearSoftmax", qlinear_softmax, kMicrosoftDomain},
    {"QLinearWhere", qlinear_where, kMicrosoftDomain},
    {"QuantizeLinear", quantize_linear, kMicrosoftDomain},
};

}  // namespace

std::span<const Operator> contrib_qlinear_operators() { return kOperators; }

}  // namespace subito::onnx
