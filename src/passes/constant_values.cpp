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
// All of them together may be this large, or this many times the model's constants.
constexpr double kAlwaysFewEnough = 1 << 26;
constexpr double kMostTotalGrowth = 256;
// Shapes and settings are folded even once that is spent.
constexpr double kUncounted = 256;
// This many multiplications count as much as one element.
constexpr double kWorkOfElement = 1024;

double count_elements(Value value) {
  double elements = 1;
  for (const Dim& size : value.shape()) elements *= static_cast<double>(size.constant());
  return elements;
}

/// Roughly how many steps the value takes, if that is many more than it has elements.
double count_work(Value value) {
  const auto size = [&](size_t operand, int axis) {
    return static_cast<double>(value.operand(operand).dim(axis).constant());
  };
  const auto taps = [](const std::vector<WindowAxis>& window) {
    double count = 1;
    for (const WindowAxis& axis : window) count *= static_cast<double>(axis.taps);
    return count;
  };
  const double elements = count_elements(value);
  if (value.as<MatMul>() || value.as<QuantizedMatMul>()) return elements * size(0, -1);
  if (const auto* conv = value.as<Conv>()) return elements * size(1, 2) * taps(conv->window);
  if (const auto* pool = value.as<Pool>()) return elements * taps(pool->window);
  if (value.as<Attention>()) return (elements + count_elements(value.operand(0))) * size(1, 2);
  if (value.as<Recurrent>()) return elements * size(1, 1);
  if (const auto* align = value.as<RoiAlign>()) {
    const double ratio = align->sampling_ratio;
    return elements * (ratio > 0 ? ratio * ratio : size(0, 1) * size(0, 2));
  }
  return value.as<Nms>() ? elements * size(1, 2) : 0;
}

/// A product may yet take such weights as they are.
bool widens_quantized_matrix(Value value) {
  if (!value.as<Cast>() || element_size(value.dtype()) == 1) return false;
  const DType from = value.operand(0).dtype();
  return (is_byte_integer(from) || from == DType::Float8E4M3FN) &&
         std::ranges::count_if(value.shape(), [](const Dim& size) { return size != 1; }) > 1;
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

bool ConstantValues::can_store(Value value) {
  if (!contains(value)) return false;
  return !value.as<View>() ||
         count_elements(value) <= std::max(kAlwaysSmallEnough, count_elements(value.operand(0)));
}

std::optional<ConstantValues::Cost> ConstantValues::weigh(Value value) {
  if (value.as<Constant>()) {
    given_ += count_elements(value);
    return Cost{count_elements(value)};
  }
  const auto varies = [&](Value operand) { return !costs_[operand.id()]; };
  if (value.as<Input>() || std::ranges::any_of(value.operands(), varies) ||
      !std::ranges::all_of(mentioned_dims(value), &Dim::is_constant)) {
    return std::nullopt;
  }
  if (most_elements_ < INT64_MAX && widens_quantized_matrix(value)) return std::nullopt;
  // A broadcast costs nothing until it is read, as by a sum. Then all of it counts.
  const bool is_view = value.as<View>() != nullptr;
  const double elements = count_elements(value);
  if (!is_view && elements > static_cast<double>(most_elements_)) return std::nullopt;
  double largest = is_view ? 0 : std::max(elements, count_work(value) / kWorkOfElement);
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
  if (largest > kUncounted) {
    if (computed_ + largest > kAlwaysFewEnough + kMostTotalGrowth * given_) return std::nullopt;
    computed_ += largest;
  }
  return Cost{std::min(weight, elements)};
}

}  // namespace subito::passes
