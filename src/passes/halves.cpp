#include "passes/passes.h"
#include "passes/patterns.h"

namespace subito::passes {

using namespace ir;

namespace {

Value without_negation(Value value) { return is(value, Fn::Neg) ? value.operand(0) : value; }

/// No producer can write such parts in place, so the concatenation would be a step of its own.
bool joins_two_slices(Value value) {
  if (!value.as<Concat>() || value.operands().size() != 2 || value.uses() != 1) return false;
  const Value first = without_negation(value.operand(0));
  const Value second = without_negation(value.operand(1));
  return first.as<View>() && second.as<View>() && first.operand(0) == second.operand(0) &&
         first.shape() == second.shape();
}

/// Gives the halves an axis of size 2, and selects by the index along it.
Value select_half(Value joined) {
  Graph& graph = joined.graph();
  const int axis = joined.as<Concat>()->axis;
  const auto repeated = [&](Value half) {
    const Value sliced = without_negation(half);
    View twice = whole_view(sliced);
    twice.axes.insert(twice.axes.begin() + axis, View::Axis{2});
    const Value both = view(sliced, std::move(twice));
    return sliced == half ? both : graph.add(half.op(), {both});
  };
  const Value first = repeated(joined.operand(0));
  const Value second = repeated(joined.operand(1));
  const Value is_first = iota(graph, first.shape(), axis) < 1;
  return reshaped(graph.add(Pointwise{Fn::Select, joined.dtype()}, {is_first, first, second}),
                  joined.shape());
}

}  // namespace

void select_between_halves(Graph& graph) {
  graph.rewrite([&](Value value) -> std::optional<Value> {
    if (!value.as<Pointwise>()) return std::nullopt;
    Operands operands = value.operands();
    for (Value& operand : operands) {
      if (joins_two_slices(operand)) operand = select_half(operand);
    }
    if (operands == value.operands()) return std::nullopt;
    return graph.add(value.op(), operands);
  });
}

}  // namespace subito::passes
