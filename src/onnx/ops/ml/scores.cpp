#include "onnx/ops/ml/scores.h"

#include <numbers>

namespace subito::onnx {
namespace {

/// With Winitzki's approximation of the inverse error function, as in ONNX Runtime.
Value probit(Value p) {
  constexpr double kA = 0.147;
  const Value x = 2 * p - 1;
  const Value logarithm = log((1 - x) * (1 + x));
  const Value v = 2 / (std::numbers::pi * kA) + 0.5 * logarithm;
  const Value size = std::numbers::sqrt2 * sqrt(sqrt(v * v - logarithm / kA) - v);
  return select(x < 0, -size, size);
}

/// A softmax of the scores that are not zero.
Value softmax_zero(Value x) {
  const Value largest = reduce(Fn::Max, x, {1});
  const Value counts = abs(x) > 1e-7;
  const Value powers = select(counts, exp(x - largest), 0);
  return select(counts, powers, x * exp(-largest)) / sum(powers, {1});
}

Tensor label_list(const NodeImporter& node) {
  return listed(attributes_of(node),
                {"classlabels_strings", "classlabels_ints", "classlabels_int64s"})
      .value_or(Tensor());
}

}  // namespace

AttributeFinder attributes_of(const NodeImporter& node) {
  return [&node](std::string_view name) { return node.find_attribute(name); };
}

std::optional<Value> number_list(NodeImporter& node,
                                 std::initializer_list<std::string_view> names) {
  const std::optional<Tensor> list = listed(attributes_of(node), names);
  if (!list) return std::nullopt;
  expect(list->dtype() != DType::String, "{} must hold numbers", *names.begin());
  return ir::constant(node.graph(), *list);
}

Value required_numbers(NodeImporter& node, std::string_view name) {
  const std::optional<Value> list = number_list(node, {name});
  if (!list) fail(ErrorCode::InvalidModel, "the attribute {} is missing", name);
  return cast(*list, DType::Float32);
}

Value feature_rows(NodeImporter& node, size_t index) {
  const Value x = expect_min_rank(node.input(index), 1, "the input");
  return x.rank() == 1 ? unsqueeze(x, 0) : reshape(x, {x.dim(0), product(sizes_from(x, 1))});
}

Transform transform_of(const NodeImporter& node) {
  const Attribute* given = node.find_attribute("post_transform");
  if (const auto* number = given != nullptr ? std::get_if<int64_t>(&given->value) : nullptr) {
    expect(*number >= 0 && *number <= 4, "post_transform is {}, but must be 0 to 4", *number);
    return static_cast<Transform>(*number);
  }
  return choice<Transform>(node, "post_transform",
                           {{"NONE", Transform::None},
                            {"SOFTMAX", Transform::Softmax},
                            {"LOGISTIC", Transform::Logistic},
                            {"SOFTMAX_ZERO", Transform::SoftmaxZero},
                            {"PROBIT", Transform::Probit}});
}

Value transformed(Value scores, Transform transform) {
  if (transform == Transform::Probit) return probit(scores);
  if (scores.dim(1) == 1 || transform == Transform::None) return scores;
  if (transform == Transform::Logistic) return sigmoid(scores);
  return transform == Transform::Softmax ? softmax(scores, 1) : softmax_zero(scores);
}

Value with_first_class(Value score, Transform transform, bool is_probability) {
  if (transform == Transform::Probit) return probit(ir::concat({1 - score, score}, 1));
  if (transform == Transform::Logistic) return sigmoid(ir::concat({-score, score}, 1));
  return ir::concat({is_probability ? 1 - score : -score, score}, 1);
}

int64_t class_count(const NodeImporter& node) { return label_list(node).size(); }

Value labels_of(NodeImporter& node, Value classes) {
  const Tensor labels = label_list(node);
  const Value positions = squeeze(cast(classes, DType::Int64), 1);
  if (labels.dtype() == DType::String) return positions;
  expect(labels.dtype() == DType::Int64, "it needs class labels that are integers or strings");
  return take(ir::constant(node.graph(), labels), positions, 0, ir::OutOfRange::Skip);
}

}  // namespace subito::onnx
