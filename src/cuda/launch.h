#pragma once

#include <span>
#include <vector>

#include "cuda/gpu.h"
#include "cuda/kernels/kernel.h"

namespace subito::cuda {

struct KernelCall {
  CUfunction function = nullptr;
  Launch launch;

  bool is_empty() const { return launch.blocks == 0; }
};

/// Where the GPU allows, the kernel may start before the one in front of it has ended.
void launch(const KernelCall& call, const GpuInfo& gpu, CUstream stream);

/// Calls in a row, as a CUDA graph. It is built from explicit nodes, since a stream capture would
/// make a synchronisation on any other thread of the host program fail.
class CallGraph {
 public:
  CallGraph(std::span<const KernelCall> calls, const GpuInfo& gpu);

  /// Gives call number `index` new arguments. Replays already begun keep the old ones.
  void update(size_t index, const KernelCall& call);
  /// Does ahead of time what the first replay would have to.
  void upload(CUstream stream) const;
  void replay(CUstream stream) const;

 private:
  Owned<CUgraph, &Driver::cuGraphDestroy> graph_;
  Owned<CUgraphExec, &Driver::cuGraphExecDestroy> executable_;
  std::vector<CUgraphNode> nodes_;  ///< Null for an empty call.
};

}  // namespace subito::cuda
