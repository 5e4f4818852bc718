// The steps of ai.onnx.ml's predictors that the host does, ahead of or behind the lowered part.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/dtype.h"
#include "engine/host_ops/forest_kernel.h"

namespace subito::engine {
namespace {

using onnx::kMlDomain;

/// Puts a host step between one of the node's outputs and its readers.
void follow_output(NodeSetup& setup, size_t index, std::string_view description,
                   HostKernel kernel) {
  std::vector<Slot>& outputs = setup.node.outputs;
  if (index >= outputs.size() || outputs[index] == kOmitted) return;
  const Slot between = setup.add_slot(description);
  setup.add_after(std::move(kernel), {between}, {std::exchange(outputs[index], between)});
}

void name_classes(NodeSetup& setup) {
  const auto labels = setup.node.attribute("classlabels_strings", std::vector<std::string>());
  if (labels.empty()) return;
  const auto run = [labels](HostNode& node) {
    const Tensor& classes = node.read(0);
    const Tensor names(DType::String, classes.shape());
    std::ranges::transform(to_ints(classes), names.values<std::string>().begin(), [&](int64_t it) {
      return labels[std::clamp<int64_t>(it, 0, std::ssize(labels) - 1)];
    });
    node.set(0, {names});
  };
  follow_output(setup, 0, "classes", {run, "text is handled on the host"});
}

void walk_trees(NodeSetup& setup) {
  onnx::Node& node = setup.node;
  onnx::Forest forest(node.op_type,
                      [&](std::string_view name) { return node.find_attribute(name); });
  std::erase_if(node.attributes,
                [](const auto& it) { return it->name == onnx::kAggregatedAttribute; });
  if (setup.device != DeviceKind::Cpu || setup.options.optimization == Optimization::None) return;
  const Slot scores = setup.add_slot("scores");
  setup.add_before(forest_kernel(std::move(forest)), std::exchange(node.inputs, {scores}),
                   {scores});
  node.attributes.push_back(
      std::make_shared<onnx::Attribute>(std::string(onnx::kAggregatedAttribute), int64_t{1}));
}

void tree_classifier(NodeSetup& setup) {
  walk_trees(setup);
  name_classes(setup);
}

/// The classes' probabilities from those of each pair: the second method of Wu, Lin and Weng
/// (2004). It stops early where libsvm does, since that decides the third digit.
void couple(const float* pairs, std::span<float> result) {
  const size_t classes = result.size();
  std::vector<double> q(classes * classes);
  for (size_t i = 0; i < classes; ++i) {
    for (size_t j = i + 1; j < classes; ++j) {
      const double wins = *pairs++;
      q[i * classes + i] += (1 - wins) * (1 - wins);
      q[j * classes + j] += wins * wins;
      q[i * classes + j] = q[j * classes + i] = -wins * (1 - wins);
    }
  }
  const auto count = static_cast<double>(classes);
  std::vector<double> p(classes, 1 / count);
  std::vector<double> qp(classes);
  constexpr int kMostRounds = 100;
  for (int round = 0; round < kMostRounds; ++round) {
    for (size_t i = 0; i < classes; ++i) {
      qp[i] = std::inner_product(p.begin(), p.end(), &q[i * classes], 0.0);
    }
    double pqp = std::inner_product(p.begin(), p.end(), qp.begin(), 0.0);
    if (std::ranges::none_of(qp, [&](double it) { return std::fabs(it - pqp) >= 0.005 / count; }))
      break;
    for (size_t i = 0; i < classes; ++i) {
      const double diagonal = q[i * classes + i];
      const double step = (pqp - qp[i]) / diagonal;
      const double total = 1 + step;
      p[i] += step;
      pqp = (pqp + step * (step * diagonal + 2 * qp[i])) / (total * total);
      for (size_t j = 0; j < classes; ++j) {
        qp[j] = (qp[j] + step * q[i * classes + j]) / total;
        p[j] /= total;
      }
    }
  }
  std::ranges::transform(p, result.begin(), [](double it) { return static_cast<float>(it); });
}

void svm_classifier(NodeSetup& setup) {
  name_classes(setup);
  const auto counts = setup.node.attribute("vectors_per_class", std::vector<int64_t>());
  const int64_t classes = std::ssize(counts);
  if (std::ranges::count(counts, 0) == classes ||
      setup.node.attribute("prob_a", std::vector<float>()).empty()) {
    return;
  }
  const auto run = [classes](HostNode& node) {
    const Tensor& pairs = node.read(0);
    const Tensor result(DType::Float32, {pairs.shape()[0], classes});
    for (int64_t row = 0; row < pairs.shape()[0]; ++row) {
      couple(&pairs.values<float>()[row * pairs.shape()[1]],
             result.values<float>().subspan(row * classes, classes));
    }
    node.set(0, {result});
  };
  follow_output(setup, 1, "pairwise probabilities",
                {run, "its probabilities come from an iteration"});
}

constexpr SetupOperator kOperators[] = {
    {kMlDomain, "LinearClassifier", name_classes, false},
    {kMlDomain, "SVMClassifier", svm_classifier, false},
    {kMlDomain, "TreeEnsemble", walk_trees, false},
    {kMlDomain, "TreeEnsembleClassifier", tree_classifier, false},
    {kMlDomain, "TreeEnsembleRegressor", walk_trees, false},
};

}  // namespace

std::span<const SetupOperator> predictor_operators() { return kOperators; }

}  // namespace subito::engine
