#pragma once

#include <map>
#include <memory>
#include <vector>

#include "cuda/launch.h"
#include "cuda/libraries/offer.h"
#include "cuda/program.h"

namespace subito::cuda {

/// A region that is no step of the program, as a kernel. It may use `Offer::kScratch`.
class SideKernel {
 public:
  SideKernel(ir::Region region, const CudaProgram& program, DType scratch_dtype, Modules& modules);
  KernelCall call(const Bindings& bindings) const;

 private:
  std::vector<int> buffers_;  ///< The program's, for each of the kernel's.
  std::unique_ptr<const Kernel> kernel_;
  std::shared_ptr<const Module> module_;
};

/// A step that a library runs, at one set of sizes. Immutable.
class LibraryStep {
 public:
  /// The memory that holds each of an offer's `copies`.
  using Copies = std::map<LibraryProblem::Role, std::shared_ptr<const DeviceMemory>>;

  LibraryStep(const CudaProgram& program, Offer offer, std::shared_ptr<const LibraryPlan> plan,
              Copies copies, Modules& modules);

  bool is_cudnn() const { return offer_.problem.operation != LibraryProblem::Operation::MatMul; }
  /// How much it needs at `Bindings::library_scratch`.
  size_t scratch_bytes() const { return workspace_offset() + plan_->workspace_bytes(); }
  KernelCall call(const Bindings& bindings) const;

 private:
  size_t workspace_offset() const;

  Offer offer_;
  std::shared_ptr<const LibraryPlan> plan_;
  Copies copies_;
  std::optional<SideKernel> finish_;
};

/// Fills new memory with one of an offer's `copies`, and waits.
std::shared_ptr<const DeviceMemory> make_copy(ir::Region region, DType dtype,
                                              const CudaProgram& program, Modules& modules,
                                              const Budget& budget);

}  // namespace subito::cuda
