#include "passes/constant_values.h"

#include <algorithm>

#include "ir/subgraph.h"

namespace subito::passes {

using namespace ir;

namespace {

constexpr int64_t kNotConstant = -1;
// A folded value may be this large, or this many times what it is made from: enough to unpack
// sub-byte weights or to pad channels.
constexpr double kAlwaysSmallEnough = 1 << 20;
constexpr double kMostGrowth = 8;

}  // namespace

ConstantValues::ConstantValues(const Graph& graph, int64_t most_elements)
    : graph_(graph), most_elements_(most_elements) {
  catch_up();
}

void ConstantValues::catch_up() {
  const std::vector<Value>& values = graph_.values();
  while (weights_.size() < values.size()) weights_.push_back(weigh(values[weights_.size()]));
}

bool ConstantValues::contains(Value value) {
  catch_up();
  return weights_[value.id()] != kNotConstant;
}

int64_t ConstantValues::weigh(Value value) const {
  if (const auto* constant = value.as<Constant>()) return constant->tensor.size();
  double weight = 0;
  for (const Value operand : value.operands()) {
    if (weights_[operand.id()] == kNotConstant) return kNotConstant;
    weight += static_cast<double>(weights_[operand.id()]);
  }
  if (value.as<Input>() || !std::ranges::all_of(mentioned_dims(value), &Dim::is_constant)) {
    return kNotConstant;
  }
  double elements = 1;
  for (const Dim& size : value.shape()) elements *= static_cast<double>(size.constant());
  const double limit = std::min(std::max(kAlwaysSmallEnough, kMostGrowth * weight),
                                static_cast<double>(most_elements_));
  if (elements > limit && !value.as<View>()) return kNotConstant;
  return static_cast<int64_t>(std::min(weight, elements));
}

}  // namespace subito::passes
