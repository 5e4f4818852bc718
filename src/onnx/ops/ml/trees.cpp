// Tree ensembles. All rows go down all trees together, a level at a time, by gathers.
#include <algorithm>
#include <set>

#include "onnx/ops/families.h"
#include "onnx/ops/ml/scores.h"

namespace subito::onnx {
namespace {

/// Each level is a few ops of the graph.
constexpr int32_t kMostLevels = 4096;

template <class T, class Row, class Field>
Value table(ir::Graph& graph, const std::vector<Row>& rows, Field field) {
  const Tensor column(dtype_of<T>(), {std::ssize(rows)});
  std::ranges::transform(rows, column.values<T>().begin(), field);
  return ir::constant(graph, column);
}

/// For indices that the forest has been checked to keep inside.
Value look_up(Value table, Value indices) { return take(table, indices, 0, ir::OutOfRange::Skip); }

/// The leaf that each row reaches in each tree: [rows, trees].
Value reach_leaves(const Forest& forest, Value given) {
  using Node = Forest::Node;
  ir::Graph& graph = given.graph();
  if (graph.assumptions().less(given.dim(1), forest.features)) {
    fail(ErrorCode::InvalidArgument, "the input has shape {}, but the trees test {} features",
         describe_shape(given), forest.features);
  }
  const bool is_double = given.dtype() == DType::Float64;
  const Value x = is_double ? given : cast(given, DType::Float32);
  const Value thresholds = is_double ? table<double>(graph, forest.nodes, &Node::threshold)
                                     : table<float>(graph, forest.nodes, [](const Node& it) {
                                         return Forest::narrow(it.threshold);
                                       });
  const Value columns = table<int32_t>(graph, forest.nodes, &Node::column);
  const Value if_passes =
      table<int32_t>(graph, forest.nodes, [](const Node& it) { return it.children[0]; });
  const Value if_fails =
      table<int32_t>(graph, forest.nodes, [](const Node& it) { return it.children[1]; });
  const int32_t levels = std::ranges::max(forest.trees, {}, &Forest::Tree::depth).depth;
  if (levels > kMostLevels) {
    fail(ErrorCode::NotImplemented, "a tree is {} tests deep, and the limit is {}", levels,
         kMostLevels);
  }
  Value at = broadcast_to(table<int32_t>(graph, forest.trees, &Forest::Tree::root),
                          {x.dim(0), std::ssize(forest.trees)});
  for (int32_t level = 0; level < levels; ++level) {
    const Value column = look_up(columns, at);
    const Value feature = take_along(x, column / 2, 1, ir::OutOfRange::Skip);
    const Value passes =
        (feature <= look_up(thresholds, at)) | (is_nan(feature) & equal(column & 1, 1));
    at = select(passes, look_up(if_passes, at), look_up(if_fails, at));
  }
  return at;
}

/// [rows, targets] in float64, so that the order of the trees cannot break a tie between classes.
Value aggregate_leaves(NodeImporter& node, std::string_view op_type) {
  if (node.has_attribute(kAggregatedAttribute)) return node.input(0);
  const Forest forest(op_type, attributes_of(node));
  ir::Graph& graph = node.graph();
  const Value leaves = reach_leaves(forest, feature_rows(node));
  const Value starts = look_up(table<int32_t>(graph, forest.nodes, &Forest::Node::weights), leaves);
  // Which of a tree's targets each target is: [targets, trees].
  const Value own = cast(count_along(graph, forest.targets, 0, 2), DType::Int32) -
                    table<int32_t>(graph, forest.trees, &Forest::Tree::first_target);
  const Value is_scored =
      (own >= 0) & (own < table<int32_t>(graph, forest.trees, &Forest::Tree::targets));
  const Value weights = select(
      is_scored,
      look_up(table<double>(graph, forest.weights, std::identity()), unsqueeze(starts, 1) + own),
      forest.identity);
  using enum Forest::Aggregate;
  const Fn fn = forest.aggregate == Min ? Fn::Min : forest.aggregate == Max ? Fn::Max : Fn::Add;
  const Value all = squeeze(reduce(fn, weights, {2}), 2);
  if (forest.aggregate == Average) return all / std::ssize(forest.trees);
  return fn == Fn::Add ? all : select(equal(all, forest.identity), 0, all);
}

std::optional<Value> base_values(NodeImporter& node) {
  const std::optional<Value> base = number_list(node, {"base_values_as_tensor", "base_values"});
  return base ? std::optional(cast(*base, DType::Float64)) : std::nullopt;
}

Value plus_base(NodeImporter& node, Value scores) {
  const std::optional<Value> base = base_values(node);
  return base ? scores + expect_shape(*base, {scores.dim(1)}, "base_values") : scores;
}

Results tree_ensemble(NodeImporter& node) {
  const DType dtype = node.attribute<Tensor>("leaf_weights").dtype();
  return cast(transformed(aggregate_leaves(node, "TreeEnsemble"), transform_of(node)), dtype);
}

Results tree_ensemble_regressor(NodeImporter& node) {
  const Value scores = plus_base(node, aggregate_leaves(node, "TreeEnsembleRegressor"));
  return transformed(cast(scores, DType::Float32), transform_of(node));
}

Results tree_ensemble_classifier(NodeImporter& node) {
  const Value sums = aggregate_leaves(node, "TreeEnsembleClassifier");
  const Transform transform = transform_of(node);
  const auto ids = node.attribute("class_ids", std::vector<int64_t>());
  const bool has_one_score = class_count(node) == 2 && std::set(ids.begin(), ids.end()).size() == 1;
  if (!has_one_score) {
    const Value scores = cast(plus_base(node, sums), DType::Float32);
    return {labels_of(node, extreme_position(Fn::Max, scores, 1)), transformed(scores, transform)};
  }
  // Converters write a binary classifier as one score, which is the second class's.
  expect(ids[0] == 0 || ids[0] == 1, "a leaf is for class {}, of 2", ids[0]);
  Value score = slice(sums, 1, ids[0], 1);
  if (const std::optional<Value> base = base_values(node)) {
    expect(base->dim(0).constant() <= 2, "it has more base_values than classes");
    score = score + pick(*base, 0, base->dim(0) == 2 ? ids[0] : 0);
  }
  score = cast(score, DType::Float32);
  const std::vector<double> weights = to_doubles(
      listed(attributes_of(node), {"class_weights_as_tensor", "class_weights"}).value_or(Tensor()));
  const bool is_probability = transform != Transform::Logistic &&
                              std::ranges::all_of(weights, [](double it) { return it >= 0; });
  return {labels_of(node, score > (is_probability ? 0.5 : 0.0)),
          with_first_class(score, transform, is_probability)};
}

constexpr Operator kOperators[] = {
    {"TreeEnsemble", tree_ensemble, kMlDomain},
    {"TreeEnsembleClassifier", tree_ensemble_classifier, kMlDomain},
    {"TreeEnsembleRegressor", tree_ensemble_regressor, kMlDomain},
};

}  // namespace

std::span<const Operator> ml_tree_operators() { return kOperators; }

}  // namespace subito::onnx
