#include "ir/subgraph.h"
#include "passes/constant_values.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/schedule/layout.h"
#include "passes/schedule/strides.h"

namespace subito::passes {

using namespace ir;

namespace {

/// The strides of each constant value, if the views and reshapes that can be are left unfolded.
class Aliases {
 public:
  Aliases(const Graph& graph, ConstantValues& constants) : strides_(graph.values().size()) {
    for (const Value value : graph.values()) {
      if (!is_alias(value) || !constants.contains(value)) continue;
      const Value x = value.operand(0);
      const Affine below = strides_[x.id()].value_or(dense(x.shape(), row_major(x.rank())));
      const auto* view = value.as<View>();
      strides_[value.id()] =
          view ? through(below, *view) : restride(below, x.shape(), value.shape());
    }
  }

  /// Whether the value costs nothing at run time as it is.
  bool is_free(Value value) const { return strides_[value.id()].has_value(); }

  /// Gives up a transposed constant that its user would otherwise copy on each run.
  void suit(Value user, size_t operand) {
    const Value value = user.operand(operand);
    const std::optional<Requirement> needed = requirement(user, operand);
    if (!needed || !is_free(value) || needed->order != row_major(value.rank())) return;
    if (value.as<View>() && repeats(*value.as<View>())) return;
    if (!needed->is_met_by(*strides_[value.id()], value.shape())) strides_[value.id()].reset();
  }

 private:
  std::vector<std::optional<Affine>> strides_;
};

/// The values to replace with constants: the last ones that are worth it on each path.
std::vector<bool> choose_targets(const Graph& graph, ConstantValues& constants) {
  const std::vector<Value>& values = graph.values();
  Aliases aliases(graph, constants);
  std::vector<bool> needed(values.size());
  std::vector<bool> targets(values.size());
  for (const Value output : graph.outputs()) needed[output.id()] = true;
  for (auto value = values.rbegin(); value != values.rend(); ++value) {
    if (!needed[value->id()] || value->operands().empty()) continue;
    targets[value->id()] = constants.contains(*value) && !aliases.is_free(*value);
    if (targets[value->id()]) continue;
    for (size_t i = 0; i < value->operands().size(); ++i) {
      needed[value->operand(i).id()] = true;
      aliases.suit(*value, i);
    }
  }
  return targets;
}

}  // namespace

void fold_constants(Graph& graph, const Evaluator& evaluate, int64_t most_elements) {
  ConstantValues constants(graph, most_elements);
  const std::vector<bool> targets = choose_targets(graph, constants);
  std::vector<Value> folded = graph.values();
  std::erase_if(folded, [&](Value value) { return !targets[value.id()]; });
  if (folded.empty()) return;
  Graph work;
  extract(folded, work);
  std::vector<Tensor> results = evaluate(work);
  auto next = results.begin();
  graph.rewrite([&](Value value) -> std::optional<Value> {
    if (!targets[value.id()]) return std::nullopt;
    return constant(graph, std::move(*next++));
  });
}

}  // namespace subito::passes
