#include "ir/provenance_edges.h"

#include "ir/subgraph.h"

namespace subito::ir {
namespace {

bool does_work(Value value) {
  return value.origin() && !is_alias(value) && !value.as<Input>() && !value.as<Constant>();
}

std::vector<bool> find_needed(const Graph& graph) {
  std::vector<bool> needed(graph.values().size());
  std::vector<Value> stack = graph.outputs();
  while (!stack.empty()) {
    const Value value = stack.back();
    stack.pop_back();
    if (needed[value.id()]) continue;
    needed[value.id()] = true;
    stack.insert(stack.end(), value.operands().begin(), value.operands().end());
  }
  return needed;
}

/// Each value, or for a view that the rewrite added, what it shows.
std::vector<Value> find_sources(const Graph& graph, size_t first_added) {
  std::vector<Value> sources = graph.values();
  for (size_t id = first_added; id < sources.size(); ++id) {
    if (is_alias(sources[id])) sources[id] = sources[sources[id].operand(0).id()];
  }
  return sources;
}

}  // namespace

void trace_provenance(const Graph& graph, std::span<const Value> replacements,
                      std::vector<ProvenanceEdge>& provenance_edges) {
  std::vector<bool> settled = find_needed(graph);
  const std::vector<Value> sources = find_sources(graph, replacements.size());
  std::vector<Value> pattern;
  for (size_t id = 0; id < replacements.size(); ++id) {
    const Value heir = sources[replacements[id].id()];
    if (replacements[id].id() == id || !does_work(heir)) continue;
    // A pattern that gives way to one of its own operands, as x * 1 does, leaves no work to anyone.
    bool vanishes = false;
    pattern = {graph.values()[id]};
    for (size_t next = 0; next < pattern.size(); ++next) {
      for (const Value operand : pattern[next].operands()) {
        if (sources[operand.id()] == heir) {
          vanishes = true;
        } else if (!settled[operand.id()]) {
          settled[operand.id()] = true;
          pattern.push_back(operand);
        }
      }
    }
    if (vanishes) continue;
    for (const Value part : pattern) {
      if (does_work(part) && part.origin() != heir.origin()) {
        provenance_edges.push_back({part.origin(), heir.origin()});
      }
    }
  }
}

}  // namespace subito::ir
