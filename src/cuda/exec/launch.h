#pragma once

#include <optional>
#include <span>
#include <vector>

#include "cuda/codegen/kernel.h"
#include "cuda/driver/gpu.h"
#include "cuda/vendor/library.h"

namespace subito::cuda {

struct LibraryCall {
  const LibraryPlan* plan = nullptr;
  LibraryPlan::Pointers pointers{};
  void* workspace = nullptr;
};

struct KernelCall {
  CUfunction function = nullptr;
  Launch launch;
  std::optional<LibraryCall> library{};  ///< It goes before the kernel.

  bool has_kernel() const { return launch.blocks != 0; }
  bool is_empty() const { return !has_kernel() && !library; }
  /// Whether a graph's node for this call can be made into the other.
  bool has_node_like(const KernelCall& other) const;
  /// Whether its kernel may run beside a neighbour's start or end.
  bool can_overlap() const { return has_kernel() && !launch.cooperative; }
};

/// Where the GPU allows, the kernel may start before the one in front of it has ended, unless that
/// is a library's.
void launch(const KernelCall& call, const GpuInfo& gpu, CUstream stream,
            const KernelCall* previous = nullptr);

/// Calls in a row, as a CUDA graph. It is built from explicit nodes, since a stream capture would
/// make a synchronisation on any other thread of the host program fail. So a library's call is made
/// anew by each replay, between two graphs.
class CallGraph {
 public:
  /// The first `head` calls are a graph of their own, which runs while the rest is updated.
  CallGraph(std::span<const KernelCall> calls, const GpuInfo& gpu, size_t head = 0);

  /// Does ahead of time what the first replay would have to.
  void upload(CUstream stream) const;
  void replay(CUstream stream) const;
  /// The same, with new `calls` at the ascending indices `changed`. Each has a node like the old
  /// one's. Replays already begun keep the old ones.
  void replay(CUstream stream, std::span<const KernelCall> calls, std::span<const size_t> changed);

 private:
  /// A library call, then a graph. Either may be missing.
  struct Piece {
    std::optional<LibraryCall> library{};
    Owned<CUgraph, &Driver::cuGraphDestroy> graph{};
    Owned<CUgraphExec, &Driver::cuGraphExecDestroy> executable{};

    void replay(CUstream stream) const;
  };
  struct Place {
    size_t piece = 0;
    CUgraphNode kernel = nullptr;
  };

  CUgraph last_graph();
  void update(size_t index, const KernelCall& call);

  std::vector<Piece> pieces_;
  std::vector<Place> places_;  ///< By call.
};

}  // namespace subito::cuda
