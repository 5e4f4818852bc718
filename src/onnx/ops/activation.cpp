// Activation functions, and Softmax with its kin.
#include "onnx/ops/arguments.h"
#include "onnx/ops/arrays.h"
#include "onnx/ops/families.h"

namespace subito::onnx {
namespace {

/// Applies `F` to the first input, in float32 at least.
template <Value (*F)(NodeImporter&, Value)>
Results activation(NodeImporter& node) {
  const Value x = node.input(0);
  return cast(F(node, widen(x)), x.dtype());
}

Value celu(NodeImporter& node, Value x) {
  const float alpha = node.real("alpha", 1);
  return select(x > 0, x, alpha * expm1(x / alpha));
}

Value elu(NodeImporter& node, Value x) {
  return select(x > 0, x, node.real("alpha", 1) * expm1(x));
}

Value selu(NodeImporter& node, Value x) {
  const float alpha = node.real("alpha", 1.6732632F);
  return node.real("gamma", 1.050701F) * select(x > 0, x, alpha * expm1(x));
}

Value hard_sigmoid(NodeImporter& node, Value x) {
  return clamp(x * node.real("alpha", 0.2F) + node.real("beta", 0.5F), 0, 1);
}

Value hard_swish(NodeImporter& /*node*/, Value x) { return x * clamp(x * (1.0 / 6) + 0.5, 0, 1); }

Value leaky_relu(NodeImporter& node, Value x) {
  return select(x < 0, x * node.real("alpha", 0.01F), x);
}

Value thresholded_relu(NodeImporter& node, Value x) {
  return select(x > node.real("alpha", 1), x, 0);
}

// The textbook form, log(1 + exp(x)), overflows float32 above 88.
Value softplus(NodeImporter& /*node*/, Value x) { return relu(x) + log1p(exp(-abs(x))); }

Value mish(NodeImporter& node, Value x) { return x * tanh(softplus(node, x)); }

Value softsign(NodeImporter& /*node*/, Value x) { return x / (1 + abs(x)); }

Value swish(NodeImporter& node, Value x) {
  const float alpha = node.real("alpha", 1);
  return x * sigmoid(alpha == 1 ? x : x * alpha);
}

Value swiglu(NodeImporter& node, Value gate) {
  return swish(node, gate) * expect_shape(node.input(1), gate.shape(), "B");
}

Results rectify(NodeImporter& node) { return relu(node.input(0)); }

Results gelu(NodeImporter& node) {
  const Fn fn = choice<Fn>(node, "approximate", {{"none", Fn::Gelu}, {"tanh", Fn::GeluTanh}});
  return pointwise(fn, {node.input(0)});
}

Results prelu(NodeImporter& node) {
  const Value x = node.input(0);
  Value slope = node.input(1);
  // Before opset 7, a vector has one slope for each channel.
  if (node.opset() < 7 && slope.rank() == 1) slope = append_axes(slope, x.rank() - 1);
  return select(x < 0, x * slope, x);
}

Results shrink(NodeImporter& node) {
  const Value x = node.input(0);
  const float bias = node.real("bias", 0);
  const float limit = node.real("lambd", 0.5F);
  const Value real = widen(x);
  return select(real < -limit, apply_number(Fn::Add, x, bias),
                select(real > limit, apply_number(Fn::Sub, x, bias), 0));
}

/// Applies `F` along `axis`, which before opset 13 stands for itself and every later axis.
template <Value (*F)(Value, int)>
Results over_rows(NodeImporter& node) {
  const Value x = node.input(0);
  const bool flattens = node.opset() < 13;
  const int axis =
      ir::normalize_axis(node.integer("axis", flattens && x.rank() > 1 ? 1 : -1), x.rank());
  if (!flattens || axis == x.rank() - 1) return F(x, axis);
  Shape rows = sizes_between(x, 0, axis);
  rows.push_back(product(sizes_from(x, axis)));
  return reshape(F(reshape(x, rows), axis), x.shape());
}

Value plain_softmax(Value x, int axis) { return softmax(x, axis); }

Value log_softmax(Value x, int axis) { return softmax(x, axis, true); }

Value hardmax(Value x, int axis) {
  return cast(equal(iota(x.graph(), x.shape(), axis), extreme_position(Fn::Max, x, axis)),
              x.dtype());
}

constexpr Operator kOperators[] = {
    {"Celu", activation<celu>},
    {"Elu", activation<elu>},
    {"Gelu", gelu},
    {"HardSigmoid", activation<hard_sigmoid>},
    {"HardSwish", activation<hard_swish>},
    {"Hardmax", over_rows<hardmax>},
    {"LeakyRelu", activation<leaky_relu>},
    {"LogSoftmax", over_rows<log_softmax>},
    {"Mish", activation<mish>},
    {"PRelu", prelu},
    {"Relu", rectify},
    {"Selu", activation<selu>},
    {"Shrink", shrink},
    {"Softmax", over_rows<plain_softmax>},
    {"Softplus", activation<softplus>},
    {"Softsign", activation<softsign>},
    {"SwiGLU", activation<swiglu>},
    {"Swish", activation<swish>},
    {"ThresholdedRelu", activation<thresholded_relu>},
};

}  // namespace

std::span<const Operator> activation_operators() { return kOperators; }

}  // namespace subito::onnx
