#include "onnx/flex_attention.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace subito::onnx {

void split_flex_attention(Node node, const std::function<Slot()>& new_slot,
                          std::vector<Node>& nodes) {
  const auto refuse = [&](std::string_view what, std::string_view needs) {
    throw blame(node, Error(ErrorCode::InvalidModel, fmt::format("{} needs {}", what, needs)));
  };
  if (node.inputs.size() != 3 || node.outputs.size() != 1) {
    refuse("it", "three inputs and one output");
  }
  auto subgraphs = std::exchange(node.subgraphs, {});
  std::erase_if(node.attributes, [](const auto& given) { return given->name == kFlexStage; });

  const auto add_stage = [&](FlexStage stage, Slot from, Slot to) {
    Node& added = nodes.emplace_back(node);
    added.attributes.push_back(
        std::make_shared<Attribute>(std::string(kFlexStage), static_cast<int64_t>(stage)));
    if (from != kOmitted) added.inputs.push_back(from);
    added.outputs = {to};
    return to;
  };
  const auto add_modified_stage = [&](FlexStage stage, Slot from, std::string_view name) {
    const auto found = std::ranges::find(subgraphs, name, &Subgraph::name);
    if (found == subgraphs.end()) return add_stage(stage, from, new_slot());
    Graph& modifier = found->graph;
    if (modifier.inputs.size() != 1 || modifier.outputs.size() != 1) {
      refuse(name, "one input and one output");
    }
    add_stage(stage, from, modifier.inputs[0].slot);
    std::ranges::move(modifier.nodes, std::back_inserter(nodes));
    return modifier.outputs[0].slot;
  };
  const Slot scores = add_modified_stage(FlexStage::Scores, kOmitted, "score_mod");
  const Slot probabilities = add_modified_stage(FlexStage::Probabilities, scores, "prob_mod");
  add_stage(FlexStage::Output, probabilities, node.outputs[0]);
}

}  // namespace subito::onnx
