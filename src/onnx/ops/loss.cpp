#include "onnx/ops/families.h"
#include "onnx/ops/layers.h"

namespace subito::onnx {
namespace {

enum class Reduction { Mean, Sum, None };

Value class_scores(NodeImporter& node) {
  return widen(expect_min_rank(expect_float(node.input(0), "the input"), 2, "the input"));
}

Value likelihood_loss(NodeImporter& node, Value log_probabilities) {
  const Shape shape = joined({log_probabilities.dim(0)}, sizes_from(log_probabilities, 2));
  const Value labels =
      expect_shape(expect_integer(node.input(1), "the labels"), shape, "the labels");
  const Value counted = node.has_attribute("ignore_index")
                            ? ~equal(labels, node.attribute<int64_t>("ignore_index"))
                            : full(node.graph(), DType::Bool, shape, 1);
  const Value classes = select(counted, labels, 0);

  Value weights = cast(counted, log_probabilities.dtype());
  if (node.has_input(2)) {
    const Value table = expect_shape(cast(node.input(2), weights.dtype()),
                                     {log_probabilities.dim(1)}, "the weights");
    weights = select(counted, take(table, classes, 0), 0);
  }
  const Value chosen = squeeze(take_along(log_probabilities, unsqueeze(classes, 1), 1), 1);
  Value loss = select(counted, -chosen * weights, 0);

  const auto total = [](Value x) { return reshape(sum(x, axis_range(0, x.rank())), {}); };
  const auto reduction = choice<Reduction>(
      node, "reduction",
      {{"mean", Reduction::Mean}, {"sum", Reduction::Sum}, {"none", Reduction::None}});
  if (reduction != Reduction::None) loss = total(loss);
  if (reduction == Reduction::Mean) loss = loss / total(weights);
  return cast(loss, node.input(0).dtype());
}

Results negative_log_likelihood_loss(NodeImporter& node) {
  return likelihood_loss(node, class_scores(node));
}

Results softmax_cross_entropy_loss(NodeImporter& node) {
  const Value log_probabilities = softmax(class_scores(node), 1, true);
  return {likelihood_loss(node, log_probabilities), cast(log_probabilities, node.input(0).dtype())};
}

constexpr Operator kOperators[] = {
    {"NegativeLogLikelihoodLoss", negative_log_likelihood_loss},
    {"SoftmaxCrossEntropyLoss", softmax_cross_entropy_loss},
};

}  // namespace

std::span<const Operator> loss_operators() { return kOperators; }

}  // namespace subito::onnx
