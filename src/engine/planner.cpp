#include "engine/planner.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"
#include "engine/host_ops/registry.h"

namespace subito::engine {
namespace {

using Kind = Command::Kind;

constexpr std::string_view kBranches[] = {"then_branch", "else_branch"};

std::vector<Slot> slots_of(const std::vector<onnx::Port>& ports) {
  std::vector<Slot> slots;
  slots.reserve(ports.size());
  for (const onnx::Port& port : ports) slots.push_back(port.slot);
  return slots;
}

void find_lives(Block& block) {
  for (const Slot slot : block.inputs) block.lives[slot];
  for (size_t index = 0; index < block.code.size(); ++index) {
    const Command& command = block.code[index];
    const auto read = [&](Slot slot) {
      if (block.lives.contains(slot)) block.lives[slot].end = index + 1;
    };
    std::ranges::for_each(command.inputs, read);
    if (command.body) std::ranges::for_each(command.node->reads(), read);
    for (const Slot slot : command.outputs) {
      if (slot != kOmitted) block.lives[slot];
    }
  }
  for (size_t index = 0; index < block.outputs.size(); ++index) {
    if (const auto life = block.lives.find(block.outputs[index]); life != block.lives.end()) {
      ++life->second.listed;
      life->second.output = index;
    }
  }
}

class Planner {
 public:
  Planner(const onnx::Model& model, Plan& plan) : model_(model), plan_(plan) {}

  void run(std::span<const Slot> outputs, std::span<const Slot> overridden) {
    plan_.needed.resize(model_.names.size());
    plan_.first_scratch = static_cast<Slot>(model_.names.size());
    plan_.slot_count = model_.names.size() + Plan::kScratchSlots;
    for (const Slot slot : outputs) need(slot);
    mark_needed(model_.graph);
    for (const auto& [slot, tensor] : model_.constants) {
      if (is_needed(slot))
        plan_.constants[slot] = {tensor, SlotValue::Kind::Constant, SlotValue::kAllAxes};
    }
    plan_.main.inputs = slots_of(model_.graph.inputs);
    for (const Slot slot : overridden) {
      plan_.constants.erase(slot);
      plan_.main.inputs.push_back(slot);
    }
    fill(plan_.main, model_.graph, outputs);
  }

 private:
  bool is_needed(Slot slot) const { return slot != kOmitted && plan_.needed[slot]; }
  bool is_needed(const onnx::Node& node) const {
    return std::ranges::any_of(node.outputs, [&](Slot slot) { return is_needed(slot); });
  }
  void need(Slot slot) {
    if (slot != kOmitted) plan_.needed[slot] = true;
  }

  void mark_needed(const onnx::Graph& graph) {
    for (const onnx::Node& node : graph.nodes | std::views::reverse) {
      if (!is_needed(node)) continue;
      for (const Slot slot : node.inputs) need(slot);
      for (const auto& [name, subgraph] : node.subgraphs) {
        for (size_t index = 0; index < subgraph.outputs.size(); ++index) {
          if (node.is("If") && index < node.outputs.size() && !is_needed(node.outputs[index])) {
            continue;
          }
          need(subgraph.outputs[index].slot);
        }
        mark_needed(subgraph);
      }
    }
  }

  void fill(Block& block, const onnx::Graph& graph, std::span<const Slot> outputs) {
    block.code.reserve(graph.nodes.size());
    emit(block, graph);
    block.outputs = materialize(block, outputs);
    find_lives(block);
  }

  void emit(Block& block, const onnx::Graph& graph) {
    for (const onnx::Node& node : graph.nodes) {
      if (!is_needed(node)) continue;
      try {
        emit(block, node);
      } catch (const Error& error) {
        throw onnx::blame(node, error);
      }
    }
  }

  void emit(Block& block, const onnx::Node& node) {
    if (node.is("If")) {
      emit_if(block, node);
    } else if (const HostStep step = find_host_step(node)) {
      std::vector<Slot> inputs = materialize(block, node.inputs);
      block.code.push_back(
          {Kind::Host, &node, std::move(inputs), node.outputs, 0, step, body(node)});
    } else if (can_defer(node)) {
      for (const Slot slot : node.outputs) {
        if (slot != kOmitted) plan_.deferred[slot] = &node;
      }
    } else {
      block.code.push_back({Kind::Lower, &node, node.inputs, node.outputs});
    }
  }

  std::unique_ptr<const Block> body(const onnx::Node& node) {
    if (node.subgraphs.empty()) return nullptr;
    const onnx::Graph& graph = node.subgraph("body");
    auto block = std::make_unique<Block>();
    block->inputs = slots_of(graph.inputs);
    fill(*block, graph, slots_of(graph.outputs));
    return block;
  }

  void emit_if(Block& block, const onnx::Node& node) {
    if (node.inputs.size() != 1) fail(ErrorCode::InvalidModel, "it needs one input");
    const size_t branch = block.code.size();
    block.code.push_back({Kind::Branch, &node, node.inputs});
    std::vector<size_t> joins;
    for (const std::string_view name : kBranches) {
      const onnx::Graph& graph = node.subgraph(name);
      if (!graph.inputs.empty() || graph.outputs.size() != node.outputs.size()) {
        fail(ErrorCode::InvalidModel, "its {} must have no inputs and {} outputs", name,
             node.outputs.size());
      }
      emit(block, graph);
      for (size_t index = 0; index < node.outputs.size(); ++index) {
        if (!is_needed(node.outputs[index])) continue;
        block.code.push_back(
            {Kind::Move, &node, {graph.outputs[index].slot}, {node.outputs[index]}});
      }
      joins.push_back(block.code.size());
      block.code.push_back({Kind::Join, &node});
    }
    block.code[branch].target = joins[0] + 1;
    for (const size_t join : joins) block.code[join].target = block.code.size();
  }

  bool can_defer(const onnx::Node& node) const {
    const auto is_constant = [&](Slot slot) {
      const auto constant = plan_.constants.find(slot);
      if (constant == plan_.constants.end())
        return slot == kOmitted || plan_.deferred.contains(slot);
      return std::get<Tensor>(constant->second.value).dtype() != DType::String;
    };
    return !is_random(node) && std::ranges::all_of(node.inputs, is_constant);
  }

  /// Gives deferred values slots that a run fills, since only segments can lower them.
  std::vector<Slot> materialize(Block& block, std::span<const Slot> slots) {
    std::vector<Slot> result(slots.begin(), slots.end());
    for (Slot& slot : result) {
      if (!plan_.deferred.contains(slot)) continue;
      const auto filled = static_cast<Slot>(plan_.slot_count++);
      block.code.push_back({Kind::Move, plan_.deferred[slot], {slot}, {filled}});
      slot = filled;
    }
    return result;
  }

  const onnx::Model& model_;
  Plan& plan_;
};

}  // namespace

std::shared_ptr<const Plan> make_plan(const onnx::Model& model, std::span<const Slot> outputs,
                                      std::span<const Slot> overridden) {
  auto plan = std::make_shared<Plan>();
  Planner(model, *plan).run(outputs, overridden);
  return plan;
}

}  // namespace subito::engine
