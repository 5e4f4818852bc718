#include "onnx/reader/dependencies.h"

#include <algorithm>

#include "base/arena.h"

namespace subito::onnx {
namespace {

std::vector<size_t> valid_order(const std::vector<Node>& nodes) {
  ArenaMap<Slot, size_t> producers;
  producers.reserve(nodes.size());
  for (size_t index = 0; index < nodes.size(); ++index) {
    for (const Slot output : nodes[index].outputs) producers[output] = index;
  }
  enum class State { New, Open, Placed };
  std::vector<State> states(nodes.size(), State::New);
  std::vector<size_t> order;
  std::vector<size_t> stack;
  for (size_t index = nodes.size(); index > 0; --index) stack.push_back(index - 1);
  while (!stack.empty()) {
    const size_t index = stack.back();
    if (states[index] != State::New) {
      if (states[index] == State::Open) order.push_back(index);
      states[index] = State::Placed;
      stack.pop_back();
      continue;
    }
    states[index] = State::Open;
    for (const Slot slot : nodes[index].reads()) {
      const auto producer = producers.find(slot);
      if (producer == producers.end() || states[producer->second] == State::Placed) continue;
      if (states[producer->second] == State::Open) {
        throw blame(nodes[index], Error(ErrorCode::InvalidModel, "it is part of a cycle"));
      }
      stack.push_back(producer->second);
    }
  }
  return order;
}

}  // namespace

void find_captures(Graph& graph) {
  ArenaSet<Slot> known;
  known.insert(kOmitted);
  for (const Port& input : graph.inputs) known.insert(input.slot);
  for (const Node& node : graph.nodes) known.insert(node.outputs.begin(), node.outputs.end());
  graph.captures.clear();
  const auto read = [&](Slot slot) {
    if (known.insert(slot).second) graph.captures.push_back(slot);
  };
  for (const Node& node : graph.nodes) std::ranges::for_each(node.reads(), read);
  for (const Port& output : graph.outputs) read(output.slot);
}

void sort_nodes(std::vector<Node>& nodes) {
  const std::vector<size_t> order = valid_order(nodes);
  if (std::ranges::is_sorted(order)) return;
  std::vector<Node> sorted;
  sorted.reserve(nodes.size());
  for (const size_t index : order) sorted.push_back(std::move(nodes[index]));
  nodes = std::move(sorted);
}

}  // namespace subito::onnx
