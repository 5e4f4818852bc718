#include "cuda/exec/launch.h"

#include <array>

#include <tuple>
#include "base/error.h"

namespace subito::cuda {
namespace {

/// The driver only reads these, and reads as many as the kernel has parameters.
std::array<void*, 2> arguments(const Launch& launch) {
  void* body = const_cast<uint64_t*>(launch.body.data());
  return {launch.problem.empty() ? body : const_cast<uint64_t*>(launch.problem.data()), body};
}

CUlaunchAttributeValue cluster_of(const Launch& launch) {
  CUlaunchAttributeValue value{};
  value.clusterDim = {launch.paired ? 2U : 1U, 1, static_cast<unsigned>(launch.split_k)};
  return value;
}

CUDA_KERNEL_NODE_PARAMS node_parameters(const KernelCall& call, std::array<void*, 2>& arguments) {
  CUDA_KERNEL_NODE_PARAMS parameters{};
  parameters.func = call.function;
  parameters.gridDimX = checked_int(call.launch.blocks);
  parameters.gridDimY = 1;
  parameters.gridDimZ = call.launch.split_k;
  parameters.blockDimX = call.launch.width;
  parameters.blockDimY = call.launch.height;
  parameters.blockDimZ = 1;
  parameters.sharedMemBytes = call.launch.shared_bytes;
  parameters.kernelParams = arguments.data();
  return parameters;
}

void run(const LibraryCall& call, CUstream stream) {
  call.plan->run(call.pointers, call.workspace, stream);
}

/// With `overlap`, it may start before `previous` has ended.
CUgraphNode add_kernel(CUgraph graph, const KernelCall& call, CUgraphNode previous, bool overlap) {
  std::array<void*, 2> pointers = arguments(call.launch);
  const CUDA_KERNEL_NODE_PARAMS parameters = node_parameters(call, pointers);
  CUgraphNode node = nullptr;
  SUBITO_CUDA(cuGraphAddKernelNode, &node, graph, &previous,
              previous != nullptr && !overlap ? 1 : 0, &parameters);
  if (call.launch.clustered || call.launch.paired) {
    const CUlaunchAttributeValue cluster = cluster_of(call.launch);
    SUBITO_CUDA(cuGraphKernelNodeSetAttribute, node, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                &cluster);
  }
  if (call.launch.cooperative) {
    CUlaunchAttributeValue value{};
    value.cooperative = 1;
    SUBITO_CUDA(cuGraphKernelNodeSetAttribute, node, CU_LAUNCH_ATTRIBUTE_COOPERATIVE, &value);
  }
  if (previous != nullptr && overlap) {
    CUgraphEdgeData edge{};
    edge.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
    edge.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
    SUBITO_CUDA(cuGraphAddDependencies_v2, graph, &previous, &node, &edge, 1);
  }
  return node;
}

}  // namespace

bool KernelCall::has_node_like(const KernelCall& other) const {
  const auto form = [](const KernelCall& call) {
    const Launch& it = call.launch;
    return std::tuple(call.function, call.has_kernel(), call.library.has_value(), it.cooperative,
                      it.clustered ? it.split_k : 0);
  };
  return form(*this) == form(other);
}

void launch(const KernelCall& call, const GpuInfo& gpu, CUstream stream,
            const KernelCall* previous) {
  if (call.library) run(*call.library, stream);
  if (!call.has_kernel()) return;
  const bool overlaps =
      !call.library && call.can_overlap() && (previous == nullptr || previous->can_overlap());
  std::array<void*, 2> pointers = arguments(call.launch);
  const CUDA_KERNEL_NODE_PARAMS node = node_parameters(call, pointers);
  std::array<CUlaunchAttribute, 2> attributes{};
  CUlaunchConfig config{
      node.gridDimX,  node.gridDimY,       node.gridDimZ, node.blockDimX,    node.blockDimY,
      node.blockDimZ, node.sharedMemBytes, stream,        attributes.data(), 0};
  if (overlaps && gpu.has_pdl()) {
    attributes[config.numAttrs].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    attributes[config.numAttrs++].value.programmaticStreamSerializationAllowed = 1;
  }
  if (call.launch.clustered || call.launch.paired) {
    attributes[config.numAttrs].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    attributes[config.numAttrs++].value = cluster_of(call.launch);
  }
  if (call.launch.cooperative) {
    attributes[config.numAttrs].id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
    attributes[config.numAttrs++].value.cooperative = 1;
  }
  SUBITO_CUDA(cuLaunchKernelEx, &config, call.function, pointers.data(), nullptr);
}

CUgraph CallGraph::last_graph() {
  if (!pieces_.back().graph) {
    CUgraph graph = nullptr;
    SUBITO_CUDA(cuGraphCreate, &graph, 0);
    pieces_.back().graph.reset(graph);
  }
  return pieces_.back().graph.get();
}

CallGraph::CallGraph(std::span<const KernelCall> calls, const GpuInfo& gpu, size_t head)
    : pieces_(1) {
  const bool overlap = gpu.has_pdl() && driver().cuGraphAddDependencies_v2 != nullptr;
  CUgraphNode previous = nullptr;
  bool follows_kernel = false;
  for (const KernelCall& call : calls) {
    if (call.library || (head > 0 && places_.size() == head)) {
      pieces_.push_back({call.library});
      previous = nullptr;
      follows_kernel = false;
    }
    if (call.has_kernel()) {
      previous =
          add_kernel(last_graph(), call, previous, overlap && follows_kernel && call.can_overlap());
      follows_kernel = call.can_overlap();
    }
    places_.push_back({pieces_.size() - 1, call.has_kernel() ? previous : nullptr});
  }
  for (Piece& piece : pieces_) {
    if (!piece.graph) continue;
    CUgraphExec executable = nullptr;
    SUBITO_CUDA(cuGraphInstantiateWithFlags, &executable, piece.graph.get(), 0);
    piece.executable.reset(executable);
  }
}

void CallGraph::update(size_t index, const KernelCall& call) {
  Piece& piece = pieces_[places_[index].piece];
  if (call.library) piece.library = call.library;
  if (!call.has_kernel()) return;
  std::array<void*, 2> pointers = arguments(call.launch);
  const CUDA_KERNEL_NODE_PARAMS parameters = node_parameters(call, pointers);
  SUBITO_CUDA(cuGraphExecKernelNodeSetParams, piece.executable.get(), places_[index].kernel,
              &parameters);
}

void CallGraph::upload(CUstream stream) const {
  for (const Piece& piece : pieces_) {
    if (piece.executable) SUBITO_CUDA(cuGraphUpload, piece.executable.get(), stream);
  }
}

void CallGraph::Piece::replay(CUstream stream) const {
  if (library) run(*library, stream);
  if (executable) SUBITO_CUDA(cuGraphLaunch, executable.get(), stream);
}

void CallGraph::replay(CUstream stream) const {
  for (const Piece& piece : pieces_) piece.replay(stream);
}

void CallGraph::replay(CUstream stream, std::span<const KernelCall> calls,
                       std::span<const size_t> changed) {
  auto next = changed.begin();
  for (size_t piece = 0; piece < pieces_.size(); ++piece) {
    for (; next != changed.end() && places_[*next].piece == piece; ++next)
      update(*next, calls[*next]);
    pieces_[piece].replay(stream);
  }
}

}  // namespace subito::cuda
