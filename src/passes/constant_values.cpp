#include "passes/constant_values.h"

#include <algorithm>

#include "ir/subgraph.h"

namespace subito::passes {

using namespace ir;

namespace {

// A folded value may be this large, or this many times what it is made from: enough to unpack
// sub-byte weights or to pad channels.
constexpr double kAlwaysSmallEnough = 1 << 20;
constexpr double kMostGrowth = 8;

double count_elements(Value value) {
  double elements = 1;
  for (const Dim& size : value.shape()) elements *= static_cast<double>(size.constant());
  return elements;
}

}  // namespace

ConstantValues::ConstantValues(const Graph& graph, int64_t most_elements)
    : graph_(graph), most_elements_(most_elements) {
  catch_up();
}

void ConstantValues::catch_up() {
  const std::vector<Value>& values = graph_.values();
  while (costs_.size() < values.size()) costs_.push_back(weigh(values[costs_.size()]));
}

bool ConstantValues::contains(Value value) {
  catch_up();
  const std::optional<Cost>& cost = costs_[value.id()];
  return cost && cost->excess == 0;
}

std::optional<ConstantValues::Cost> ConstantValues::weigh(Value value) const {
  if (value.as<Constant>()) return Cost{count_elements(value)};
  const auto varies = [&](Value operand) { return !costs_[operand.id()]; };
  if (value.as<Input>() || std::ranges::any_of(value.operands(), varies) ||
      !std::ranges::all_of(mentioned_dims(value), &Dim::is_constant)) {
    return std::nullopt;
  }
  // A broadcast costs nothing until it is read, as by a sum. Then all of it counts.
  const bool is_view = value.as<View>() != nullptr;
  const double elements = count_elements(value);
  if (!is_view && elements > static_cast<double>(most_elements_)) return std::nullopt;
  double largest = is_view ? 0 : elements;
  double weight = 0;
  double heaviest = 0;
  for (const Value operand : value.operands()) {
    const Cost& cost = *costs_[operand.id()];
    largest = std::max({largest, cost.excess, is_view ? 0 : count_elements(operand)});
    weight += cost.weight;
    heaviest = std::max(heaviest, cost.weight);
  }
  // Weights do not add up in what is too large, or adding it to itself would make it seem small.
  if (largest > std::max(kAlwaysSmallEnough, kMostGrowth * weight)) return Cost{heaviest, largest};
  return Cost{std::min(weight, elements)};
}

}  // namespace subito::passes
