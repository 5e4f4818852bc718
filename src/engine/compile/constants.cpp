#include "engine/compile/constants.h"

#include "ir/build.h"
#include "ir/subgraph.h"

namespace subito::engine {

bool Constants::contains(ir::Value value) { return foldable_.can_store(value); }

const Tensor& Constants::evaluate(ir::Value value) {
  if (const Tensor* ready = find(value)) return *ready;
  const auto is_ready = [&](ir::Value step) { return find(step) != nullptr; };
  ir::Graph graph;
  std::unordered_map<ir::Value, ir::Value> copies;
  for (const ir::Value step : ir::ancestors({&value, 1}, is_ready)) {
    graph.set_origin(step.origin());
    if (const Tensor* ready = find(step)) {
      copies[step] = ir::constant(graph, *ready);
      continue;
    }
    ir::Operands operands = step.operands();
    for (ir::Value& operand : operands) operand = copies.at(operand);
    copies[step] = graph.add(step.op(), operands);
  }
  graph.add_output(copies.at(value));
  return known_[value] = compiler_.evaluate(graph)[0];
}

const Tensor* Constants::find(ir::Value value) const {
  if (const auto* constant = value.as<ir::Constant>()) return &constant->tensor;
  const auto found = known_.find(value);
  return found != known_.end() ? &found->second : nullptr;
}

}  // namespace subito::engine
