#include "engine/inspect/explainer.h"

#include <algorithm>
#include <set>

#include "base/checked.h"
#include "base/error.h"
#include "engine/host_ops/host_kernel.h"
#include "engine/host_ops/registry.h"

namespace subito::engine {
namespace {

using Kind = Command::Kind;
using Role = Explanation::Node::Role;
using Verdict = std::pair<Role, std::string_view>;

Verdict verdict_on(Disposition disposition) {
  switch (disposition) {
    case Disposition::Folded: return {Role::Folded, "it follows from constants"};
    case Disposition::Sizes: return {Role::Sizes, "it is arithmetic on sizes"};
    case Disposition::View: return {Role::View, "its result is its input, read another way"};
    case Disposition::InPlace: return {Role::View, "its parts are written or read in place"};
    case Disposition::Inlined: return {Role::Sizes, "its branch is known before the kernels run"};
    case Disposition::Unread: return {Role::NotNeeded, "only its shape is used, if anything"};
    case Disposition::Redundant: break;
  }
  return {Role::NotNeeded, "the result is the same without it"};
}

Verdict verdict_on(const onnx::Dissolved& node) {
  if (node.op_type == "Constant") return {Role::Folded, "it is a constant"};
  if (node.op_type == "Identity") return {Role::View, "its result is its input"};
  return {Role::NotNeeded, "an earlier node gives the same"};
}

std::string_view why_on_host(const Command& command) {
  if (command.kind == Kind::Branch) return "the host reads its condition and takes a branch";
  if (command.node->kernel) return command.node->kernel->reason;
  if (command.body) return "the host runs its body again and again";
  return only_moves_tensors(*command.node)
             ? "the host keeps the list, and the tensors stay where they are"
             : "text is handled on the host";
}

/// No step reads a constant that was only the source of a packed one.
int64_t weight_bytes(const ir::Schedule& schedule) {
  std::set<int> read;
  for (const ir::Step& step : schedule.steps) {
    std::ranges::copy(ir::buffers_read(step), std::inserter(read, read.end()));
  }
  int64_t bytes = 0;
  for (const int index : read) {
    const ir::Buffer& buffer = schedule.buffers[index];
    if (buffer.kind == ir::Buffer::Kind::Constant) bytes += buffer.bytes().constant();
  }
  return bytes;
}

std::vector<Explanation::Temporary> list_temporaries(const ir::Schedule& schedule,
                                                     const MemoryPlan::Layout& layout,
                                                     std::span<const int64_t> symbols,
                                                     const ShapeFormulas::Texts& formulas,
                                                     size_t kernel) {
  std::vector<Explanation::Temporary> temporaries;
  std::unordered_map<int, size_t> indices;
  for (const ir::Step& step : schedule.steps) {
    if (!step.runs_at(symbols)) continue;
    for (const std::vector<int>& used : {ir::buffers_read(step), ir::buffers_written(step)}) {
      for (const int id : used) {
        const ir::Buffer& buffer = schedule.buffers[id];
        if (buffer.kind != ir::Buffer::Kind::Temporary) continue;
        const auto [index, is_new] = indices.emplace(id, temporaries.size());
        if (is_new) {
          const ir::Dim bytes = buffer.bytes();
          temporaries.push_back(
              {to_formula(bytes, formulas), bytes.evaluate(symbols), layout.offsets[id], kernel});
        }
        temporaries[index->second].last_kernel = kernel;
      }
    }
    ++kernel;
  }
  return temporaries;
}

}  // namespace

Explainer::Explainer(const onnx::Model& model, const Plan& plan, Device device,
                     std::string unreached)
    : model_(model), plan_(plan), unreached_(std::move(unreached)), result_{.device = device} {
  list_nodes(model.graph, "");
}

void Explainer::list_nodes(const onnx::Graph& graph, const std::string& path) {
  const auto name_of = [&](Slot slot) { return slot != kOmitted ? model_.names[slot] : ""; };
  const auto is_needed = [&](Slot slot) { return slot != kOmitted && plan_.needed[slot]; };
  for (const onnx::Node& node : graph.nodes) {
    const bool needed = std::ranges::any_of(node.outputs, is_needed);
    node_indices_[&node] = result_.nodes.size();
    result_.nodes.push_back({.op_type = node.op_type,
                             .name = node.name,
                             .output = name_of(node.outputs.empty() ? kOmitted : node.outputs[0]),
                             .graph = path,
                             .role = needed ? Role::NotReached : Role::NotNeeded,
                             .device = result_.device,
                             .reason = needed ? unreached_ : "no output depends on it"});
    if (needed && find_host_step(node) != nullptr && !only_moves_tensors(node)) {
      result_.nodes.back().device = Device::cpu();
    }
    for (const auto& [name, subgraph] : node.subgraphs) {
      list_nodes(subgraph, fmt::format("{}{}{}/{}", path, path.empty() ? "" : "/",
                                       label_of(model_, node), name));
    }
  }
  for (const onnx::Dissolved& node : graph.dissolved) {
    const auto [role, reason] = verdict_on(node);
    result_.nodes.push_back({node.op_type,
                             node.name,
                             name_of(node.output),
                             path,
                             role,
                             result_.device,
                             {},
                             std::string(reason)});
  }
}

void Explainer::assign(const onnx::Node& node, Role role, std::string_view reason) {
  Explanation::Node& entry = result_.nodes[node_indices_.at(&node)];
  if (role >= entry.role) return;
  entry.role = role;
  entry.reason = reason;
  if (role == Role::Host && !only_moves_tensors(node)) entry.device = Device::cpu();
}

void Explainer::on_start(Frame& frame) {
  frame_ = &frame;
  for (const auto* ports : {&model_.graph.inputs, &model_.overridable}) {
    for (const onnx::Port& port : *ports) {
      const SlotValue* held = frame.find(port.slot);
      if (held == nullptr || held->kind == SlotValue::Kind::Constant) continue;
      if (const auto* tensor = std::get_if<Tensor>(&held->value))
        formulas_.add_input(port, *tensor);
    }
  }
}

void Explainer::on_segment(const Block& block, Position position,
                           const std::shared_ptr<const Variant>& variant,
                           std::span<const int64_t> symbols) {
  const auto [entry, is_new] = seen_.try_emplace(variant);
  Seen& seen = entry->second;
  if (is_new) {
    seen = {result_.segments.size(), result_.kernels.size(),
            formulas_.add_segment(*variant, symbols, *block.code[position.index].node)};
    for (const auto& [node, disposition] : variant->provenance.stepless) {
      const auto [role, reason] = verdict_on(disposition);
      assign(*node, role, reason);
    }
  }
  if (!variant->program) return;
  const Program& program = *variant->program;
  symbols = symbols.first(variant->program_symbol_count);
  if (is_new) {
    add_kernels(*variant, symbols);
    result_.segments.push_back({.end = why_it_ends(block, variant->next),
                                .weight_bytes = weight_bytes(program.schedule())});
  }
  Explanation::Segment& segment = result_.segments[seen.segment];
  const MemoryPlan::Layout layout = program.memory().evaluate(symbols);
  if (++segment.runs == 1 || layout.bytes > segment.arena_bytes) {
    segment.arena_bytes = layout.bytes;
    segment.temporaries =
        list_temporaries(program.schedule(), layout, symbols, seen.symbols, seen.first_kernel);
  }
}

void Explainer::add_kernels(const Variant& variant, std::span<const int64_t> symbols) {
  const std::vector<ir::Step>& steps = variant.program->schedule().steps;
  std::vector<std::string> methods = frame_->context().describe(*variant.program, symbols);
  for (size_t index = 0; index < steps.size(); ++index) {
    if (!steps[index].runs_at(symbols)) continue;
    const Provenance::Step& step = variant.provenance.steps[index];
    Explanation::Kernel kernel{name_of(model_, step), std::string(step.op_type),
                               std::string(kind_of(steps[index])), std::move(methods[index]),
                               result_.segments.size()};
    for (const onnx::Node* node : step.nodes) {
      assign(*node, Role::Kernel, "");
      kernel.nodes.push_back(node_indices_.at(node));
      result_.nodes[kernel.nodes.back()].kernels.push_back(result_.kernels.size());
    }
    result_.kernels.push_back(std::move(kernel));
  }
  for (const auto& [node, text] : variant.provenance.remarks) {
    result_.nodes[node_indices_.at(node)].reason = text;
  }
}

std::string Explainer::why_it_ends(const Block& block, Position next) const {
  if (next.index == block.code.size()) {
    return &block == &plan_.main ? "the model ends" : "the body of a loop ends";
  }
  const Command& command = block.code[next.index];
  const std::string node = mention(*command.node);
  if (next.resumed) return fmt::format("the size of {} depends on the data", node);
  switch (command.kind) {
    case Kind::Host: return fmt::format("{} is a host step", node);
    case Kind::Move:
    case Kind::Join: return fmt::format("a branch of {} ends", node);
    default: return fmt::format("{} needs a value that only a run can give", node);
  }
}

void Explainer::on_interpreted(const Command& command, Clock::time_point /*start*/) {
  if (command.kind == Kind::Move || command.kind == Kind::Join) return;
  assign(*command.node, Role::Host, why_on_host(command));
}

void Explainer::expect_host_steps(const Block& block) {
  for (const Command& command : block.code) {
    if (command.kind == Kind::Host) on_interpreted(command, {});
    if (command.body) expect_host_steps(*command.body);
  }
}

void Explainer::on_movement(Movement kind, size_t bytes, Occasion occasion) {
  std::string cause = cause_of(kind, occasion);
  const auto [index, is_new] =
      transfer_indices_.try_emplace({kind, cause}, result_.transfers.size());
  if (is_new) result_.transfers.push_back({kind, std::move(cause)});
  Explanation::Transfer& transfer = result_.transfers[index->second];
  ++transfer.count;
  transfer.bytes += static_cast<int64_t>(bytes);
}

std::string Explainer::cause_of(Movement kind, Occasion occasion) const {
  const auto [command, slot] = occasion;
  const bool is_named = slot != kOmitted && slot < std::ssize(model_.names);
  const std::string value = is_named ? fmt::format("\"{}\"", model_.names[slot]) : "a value";
  if (command == nullptr) {
    if (kind == Movement::Wait) return "the outputs are complete when the run returns";
    if (kind == Movement::Download) return fmt::format("the output {} goes to the host", value);
    return fmt::format("the output {} was not computed where the caller wants it", value);
  }
  const std::string node = mention(*command->node);
  if (kind == Movement::Upload && is_named) return fmt::format("{} is on the host", value);
  if (kind == Movement::Upload) return fmt::format("{} needs a value from the host", node);
  if (kind == Movement::Copy) return fmt::format("{} moves a tensor", node);
  if (command->kind != Kind::Lower) return fmt::format("{} reads {} on the host", node, value);
  return fmt::format("what follows from {} on depends on {}", node, is_named ? value : "its count");
}

std::string Explainer::mention(const onnx::Node& node) const {
  return fmt::format("{} \"{}\"", node.op_type, label_of(model_, node));
}

Explanation Explainer::finish() && {
  for (const onnx::Port& port : model_.graph.inputs) {
    result_.inputs.push_back(formulas_.describe(port));
  }
  for (const onnx::Port& port : model_.graph.outputs) {
    result_.outputs.push_back(formulas_.describe(port));
  }
  result_.sizes = formulas_.sizes();
  return std::move(result_);
}

}  // namespace subito::engine
