#include "ir/subgraph.h"

#include <algorithm>
#include <queue>

#include "base/arena.h"
#include "base/overloaded.h"
#include "ir/polynomial.h"

namespace subito::ir {

bool is_alias(Value value) { return value.as<View>() || value.as<Reshape>(); }

std::vector<Value> ancestors(std::span<const Value> values,
                             const std::function<bool(Value)>& is_leaf) {
  // The latest comes up first, so all mentions of a value are waiting by the time that it does.
  using Numbered = std::pair<size_t, Value>;
  const auto earlier = [](const Numbered& a, const Numbered& b) { return a.first < b.first; };
  std::priority_queue<Numbered, std::vector<Numbered>, decltype(earlier)> waiting;
  for (const Value value : values) waiting.emplace(value.id(), value);
  std::vector<Value> found;
  while (!waiting.empty()) {
    const Value next = waiting.top().second;
    waiting.pop();
    if (!found.empty() && found.back() == next) continue;
    found.push_back(next);
    if (is_leaf && is_leaf(next)) continue;
    for (const Value operand : next.operands()) waiting.emplace(operand.id(), operand);
  }
  std::ranges::reverse(found);
  return found;
}

std::vector<Value> extract(std::span<const Value> outputs, Graph& into) {
  const std::vector<Value> originals = ancestors(outputs);
  ArenaMap<size_t, Value> copies;  // By id.
  copies.reserve(originals.size());
  std::vector<Value> inputs;
  Operands operands;
  for (const Value value : originals) {
    into.set_origin(value.origin());
    if (value.as<Input>() != nullptr) {
      inputs.push_back(value);
      copies[value.id()] = into.add_input(value.type());
      continue;
    }
    operands = value.operands();
    for (Value& operand : operands) operand = copies.at(operand.id());
    copies[value.id()] = into.add(value.op(), operands);
  }
  for (const Value output : outputs) into.add_output(copies.at(output.id()));
  return inputs;
}

std::vector<Dim> mentioned_dims(Value value) {
  std::vector<Dim> dims = value.shape();
  const auto add_all = [&](const std::vector<Dim>& more) {
    dims.insert(dims.end(), more.begin(), more.end());
  };
  const auto add_window = [&](const std::vector<WindowAxis>& window) {
    for (const WindowAxis& axis : window) add_all({axis.pad_before, axis.pad_after});
  };
  std::visit(Overloaded{
                 [&](const Index& op) {
                   dims.push_back(op.start);
                   add_all(op.steps);
                 },
                 [&](const View& op) {
                   add_all(op.starts);
                   for (const View::Axis& axis : op.axes) dims.push_back(axis.step);
                 },
                 [&](const Pad& op) { add_all(op.before); },
                 [&](const Conv& op) { add_window(op.window); },
                 [&](const Pool& op) { add_window(op.window); },
                 [&](const Attention& op) { dims.push_back(op.causal_offset.value_or(0)); },
                 [](const auto&) {},
             },
             value.op());
  return dims;
}

std::vector<int> linear_symbols(const Dim& dim) {
  std::vector<int> symbols;
  for (const Dim::Term& term : Polynomial::terms(dim)) {
    const Dim::Atom* atom = Polynomial::linear_atom(term);
    if (atom != nullptr && atom->kind == Dim::Atom::Kind::Symbol) symbols.push_back(atom->symbol);
  }
  return symbols;
}

std::vector<int> symbols_of(const Dim& dim) {
  std::vector<int> symbols;
  for (const Dim::Term& term : Polynomial::terms(dim)) {
    for (const auto& atom : term.factors) {
      if (atom->kind == Dim::Atom::Kind::Symbol) symbols.push_back(atom->symbol);
      for (const Dim* part : {&atom->a, &atom->b}) {
        std::ranges::copy(symbols_of(*part), std::back_inserter(symbols));
      }
    }
  }
  return symbols;
}

bool Constness::is_constant(Value value) {
  while (known_.size() <= value.id()) {
    const Value next = value.graph().values()[known_.size()];
    known_.push_back(
        next.as<Input>() == nullptr &&
        std::ranges::all_of(next.operands(), [&](Value x) -> bool { return known_[x.id()]; }) &&
        std::ranges::all_of(mentioned_dims(next), &Dim::is_constant));
  }
  return known_[value.id()];
}

}  // namespace subito::ir
