// Linear models and support vector machines.
#include <algorithm>

#include "base/checked.h"
#include "onnx/ops/families.h"
#include "onnx/ops/ml/scores.h"

namespace subito::onnx {
namespace {

/// A label may hang on the last digits, so no operand is rounded.
Value dot_rows(Value x, Value rows) { return matmul(x, transpose(rows, {1, 0}), {.exact = true}); }

/// The features in float32, and the attribute as `count` rows of as many.
std::pair<Value, Value> features_and(NodeImporter& node, std::string_view name, int64_t count) {
  const Value list = required_numbers(node, name);
  const int64_t width = expect_divisible(list.dim(0).constant(), count, name);
  const Value x = cast(feature_rows(node), DType::Float32);
  return {expect_shape(x, {x.dim(0), width}, "the input"), reshape(list, {count, width})};
}

Value linear_scores(NodeImporter& node, int64_t count) {
  const auto [x, coefficients] = features_and(node, "coefficients", count);
  const Value scores = dot_rows(x, coefficients);
  const std::optional<Value> intercepts = number_list(node, {"intercepts"});
  return intercepts
             ? scores + expect_shape(cast(*intercepts, DType::Float32), {count}, "intercepts")
             : scores;
}

Results linear_classifier(NodeImporter& node) {
  const std::optional<Value> intercepts = number_list(node, {"intercepts"});
  const int64_t classes = class_count(node);
  const int64_t count = intercepts ? intercepts->dim(0).constant() : classes;
  expect(count == classes || (count == 1 && classes == 2), "it has {} intercepts for {} classes",
         count, classes);
  const Value scores = linear_scores(node, count);
  if (count < classes) {
    return {labels_of(node, scores > 0), with_first_class(scores, transform_of(node), true)};
  }
  return {labels_of(node, extreme_position(Fn::Max, scores, 1)),
          transformed(scores, transform_of(node))};
}

Results linear_regressor(NodeImporter& node) {
  return transformed(linear_scores(node, node.integer("targets", 1)), transform_of(node));
}

/// [rows, support vectors].
Value kernel_values(NodeImporter& node, int64_t count) {
  enum class Kind { Linear, Polynomial, Radial, Sigmoid };
  const auto kind = choice<Kind>(node, "kernel_type",
                                 {{"LINEAR", Kind::Linear},
                                  {"POLY", Kind::Polynomial},
                                  {"RBF", Kind::Radial},
                                  {"SIGMOID", Kind::Sigmoid}});
  auto parameters = node.attribute("kernel_params", std::vector<float>());
  parameters.resize(3);
  const auto [x, vectors] = features_and(node, "support_vectors", count);
  if (kind == Kind::Radial) {
    const Value apart = unsqueeze(x, 1) - vectors;
    return exp(-parameters[0] * squeeze(sum(apart * apart, {2}), 2));
  }
  const Value products = dot_rows(x, vectors);
  if (kind == Kind::Linear) return products;
  const Value shifted = products * parameters[0] + parameters[1];
  return kind == Kind::Sigmoid ? tanh(shifted) : pow(shifted, parameters[2]);
}

Value first_rho(NodeImporter& node) { return pick(required_numbers(node, "rho"), 0, 0); }

Results svm_regressor(NodeImporter& node) {
  const int64_t count = node.integer("n_supports", 0);
  Value y;
  if (count > 0) {
    const Value coefficients =
        expect_shape(required_numbers(node, "coefficients"), {count}, "coefficients");
    y = dot_rows(kernel_values(node, count), unsqueeze(coefficients, 0));
  } else {
    const auto [x, coefficients] = features_and(node, "coefficients", 1);
    y = dot_rows(x, coefficients);
  }
  y = y + first_rho(node);
  return node.flag("one_class") ? select(y > 0, 1.0, -1.0) : y;
}

/// The margin of each pair of classes, in libsvm's order, and the class that wins the most pairs.
std::pair<Value, Value> one_against_one(NodeImporter& node, std::span<const int64_t> counts) {
  const int64_t classes = std::ssize(counts);
  std::vector<int64_t> starts{0};
  for (const int64_t count : counts) {
    expect(count >= 0, "vectors_per_class must not be negative");
    starts.push_back(checked_add(starts.back(), count));
  }
  const Value kernels = kernel_values(node, starts.back());
  const Value coefficients =
      reshape(expect_shape(required_numbers(node, "coefficients"),
                           {checked_mul(classes - 1, starts.back())}, "coefficients"),
              {classes - 1, starts.back()});
  // What each class's vectors add to its pair with each other class: [rows, classes * (classes -
  // 1)].
  std::vector<Value> shares;
  for (int64_t own = 0; own < classes; ++own) {
    shares.push_back(dot_rows(slice(kernels, 1, starts[own], counts[own]),
                              slice(coefficients, 1, starts[own], counts[own])));
  }
  const Value rho =
      expect_shape(required_numbers(node, "rho"), {classes * (classes - 1) / 2}, "rho");
  std::array<std::vector<int64_t>, 2> places;
  std::vector<int64_t> pair_at(classes * (classes - 1));
  for (int64_t first = 0; first < classes; ++first) {
    for (int64_t second = first + 1; second < classes; ++second) {
      const int64_t pair = std::ssize(places[0]);
      pair_at[places[0].emplace_back(first * (classes - 1) + second - 1)] = pair;
      pair_at[places[1].emplace_back(second * (classes - 1) + first)] = pair;
    }
  }
  const auto columns = [&](Value x, const std::vector<int64_t>& which, std::vector<int64_t> shape) {
    return take(x, ir::constant(node.graph(), make_tensor(DType::Int64, std::move(shape), which)),
                1);
  };
  const Value all = ir::concat(shares, 1);
  const int64_t pairs = std::ssize(places[0]);
  const Value margins = columns(all, places[0], {pairs}) + columns(all, places[1], {pairs}) + rho;
  const Value comes_first =
      count_along(node.graph(), classes, 0, 2) <= count_along(node.graph(), classes - 1, 1, 2);
  const Value wins = equal(columns(margins, pair_at, {classes, classes - 1}) > 0, comes_first);
  return {margins, extreme_position(Fn::Max, squeeze(sum(cast(wins, DType::Int32), {2}), 2), 1)};
}

/// With `prob_a`, its scores are each pair's probability, which a host step then couples.
Results svm_classifier(NodeImporter& node) {
  const int64_t classes = class_count(node);
  expect(classes >= 2, "it needs two classes at least");
  const Transform transform = transform_of(node);
  const auto counts = node.attribute("vectors_per_class", std::vector<int64_t>());
  if (std::ranges::count(counts, 0) == std::ssize(counts)) {
    const auto [x, coefficients] = features_and(node, "coefficients", classes);
    const Value scores = dot_rows(x, coefficients) + first_rho(node);
    return {labels_of(node, extreme_position(Fn::Max, scores, 1)), transformed(scores, transform)};
  }
  check_length("vectors_per_class", counts.size(), classes);
  const auto [margins, winner] = one_against_one(node, counts);
  const Value labels = labels_of(node, winner);
  if (number_list(node, {"prob_a"})) {
    if (transform != Transform::None) {
      fail(ErrorCode::NotImplemented, "a post_transform of its probabilities is not supported");
    }
    const auto list = [&, pairs = margins.dim(1)](std::string_view name) {
      return expect_shape(required_numbers(node, name), {pairs}, name);
    };
    return {labels, clamp(sigmoid(-(margins * list("prob_a") + list("prob_b"))), 1e-7, 1 - 1e-7)};
  }
  return {labels, classes == 2 ? with_first_class(margins, transform, transform != Transform::None)
                               : transformed(margins, transform)};
}

constexpr Operator kOperators[] = {
    {"LinearClassifier", linear_classifier, kMlDomain},
    {"LinearRegressor", linear_regressor, kMlDomain},
    {"SVMClassifier", svm_classifier, kMlDomain},
    {"SVMRegressor", svm_regressor, kMlDomain},
};

}  // namespace

std::span<const Operator> ml_linear_operators() { return kOperators; }

}  // namespace subito::onnx
