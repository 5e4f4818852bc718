#pragma once

#include <memory>
#include <vector>

#include "cuda/codegen/planner.h"
#include "cuda/driver/memory.h"
#include "cuda/exec/launch.h"
#include "cuda/jit/module_cache.h"
#include "runtime/memory_plan.h"

namespace subito::cuda {

class LibraryStep;

/// A choice for a step, with the module that it runs, or else a library's way to run it.
struct Selection {
  Choice choice{};
  std::shared_ptr<const Module> module{};
  std::shared_ptr<const LibraryStep> library{};
};

/// Whether SUBITO_CUDA_ISOLATE is set. Each buffer is then an allocation of its own, of its exact
/// size, so that compute-sanitizer sees a kernel that strays from one.
bool isolates_buffers();

/// A plan with its generic kernels loaded and its weights on the GPU.
class CudaProgram : public Program {
 public:
  CudaProgram(KernelPlan plan, ModuleCache& modules, const Budget& budget);

  /// Unlike its address, never that of another program.
  int64_t id() const { return id_; }
  const ir::Schedule& schedule() const override { return plan_.schedule; }
  const MemoryPlan& memory() const override { return memory_; }
  size_t step_count() const { return plan_.kernels.size(); }
  const Kernel& kernel(size_t step) const { return *plan_.kernels[step]; }
  /// By buffer, with only the constants filled in.
  const std::vector<uint64_t>& constant_addresses() const { return addresses_; }

  /// A buffer that is an input or an output, and the steps that touch it.
  struct Boundary {
    int buffer;
    std::vector<size_t> steps;
  };
  const std::vector<Boundary>& boundaries() const { return boundaries_; }

  /// The generic tier's choice for these sizes.
  Selection select(size_t step, Symbols symbols) const;
  KernelCall call(size_t step, const Selection& selection, const Bindings& bindings) const;

 private:
  /// Returns the modules of the setup steps.
  std::vector<std::shared_ptr<const Module>> load_modules(ModuleCache& modules);
  void place_constants(const Budget& budget, CUstream stream);
  void run_setup(std::span<const std::shared_ptr<const Module>> modules, const Budget& budget,
                 CUstream stream);
  void find_boundaries();

  int64_t id_;
  KernelPlan plan_;
  MemoryPlan memory_;
  std::vector<std::vector<std::shared_ptr<const Module>>> generic_;  ///< By step and variant.
  std::vector<std::unique_ptr<DeviceMemory>> weights_;
  std::vector<uint64_t> addresses_;
  std::vector<Boundary> boundaries_;
};

}  // namespace subito::cuda
