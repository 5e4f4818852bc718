#include "onnx/reader/repeated_masks.h"

#include <algorithm>
#include <string_view>

namespace subito::onnx {
namespace {

constexpr std::string_view kElementwise[] = {
    "Abs",   "Add",   "And",  "Cast",        "Div", "Equal", "Greater", "GreaterOrEqual",
    "IsInf", "IsNaN", "Less", "LessOrEqual", "Mul", "Neg",   "Not",     "Or",
    "Sub",   "Where", "Xor"};

Slot first_of(const std::unordered_map<Slot, Slot>& firsts, Slot slot) {
  const auto found = firsts.find(slot);
  return found != firsts.end() ? found->second : slot;
}

}  // namespace

std::optional<Slot> RepeatedMasks::visit(const Node& node) {
  if (!node.domain.empty() || node.inputs.empty() || node.outputs.size() != 1 ||
      node.outputs[0] == kOmitted) {
    return std::nullopt;
  }
  const Slot input = node.inputs[0];
  const Slot output = node.outputs[0];
  const Slot shape = first_of(same_shape_, input);
  const auto measured = measured_.find(node.inputs.back());
  if (node.is("NonZero") && node.inputs.size() == 1) {
    const auto [first, is_new] = non_zeros_.emplace(first_of(same_value_, input), output);
    if (!is_new) return first->second;
  } else if (node.is("Shape") && node.attributes.empty()) {
    measured_[output] = shape;
  } else if (node.is("ConstantOfShape") && measured != measured_.end()) {
    same_shape_[output] = measured->second;
  } else if (node.is("Expand") && measured != measured_.end() && measured->second == shape) {
    same_shape_[output] = shape;
    same_value_[output] = first_of(same_value_, input);
  } else if (node.is("ScatterND")) {
    same_shape_[output] = shape;
  } else if (std::ranges::count(kElementwise, node.op_type) > 0) {
    follow_elementwise(node);
  }
  return std::nullopt;
}

bool RepeatedMasks::is_scalar_constant(Slot slot) const {
  const auto constant = model_.constants.find(slot);
  return constant != model_.constants.end() && constant->second.shape().empty() &&
         std::ranges::count(model_.overridable, slot, &Port::slot) == 0;
}

void RepeatedMasks::follow_elementwise(const Node& node) {
  std::optional<Slot> shape;
  for (const Slot input : node.inputs) {
    if (is_scalar_constant(input)) continue;
    if (shape && *shape != first_of(same_shape_, input)) return;
    shape = first_of(same_shape_, input);
  }
  if (shape) same_shape_[node.outputs[0]] = *shape;
}

}  // namespace subito::onnx
