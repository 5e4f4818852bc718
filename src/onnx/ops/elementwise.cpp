// Arithmetic, comparisons, logic and bit operations.
#include <limits>

#include "onnx/ops/arguments.h"
#include "onnx/ops/arrays.h"
#include "onnx/ops/families.h"

namespace subito::onnx {
namespace {

/// Before opset 7, `axis` says where the second operand lines up with the first.
Value second_operand(NodeImporter& node) {
  const Value b = node.input(1);
  if (node.opset() >= 7 || !node.flag("broadcast") || !node.has_attribute("axis")) return b;
  const int rank = node.input(0).rank();
  return append_axes(b, rank - ir::normalize_axis(node.integer("axis", 0), rank));
}

template <Fn F>
Results unary(NodeImporter& node) {
  return pointwise(F, {node.input(0)});
}

template <Fn F>
Results binary(NodeImporter& node) {
  return pointwise(F, {node.input(0), second_operand(node)});
}

template <Fn F>
Results swapped(NodeImporter& node) {
  return pointwise(F, {second_operand(node), node.input(0)});
}

Value fold_inputs(NodeImporter& node, Fn fn, Value first) {
  for (size_t i = 1; i < node.input_count(); ++i) first = pointwise(fn, {first, node.input(i)});
  return first;
}

template <Fn F>
Results variadic(NodeImporter& node) {
  return fold_inputs(node, F, node.input(0));
}

Results sum_inputs(NodeImporter& node) {
  const Value first = node.input(0);
  const bool has_partial_sums = node.input_count() > 2;
  return cast(fold_inputs(node, Fn::Add, has_partial_sums ? in_register_type(first) : first),
              first.dtype());
}

Results mean_of_inputs(NodeImporter& node) {
  const Value first = node.input(0);
  return cast(fold_inputs(node, Fn::Add, in_register_type(first)) / node.input_count(),
              first.dtype());
}

Results power(NodeImporter& node) {
  const Value base = node.input(0);
  const Value exponent = second_operand(node);
  if (base.dtype() == exponent.dtype()) return pow(base, exponent);
  if (is_float(base.dtype())) {
    const Value wide = in_register_type(base);
    return cast(pow(wide, cast(exponent, wide.dtype())), base.dtype());
  }
  const Value whole = cast(exponent, DType::Int64);
  const Value exact = cast(pow(cast(base, DType::Int64), whole), base.dtype());
  if (!is_float(exponent.dtype())) return exact;
  const Value real = cast(exponent, DType::Float64);
  return select(equal(widen(whole), real), exact,
                cast(pow(cast(base, DType::Float64), real), base.dtype()));
}

Results modulo(NodeImporter& node) {
  return pointwise(node.flag("fmod") ? Fn::Rem : Fn::Mod, {node.input(0), node.input(1)});
}

Results bit_shift(NodeImporter& node) {
  expect(node.has_attribute("direction"), "direction is missing");
  const Fn fn = choice<Fn>(node, "direction", {{"LEFT", Fn::ShiftLeft}, {"RIGHT", Fn::ShiftRight}});
  return pointwise(fn, {node.input(0), node.input(1)});
}

Results reciprocal(NodeImporter& node) { return 1 / node.input(0); }

// Opset 9 allows integers.
Results error_function(NodeImporter& node) {
  const Value x = node.input(0);
  return cast(pointwise(Fn::Erf, {is_float(x.dtype()) ? x : widen(x)}), x.dtype());
}

Results sign(NodeImporter& node) {
  const Value x = node.input(0);
  return select(x > 0, 1, is_signed(x.dtype()) ? select(x < 0, -1, x) : x);
}

Results clip(NodeImporter& node) {
  Value x = node.input(0);
  if (node.has_attribute("min")) x = maximum(x, node.attribute<float>("min"));
  if (node.has_input(1)) x = maximum(x, expect_single(node.input(1), "min"));
  if (node.has_attribute("max")) x = minimum(x, node.attribute<float>("max"));
  if (node.has_input(2)) x = minimum(x, expect_single(node.input(2), "max"));
  return x;
}

Results detect_nan(NodeImporter& node) { return is_nan(in_register_type(node.input(0))); }

Results detect_infinity(NodeImporter& node) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const Value x = widen(node.input(0));
  const bool negative = node.flag("detect_negative", true);
  const bool positive = node.flag("detect_positive", true);
  if (!negative && !positive) return full(node.graph(), DType::Bool, x.shape(), 0);
  return equal(negative && positive ? abs(x) : x, positive ? kInfinity : -kInfinity);
}

Results where(NodeImporter& node) { return select(node.input(0), node.input(1), node.input(2)); }

constexpr Operator kOperators[] = {
    {"Abs", unary<Fn::Abs>},
    {"Acos", unary<Fn::Acos>},
    {"Acosh", unary<Fn::Acosh>},
    {"Add", binary<Fn::Add>},
    {"And", binary<Fn::And>},
    {"Asin", unary<Fn::Asin>},
    {"Asinh", unary<Fn::Asinh>},
    {"Atan", unary<Fn::Atan>},
    {"Atanh", unary<Fn::Atanh>},
    {"BitShift", bit_shift},
    {"BitwiseAnd", binary<Fn::And>},
    {"BitwiseNot", unary<Fn::Not>},
    {"BitwiseOr", binary<Fn::Or>},
    {"BitwiseXor", binary<Fn::Xor>},
    {"Ceil", unary<Fn::Ceil>},
    {"Clip", clip},
    {"Cos", unary<Fn::Cos>},
    {"Cosh", unary<Fn::Cosh>},
    {"Div", binary<Fn::Div>},
    {"Equal", binary<Fn::Equal>},
    {"Erf", error_function},
    {"Exp", unary<Fn::Exp>},
    {"Floor", unary<Fn::Floor>},
    {"Greater", swapped<Fn::Less>},
    {"GreaterOrEqual", swapped<Fn::LessEqual>},
    {"IsInf", detect_infinity},
    {"IsNaN", detect_nan},
    {"Less", binary<Fn::Less>},
    {"LessOrEqual", binary<Fn::LessEqual>},
    {"Log", unary<Fn::Log>},
    {"Max", variadic<Fn::Max>},
    {"Mean", mean_of_inputs},
    {"Min", variadic<Fn::Min>},
    {"Mod", modulo},
    {"Mul", binary<Fn::Mul>},
    {"Neg", unary<Fn::Neg>},
    {"Not", unary<Fn::Not>},
    {"Or", binary<Fn::Or>},
    {"Pow", power},
    {"Reciprocal", reciprocal},
    {"Round", unary<Fn::Round>},
    {"Sigmoid", unary<Fn::Sigmoid>},
    {"Sign", sign},
    {"Sin", unary<Fn::Sin>},
    {"Sinh", unary<Fn::Sinh>},
    {"Sqrt", unary<Fn::Sqrt>},
    {"Sub", binary<Fn::Sub>},
    {"Sum", sum_inputs},
    {"Tan", unary<Fn::Tan>},
    {"Tanh", unary<Fn::Tanh>},
    {"Where", where},
    {"Xor", binary<Fn::Xor>},
};

}  // namespace

std::span<const Operator> elementwise_operators() { return kOperators; }

}  // namespace subito::onnx
