#include "session/boundary.h"

#include "base/error.h"
#include "base/text.h"

namespace subito {
namespace {

[[noreturn]] void fail_unknown(std::string_view role, std::string_view name,
                               const std::vector<onnx::Port>& ports) {
  std::vector<std::string> names;
  names.reserve(ports.size());
  for (const onnx::Port& port : ports) names.push_back(quote(port.info.name));
  fail(ErrorCode::InvalidArgument, "the model has no {} named {}. Its {}s are: {}", role,
       quote(name), role, names.empty() ? "none" : join(names, ", "));
}

}  // namespace

Ports::Ports(const onnx::Model& model) : graph_(model.graph) {
  for (const onnx::Port& port : model.graph.inputs) inputs_[port.info.name] = &port;
  for (const onnx::Port& port : model.overridable) inputs_[port.info.name] = &port;
  for (const onnx::Port& port : model.graph.outputs) outputs_[port.info.name] = &port;
}

std::vector<engine::Binding> Ports::bind(const Inputs& inputs, Device device) const {
  std::vector<engine::Binding> bindings;
  bindings.reserve(inputs.size());
  for (const auto& [name, value] : inputs) {
    const auto port = inputs_.find(name);
    if (port == inputs_.end()) fail_unknown("input", name, graph_.inputs);
    bindings.push_back(engine::bind_input(*port->second, value, device));
  }
  return bindings;
}

std::vector<onnx::Slot> Ports::slots_of(std::span<const OutputRequest> requests) const {
  std::vector<onnx::Slot> slots;
  slots.reserve(requests.size());
  for (const OutputRequest& request : requests) {
    const auto port = outputs_.find(request.name);
    if (port == outputs_.end()) fail_unknown("output", request.name, graph_.outputs);
    slots.push_back(port->second->slot);
  }
  return slots;
}

}  // namespace subito
