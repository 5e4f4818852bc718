#include "passes/passes.h"

namespace subito::passes {

using namespace ir;

namespace {

std::optional<Value> apply_first_rule(Value value) {
  for (const auto rule :
       {absorb_into_window, simplify_movement, fold_indices, simplify_arithmetic}) {
    if (const std::optional<Value> simpler = rule(value)) return simpler;
  }
  return std::nullopt;
}

}  // namespace

bool simplify(Graph& graph) {
  // A round sees its own results as operands, so only rules that feed themselves need another.
  constexpr int kMostRounds = 6;
  for (int round = 0; round < kMostRounds; ++round) {
    merge_common_subexpressions(graph);
    if (!graph.rewrite(apply_first_rule)) return true;
  }
  return false;
}

}  // namespace subito::passes
