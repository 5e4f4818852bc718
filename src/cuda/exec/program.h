#pragma once

#include <memory>
#include <vector>

#include "cuda/codegen/planner.h"
#include "cuda/driver/memory.h"
#include "cuda/exec/free_sizes.h"
#include "cuda/exec/launch.h"
#include "cuda/exec/weights.h"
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

/// A program, and the values of its symbols but for the free ones.
using ShapeKey = std::pair<int64_t, std::vector<int64_t>>;

/// A plan with, after `load`, its generic kernels and its weights on the GPU.
class CudaProgram : public Program {
 public:
  explicit CudaProgram(KernelPlan plan);

  /// Before `load`: all that it may have to compile.
  std::vector<std::string> sources() const;
  void load(ModuleCache& modules, WeightAccount& account);

  /// Unlike its address, never that of another program.
  int64_t id() const { return id_; }
  const ir::Schedule& schedule() const override { return plan_.schedule; }
  const MemoryPlan& memory() const override { return memory_; }
  size_t step_count() const { return plan_.kernels.size(); }
  const Kernel& kernel(size_t step) const { return *plan_.kernels[step]; }
  /// By buffer, with only the constants filled in.
  const std::vector<uint64_t>& constant_addresses() const { return weights_.addresses; }
  const FreeSizes& free_sizes() const { return free_sizes_; }
  ShapeKey key(Symbols symbols) const { return {id_, free_sizes_.without_free(symbols)}; }

  /// A buffer that is an input or an output, and the steps that touch it.
  struct Boundary {
    int buffer;
    std::vector<size_t> steps;
  };
  const std::vector<Boundary>& boundaries() const { return boundaries_; }

  /// The generic tier's choice for these sizes.
  Selection select(size_t step, Symbols symbols) const;
  /// Empty for a step that does not run at these sizes.
  KernelCall call(size_t step, const Selection& selection, const Bindings& bindings) const;

 private:
  /// Returns the modules of `more`.
  std::vector<std::shared_ptr<const Module>> load_modules(ModuleCache& modules,
                                                          const std::vector<std::string>& more);
  void find_boundaries();
  /// None for a step that runs at no size.
  std::vector<int> generic_variants(size_t step) const;
  std::vector<std::string> generic_sources() const;

  int64_t id_;
  KernelPlan plan_;
  MemoryPlan memory_;
  std::vector<std::vector<std::shared_ptr<const Module>>> generic_;  ///< By step and variant.
  FreeSizes free_sizes_;
  Weights weights_;
  std::vector<Boundary> boundaries_;
};

}  // namespace subito::cuda
