// Each narrowed value is replaced by a cast of its narrow form back to float32. Users that can take
// the narrow form look through that cast, and all others, outputs included, see what they saw
// before.
#include <unordered_map>

#include "ir/subgraph.h"
#include "passes/narrow_values.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/schedule/strides.h"
#include "passes/value_ranges.h"

namespace subito::passes {

using namespace ir;

namespace {

class Narrower {
 public:
  Narrower(Graph& graph, DType narrow, std::vector<bool> chosen)
      : graph_(graph), narrow_(narrow), chosen_(std::move(chosen)) {}

  std::optional<Value> operator()(Value value) {
    if (chosen_[value.id()]) {
      const Value narrow = rebuild(value);
      const Value wide = cast(narrow, DType::Float32);
      narrow_forms_.emplace(wide, narrow);
      return wide;
    }
    if (!value.as<Pointwise>()) return std::nullopt;
    Operands operands = narrowest(value.operands());
    if (operands == value.operands()) return std::nullopt;
    return graph_.add(value.op(), operands);
  }

 private:
  Value rebuild(Value value) {
    if (const auto* op = value.as<Pointwise>()) {
      return graph_.add(Pointwise{op->fn, narrow_}, narrowest(value.operands()));
    }
    Operands operands = value.operands();
    for (size_t i = 0; i < rounded_operands(value); ++i) {
      if (operands[i].dtype() == DType::Float32) operands[i] = narrowed(operands[i]);
    }
    return graph_.add(value.op(), operands);
  }

  Operands narrowest(Operands values) const {
    for (Value& value : values) {
      const auto found = narrow_forms_.find(value);
      if (found != narrow_forms_.end()) value = found->second;
    }
    return values;
  }

  /// Casts below views, where weights fold and a producer can do it, unless the view is a slice of
  /// an input. The parts of a wide concatenation, such as a key cache, are cast as they are copied.
  Value narrowed(Value value, bool opens_concat = true) {
    std::vector<Value> aliases;
    for (; is_alias(value) && !narrow_forms_.contains(value); value = value.operand(0)) {
      const auto* view = value.as<View>();
      if (view && value.operand(0).as<Input>() && !repeats(*view)) break;
      aliases.push_back(value);
    }
    if (opens_concat && value.as<Concat>()) {
      Operands parts = value.operands();
      for (Value& part : parts) part = narrowed(part, false);
      value = graph_.add(value.op(), parts);
    }
    value = cast(narrowest({value})[0], narrow_);
    for (auto alias = aliases.rbegin(); alias != aliases.rend(); ++alias) {
      value = graph_.add(alias->op(), {value});
    }
    return value;
  }

  Graph& graph_;
  DType narrow_;
  std::vector<bool> chosen_;
  std::unordered_map<Value, Value> narrow_forms_;
};

}  // namespace

void lower_precision(Graph& graph, DType narrow, bool constants_fold) {
  graph.rewrite(Narrower(graph, narrow, choose_narrow(graph, narrow, constants_fold)));
  merge_common_subexpressions(graph);
}

}  // namespace subito::passes
