#include "engine/host_ops/host_kernel.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"

namespace subito::engine {
namespace {

onnx::Node part_of(const onnx::Node& whole, HostKernel kernel, std::vector<Slot> inputs,
                   std::vector<Slot> outputs) {
  return {.op_type = whole.op_type,
          .domain = whole.domain,
          .name = whole.name,
          .opset = whole.opset,
          .inputs = std::move(inputs),
          .outputs = std::move(outputs),
          .kernel = std::make_shared<HostKernel>(std::move(kernel))};
}

void set_up(NodeSetup& setup) {
  if (set_up_custom_operator(setup) || setup.node.domain.empty()) return;
  for (const auto family : kSetupFamilies) {
    for (const SetupOperator& row : family()) {
      if (row.name == setup.node.op_type && row.domain == setup.node.domain) {
        return row.set_up(setup);
      }
    }
  }
}

void set_up(onnx::Graph& graph, onnx::Model& model, const SessionOptions& options,
            DeviceKind device) {
  std::vector<onnx::Node> nodes;
  nodes.reserve(graph.nodes.size());
  for (onnx::Node& node : graph.nodes) {
    for (auto& [name, subgraph] : node.subgraphs) set_up(subgraph, model, options, device);
    NodeSetup setup(model, options, device, std::move(node));
    try {
      set_up(setup);
    } catch (const Error& error) {
      throw onnx::blame(setup.node, error);
    }
    std::ranges::move(setup.before, std::back_inserter(nodes));
    nodes.push_back(std::move(setup.node));
    std::ranges::move(setup.after, std::back_inserter(nodes));
  }
  graph.nodes = std::move(nodes);
}

}  // namespace

Slot NodeSetup::add_slot(std::string_view description) {
  model.names.push_back(fmt::format("{}'s {}", node.op_type, description));
  return static_cast<Slot>(model.names.size() - 1);
}

onnx::Node& NodeSetup::add_before(HostKernel kernel, std::vector<Slot> inputs,
                                  std::vector<Slot> outputs) {
  return before.emplace_back(
      part_of(node, std::move(kernel), std::move(inputs), std::move(outputs)));
}

onnx::Node& NodeSetup::add_after(HostKernel kernel, std::vector<Slot> inputs,
                                 std::vector<Slot> outputs) {
  return after.emplace_back(
      part_of(node, std::move(kernel), std::move(inputs), std::move(outputs)));
}

void NodeSetup::set_kernel(HostKernel kernel) {
  node.kernel = std::make_shared<HostKernel>(std::move(kernel));
}

void make_host_kernels(onnx::Model& model, const SessionOptions& options, DeviceKind device) {
  set_up(model.graph, model, options, device);
}

void run_host_kernel(HostNode& node) {
  const HostKernel& kernel = *node.node().kernel;
  if (kernel.computes_on_host && node.frame().device().kind != DeviceKind::Cpu) {
    ++node.frame().counters().host_nodes;
  }
  kernel.run(node);
}

Tensor read_aligned(HostNode& node, size_t index) {
  const Tensor& tensor = node.read(index);
  const size_t alignment = std::min(element_size(tensor.dtype()), sizeof(int64_t));
  if (reinterpret_cast<uintptr_t>(tensor.data()) % alignment == 0) return tensor;
  Tensor aligned(tensor.dtype(), tensor.shape());
  std::memcpy(aligned.data(), tensor.data(), tensor.byte_size());
  return aligned;
}

}  // namespace subito::engine
