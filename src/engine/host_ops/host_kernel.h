// Host steps that are made at load for one node, since they have tables to build or code to call.
#pragma once

#include <functional>
#include <span>
#include <string_view>

#include "engine/host_ops/host_node.h"
#include "subito/options.h"

namespace subito::engine {

struct HostKernel {
  /// Any number of threads may call it at once.
  std::function<void(HostNode& node)> run;
  /// What `explain` says of the node.
  std::string_view reason;
  /// If not, it only starts work on the session's device.
  bool computes_on_host = true;
};

/// A node of the model, and the nodes that take its place.
class NodeSetup {
 public:
  NodeSetup(onnx::Model& model, const SessionOptions& options, DeviceKind device, onnx::Node node)
      : node(std::move(node)), model(model), options(options), device(device) {}

  /// A new value, for one of the new nodes to pass to the next.
  Slot add_slot(std::string_view description);
  /// Adds a node of the same operator and name, ahead of `node` or behind it. It runs the kernel.
  onnx::Node& add_before(HostKernel kernel, std::vector<Slot> inputs, std::vector<Slot> outputs);
  onnx::Node& add_after(HostKernel kernel, std::vector<Slot> inputs, std::vector<Slot> outputs);
  /// Makes `node` run a kernel. Without one, it is lowered.
  void set_kernel(HostKernel kernel);

  onnx::Node node;
  onnx::Model& model;
  const SessionOptions& options;
  const DeviceKind device;
  std::vector<onnx::Node> before;
  std::vector<onnx::Node> after;
};

/// An operator whose nodes need a `NodeSetup`.
struct SetupOperator {
  std::string_view domain;
  std::string_view name;
  void (*set_up)(NodeSetup& setup);
  bool on_host = true;
};

/// ai.onnx.ml's tables and maps.
std::span<const SetupOperator> lookup_operators();
/// Its classifiers and tree ensembles, which are lowered but for some steps.
std::span<const SetupOperator> predictor_operators();
/// BeamSearch and its like.
std::span<const SetupOperator> generation_operators();
inline constexpr std::span<const SetupOperator> (*kSetupFamilies[])() = {
    lookup_operators, predictor_operators, generation_operators};

/// Returns false if the options have no custom operator for the node.
bool set_up_custom_operator(NodeSetup& setup);

void make_host_kernels(onnx::Model& model, const SessionOptions& options, DeviceKind device);

/// The step of a node that has a kernel.
void run_host_kernel(HostNode& node);

/// A host input, in memory that is aligned for its elements.
Tensor read_aligned(HostNode& node, size_t index);

}  // namespace subito::engine
