#include "ir/subgraph.h"
#include "passes/passes.h"
#include "passes/patterns.h"

namespace subito::passes {

using namespace ir;

namespace {

/// What a lookup reads outside its data is zero before the cast and after it.
bool converts_an_input(Value value) {
  const auto* cast = value.as<Cast>();
  if (!cast || cast->mode == Cast::Mode::Bits) return false;
  const Value x = value.operand(0);
  const bool has_zero = x.dtype() != DType::Float8E8M0 && value.dtype() != DType::Float8E8M0;
  return has_zero && source_of(x).as<Input>();
}

std::optional<Value> cast_after_lookup(Value value) {
  if (!value.as<Gather>() && !value.as<Pad>()) return std::nullopt;
  Graph& graph = value.graph();
  Operands operands = value.operands();
  const Value data = operands[0];
  const Value cast = is_alias(data) ? data.operand(0) : data;
  if (!converts_an_input(cast)) return std::nullopt;
  operands[0] = data == cast ? cast.operand(0) : graph.add(data.op(), {cast.operand(0)});
  return graph.add(cast.op(), {graph.add(value.op(), operands)});
}

}  // namespace

void look_up_before_casting(Graph& graph) { graph.rewrite(cast_after_lookup); }

}  // namespace subito::passes
