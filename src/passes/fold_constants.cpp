#include <algorithm>
#include <unordered_map>
#include "base/fingerprint.h"
#include "base/snapshot.h"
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

/// Whether the op's text has all its attributes.
bool prints_whole(Value value) {
  return value.as<Constant>() || value.as<Index>() || value.as<Pointwise>() || value.as<Cast>() ||
         is_alias(value) || value.as<Pad>() || value.as<Concat>() || value.as<Gather>() ||
         value.as<Reduce>();
}

/// Nothing for a value that is too small to share, or whose making cannot be named in a few words.
std::optional<Constant> defer(Value value, const Evaluator& evaluate) {
  constexpr size_t kMostOps = 200;
  if (product(value.shape()).constant() <= kSmallConstant) return std::nullopt;
  size_t ops = 0;
  const auto involved = ancestors({&value, 1}, [&](Value) { return ++ops > kMostOps; });
  if (ops > kMostOps || !std::ranges::all_of(involved, prints_whole)) return std::nullopt;

  auto work = std::make_shared<Graph>();
  extract({&value, 1}, *work);
  std::string recipe = to_string(*work);
  for (const Value step : involved) {
    if (const auto* source = step.as<Constant>()) {
      recipe += identity_of_bytes(source->tensor.data(), source->tensor.byte_size()) + '\n';
    }
  }
  return Constant{{},
                  std::make_shared<const Deferred>(Deferred{
                      value.type(), fingerprint(recipe), [=] { return evaluate(*work).at(0); }})};
}

void fold(Graph& graph, const Evaluator& evaluate, int64_t most_elements, bool defers) {
  ConstantValues constants(graph, most_elements);
  const std::vector<bool> targets = choose_targets(graph, constants);
  std::unordered_map<Value, Constant> results;
  std::vector<Value> at_once;
  for (const Value value : graph.values()) {
    if (!targets[value.id()]) continue;
    if (std::optional<Constant> later = defers ? defer(value, evaluate) : std::nullopt) {
      results.emplace(value, std::move(*later));
    } else {
      at_once.push_back(value);
    }
  }
  if (!at_once.empty()) {
    Graph work;
    extract(at_once, work);
    auto next = at_once.begin();
    for (Tensor& tensor : evaluate(work)) results.emplace(*next++, Constant{std::move(tensor)});
  }
  if (results.empty()) return;
  graph.rewrite([&](Value value) -> std::optional<Value> {
    if (!targets[value.id()]) return std::nullopt;
    return graph.add(std::move(results.at(value)));
  });
}

}  // namespace

void fold_constants(Graph& graph, const Evaluator& evaluate, int64_t most_elements) {
  fold(graph, evaluate, most_elements, false);
}

void defer_constants(Graph& graph, const Evaluator& evaluate) {
  fold(graph, evaluate, INT64_MAX, true);
}

}  // namespace subito::passes
