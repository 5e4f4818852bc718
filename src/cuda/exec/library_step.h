#pragma once

#include <map>
#include <memory>
#include <vector>

#include "cuda/exec/launch.h"
#include "cuda/exec/program.h"
#include "cuda/vendor/match_step.h"

namespace subito::cuda {

/// A region that is no step of the program, as a kernel. It may use `LibraryMatch::kScratch`.
class SideKernel {
 public:
  SideKernel(ir::Region region, const CudaProgram& program, DType scratch_dtype,
             ModuleCache& modules);
  KernelCall call(const Bindings& bindings) const;

 private:
  std::vector<int> buffers_;  ///< The program's, for each of the kernel's.
  std::unique_ptr<const Kernel> kernel_;
  std::shared_ptr<const Module> module_;
};

/// A step that a library runs, at one set of sizes. Immutable.
class LibraryStep {
 public:
  /// The memory that holds each of a match's `copies`.
  using Copies = std::map<LibraryProblem::Role, std::shared_ptr<const DeviceMemory>>;

  LibraryStep(const CudaProgram& program, LibraryMatch match,
              std::shared_ptr<const LibraryPlan> plan, Copies copies, ModuleCache& modules);

  bool is_cudnn() const { return match_.problem.operation != LibraryProblem::Operation::MatMul; }
  /// How much it needs at `Bindings::library_scratch`.
  size_t scratch_bytes() const { return workspace_offset() + plan_->workspace_bytes(); }
  KernelCall call(const Bindings& bindings) const;

 private:
  size_t workspace_offset() const;

  LibraryMatch match_;
  std::shared_ptr<const LibraryPlan> plan_;
  Copies copies_;
  std::optional<SideKernel> finish_;
};

/// Fills new memory with one of a match's `copies`, and waits.
std::shared_ptr<const DeviceMemory> make_copy(ir::Region region, DType dtype,
                                              const CudaProgram& program, ModuleCache& modules,
                                              const Budget& budget);

}  // namespace subito::cuda
