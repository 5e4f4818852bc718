#include "flow/subgraph.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/overloaded.h"

namespace subito::flow {

std::vector<ir::Value> ancestors(std::span<const ir::Value> values) {
  std::unordered_set<ir::Value> seen(values.begin(), values.end());
  std::vector<ir::Value> found(seen.begin(), seen.end());
  for (size_t next = 0; next < found.size(); ++next) {
    for (const ir::Value operand : found[next].operands()) {
      if (seen.insert(operand).second) found.push_back(operand);
    }
  }
  std::ranges::sort(found, {}, &ir::Value::id);
  return found;
}

std::vector<ir::Value> extract(std::span<const ir::Value> outputs, ir::Graph& into) {
  std::unordered_map<ir::Value, ir::Value> copies;
  std::vector<ir::Value> inputs;
  for (const ir::Value value : ancestors(outputs)) {
    into.set_origin(value.origin());
    if (value.as<ir::Input>() != nullptr) {
      inputs.push_back(value);
      copies[value] = into.add_input(value.type());
      continue;
    }
    std::vector<ir::Value> operands = value.operands();
    for (ir::Value& operand : operands) operand = copies.at(operand);
    copies[value] = into.add(value.op(), std::move(operands));
  }
  for (const ir::Value output : outputs) into.add_output(copies.at(output));
  return inputs;
}

std::vector<ir::Dim> mentioned_dims(ir::Value value) {
  std::vector<ir::Dim> dims = value.shape();
  const auto add_all = [&](const std::vector<ir::Dim>& more) {
    dims.insert(dims.end(), more.begin(), more.end());
  };
  const auto add_window = [&](const std::vector<ir::WindowAxis>& window) {
    for (const ir::WindowAxis& axis : window) add_all({axis.pad_before, axis.pad_after});
  };
  std::visit(Overloaded{
                 [&](const ir::Index& op) {
                   dims.push_back(op.start);
                   add_all(op.steps);
                 },
                 [&](const ir::View& op) {
                   add_all(op.starts);
                   for (const ir::View::Axis& axis : op.axes) dims.push_back(axis.step);
                 },
                 [&](const ir::Pad& op) { add_all(op.before); },
                 [&](const ir::Conv& op) { add_window(op.window); },
                 [&](const ir::Pool& op) { add_window(op.window); },
                 [&](const ir::Attention& op) { dims.push_back(op.causal_offset.value_or(0)); },
                 [](const auto&) {},
             },
             value.op());
  return dims;
}

bool Constness::is_constant(ir::Value value) {
  while (known_.size() <= value.id()) {
    const ir::Value next = value.graph().values()[known_.size()];
    known_.push_back(
        next.as<ir::Input>() == nullptr &&
        std::ranges::all_of(next.operands(), [&](ir::Value x) -> bool { return known_[x.id()]; }) &&
        std::ranges::all_of(mentioned_dims(next), &ir::Dim::is_constant));
  }
  return known_[value.id()];
}

}  // namespace subito::flow
