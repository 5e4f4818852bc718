#include "onnx/model.h"

#include <algorithm>
#include <iterator>

#include "base/error.h"
#include "ir/graph.h"

namespace subito::onnx {

const Attribute* Node::find_attribute(std::string_view attribute_name) const {
  for (const auto& candidate : attributes) {
    if (candidate->name == attribute_name) return candidate.get();
  }
  return nullptr;
}

const Graph& Node::subgraph(std::string_view key) const {
  for (const auto& [attribute_name, graph] : subgraphs) {
    if (attribute_name == key) return graph;
  }
  fail(ErrorCode::InvalidModel, "the graph attribute {} is missing", key);
}

std::vector<Slot> Node::reads() const {
  std::vector<Slot> slots;
  std::ranges::remove_copy(inputs, std::back_inserter(slots), kOmitted);
  for (const auto& [key, graph] : subgraphs) {
    slots.insert(slots.end(), graph.captures.begin(), graph.captures.end());
  }
  return slots;
}

Error blame(const Node& node, const Error& error) {
  if (!error.node().empty()) return error;
  const std::string origin = ir::to_string(ir::Origin{node.op_type, node.name});
  return {error.code(), origin + ": " + error.what(), node.name};
}

bool is_placeholder(std::string_view axis_name) {
  return axis_name == "?" || axis_name == "None" || axis_name == "-1" || axis_name == "*";
}

}  // namespace subito::onnx
