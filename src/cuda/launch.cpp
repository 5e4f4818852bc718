#include "cuda/launch.h"

#include <array>

#include "base/environment.h"

namespace subito::cuda {
namespace {

bool no_pdl() {
  static const bool off = !environment_variable("SUBITO_X_NOPDL").empty();
  return off;
}

/// The driver only reads these, and reads as many as the kernel has parameters.
std::array<void*, 2> arguments(const Launch& launch) {
  void* body = const_cast<uint64_t*>(launch.body.data());
  return {launch.problem.empty() ? body : const_cast<uint64_t*>(launch.problem.data()), body};
}

CUlaunchAttributeValue cluster_of(const Launch& launch) {
  CUlaunchAttributeValue value{};
  value.clusterDim = {1, 1, static_cast<unsigned>(launch.splits)};
  return value;
}

CUDA_KERNEL_NODE_PARAMS node_parameters(const KernelCall& call, std::array<void*, 2>& arguments) {
  CUDA_KERNEL_NODE_PARAMS parameters{};
  parameters.func = call.function;
  parameters.gridDimX = checked_int(call.launch.blocks);
  parameters.gridDimY = 1;
  parameters.gridDimZ = call.launch.splits;
  parameters.blockDimX = call.launch.width;
  parameters.blockDimY = call.launch.height;
  parameters.blockDimZ = 1;
  parameters.sharedMemBytes = call.launch.shared_bytes;
  parameters.kernelParams = arguments.data();
  return parameters;
}

}  // namespace

void launch(const KernelCall& call, const GpuInfo& gpu, CUstream stream) {
  if (call.is_empty()) return;
  std::array<void*, 2> pointers = arguments(call.launch);
  const CUDA_KERNEL_NODE_PARAMS node = node_parameters(call, pointers);
  std::array<CUlaunchAttribute, 2> attributes{};
  CUlaunchConfig config{
      node.gridDimX,  node.gridDimY,       node.gridDimZ, node.blockDimX,    node.blockDimY,
      node.blockDimZ, node.sharedMemBytes, stream,        attributes.data(), 0};
  if (gpu.has_dependent_launch() && !no_pdl()) {
    attributes[config.numAttrs].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    attributes[config.numAttrs++].value.programmaticStreamSerializationAllowed = 1;
  }
  if (call.launch.clustered) {
    attributes[config.numAttrs].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    attributes[config.numAttrs++].value = cluster_of(call.launch);
  }
  SUBITO_CUDA(cuLaunchKernelEx, &config, call.function, pointers.data(), nullptr);
}

CallGraph::CallGraph(std::span<const KernelCall> calls, const GpuInfo& gpu) : nodes_(calls.size()) {
  CUgraph graph = nullptr;
  SUBITO_CUDA(cuGraphCreate, &graph, 0);
  graph_.reset(graph);
  const bool overlap =
      gpu.has_dependent_launch() && driver().cuGraphAddDependencies_v2 != nullptr && !no_pdl();
  CUgraphNode previous = nullptr;
  for (size_t index = 0; index < calls.size(); ++index) {
    const KernelCall& call = calls[index];
    if (call.is_empty()) continue;
    std::array<void*, 2> pointers = arguments(call.launch);
    const CUDA_KERNEL_NODE_PARAMS parameters = node_parameters(call, pointers);
    CUgraphNode& node = nodes_[index];
    SUBITO_CUDA(cuGraphAddKernelNode, &node, graph, &previous,
                previous != nullptr && !overlap ? 1 : 0, &parameters);
    if (call.launch.clustered) {
      const CUlaunchAttributeValue cluster = cluster_of(call.launch);
      SUBITO_CUDA(cuGraphKernelNodeSetAttribute, node, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                  &cluster);
    }
    if (previous != nullptr && overlap) {
      CUgraphEdgeData edge{};
      edge.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
      edge.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
      SUBITO_CUDA(cuGraphAddDependencies_v2, graph, &previous, &node, &edge, 1);
    }
    previous = node;
  }
  CUgraphExec executable = nullptr;
  SUBITO_CUDA(cuGraphInstantiateWithFlags, &executable, graph, 0);
  executable_.reset(executable);
}

void CallGraph::update(size_t index, const KernelCall& call) {
  if (call.is_empty()) return;
  std::array<void*, 2> pointers = arguments(call.launch);
  const CUDA_KERNEL_NODE_PARAMS parameters = node_parameters(call, pointers);
  SUBITO_CUDA(cuGraphExecKernelNodeSetParams, executable_.get(), nodes_[index], &parameters);
}

void CallGraph::upload(CUstream stream) const {
  SUBITO_CUDA(cuGraphUpload, executable_.get(), stream);
}
void CallGraph::replay(CUstream stream) const {
  SUBITO_CUDA(cuGraphLaunch, executable_.get(), stream);
}

}  // namespace subito::cuda
