#include "engine/compile/example_values.h"

#include <algorithm>
#include <unordered_map>

#include "engine/compile/shape_evaluator.h"
#include "ir/build.h"
#include "ir/subgraph.h"

namespace subito::engine {

std::optional<Tensor> example_of(ir::Value value, const InputBinder& binder, Frame& frame,
                                 GraphCompiler& compiler) {
  const auto is_data = [](ir::Value x) {
    return x.as<ir::Input>() || !std::ranges::all_of(x.operands(), ShapeEvaluator::is_small);
  };
  const auto contents = [&](ir::Value data) {
    const Slot* slot = data.as<ir::Input>() ? std::get_if<Slot>(&binder.feed(data)) : nullptr;
    if (slot != nullptr && frame.tensor(*slot).dtype() == data.dtype()) return frame.read(*slot);
    return frame.read(frame.allocate(data.dtype(), ir::evaluate(data.shape(), {})));
  };
  ir::Graph graph;
  graph.assumptions() = value.graph().assumptions();
  std::unordered_map<ir::Value, ir::Value> copies;
  const auto copy_of = [&](ir::Value x) {
    if (!copies.contains(x)) copies.emplace(x, ir::constant(graph, contents(x)));
    return copies.at(x);
  };
  if (is_data(value)) return std::nullopt;
  for (const ir::Value step : ir::ancestors({&value, 1}, is_data)) {
    if (is_data(step)) continue;
    std::vector<ir::Value> operands;
    std::ranges::transform(step.operands(), std::back_inserter(operands), copy_of);
    copies.emplace(step, graph.add(step.op(), operands));
  }
  graph.add_output(copies.at(value));
  try {
    return compiler.evaluate(graph)[0];
  } catch (const Error&) {
    // As when a number that was made up is an index.
    return std::nullopt;
  }
}

}  // namespace subito::engine
