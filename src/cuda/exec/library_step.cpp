#include "cuda/exec/library_step.h"

#include <algorithm>

#include "base/checked.h"

namespace subito::cuda {

// The kernel numbers its few buffers afresh, so that binding it does not copy all the addresses.
SideKernel::SideKernel(ir::Region region, const CudaProgram& program, DType scratch_dtype,
                       ModuleCache& modules) {
  KernelPlan plan;
  const auto renumber = [&](ir::Access& access) {
    const auto found = std::ranges::find(buffers_, access.buffer) - buffers_.begin();
    if (found == std::ssize(buffers_)) {
      buffers_.push_back(access.buffer);
      plan.schedule.buffers.push_back(access.buffer == LibraryMatch::kScratch
                                          ? ir::Buffer{.dtype = scratch_dtype}
                                          : program.schedule().buffers[access.buffer]);
    }
    access.buffer = static_cast<int>(found);
  };
  for (ir::Instruction& instruction : region.code) {
    if (std::holds_alternative<ir::Instruction::Anchor>(instruction.what)) {
      instruction = {ir::Access{LibraryMatch::kScratch, {0, ir::dense_strides(region.shape)}},
                     scratch_dtype};
    }
    if (auto* load = std::get_if<ir::Access>(&instruction.what)) renumber(*load);
  }
  for (ir::Store& store : region.stores) renumber(store.to);
  const PlanOptions options;
  kernel_ = make_region_kernel(Planner(plan, options, {}), {.region = std::move(region)}, false);
  module_ = modules.load({kernel_->source(0)}, ModuleCache::For::Tuner)[0];
}

KernelCall SideKernel::call(const Bindings& bindings) const {
  std::vector<uint64_t> addresses;
  addresses.reserve(buffers_.size());
  for (const int buffer : buffers_) {
    addresses.push_back(buffer == LibraryMatch::kScratch ? bindings.library_scratch
                                                         : bindings.addresses[buffer]);
  }
  return {module_->function(), kernel_->bind({}, {bindings.symbols, addresses})};
}

LibraryStep::LibraryStep(const CudaProgram& program, LibraryMatch match,
                         std::shared_ptr<const LibraryPlan> plan, Copies copies,
                         ModuleCache& modules)
    : match_(std::move(match)), plan_(std::move(plan)), copies_(std::move(copies)) {
  if (match_.finish) {
    finish_.emplace(*match_.finish, program, match_.problem[LibraryProblem::kResult].dtype,
                    modules);
  }
}

size_t LibraryStep::workspace_offset() const {
  return round_up(static_cast<int64_t>(match_.scratch_bytes), MemoryPlan::kAlignment);
}

KernelCall LibraryStep::call(const Bindings& bindings) const {
  LibraryCall library{plan_.get(), {}, pointer_to(bindings.library_scratch + workspace_offset())};
  for (size_t role = 0; role < library.pointers.size(); ++role) {
    const auto& array = match_.problem.arrays.at(role);
    if (!array) continue;
    library.pointers.at(role) = array->buffer == LibraryMatch::kScratch
                                    ? pointer_to(bindings.library_scratch)
                                    : bindings.pointer(array->buffer, array->byte_offset);
  }
  for (const auto& [role, copy] : copies_) library.pointers.at(role) = pointer_to(copy->address());
  KernelCall call = finish_ ? finish_->call(bindings) : KernelCall{};
  call.library = library;
  return call;
}

std::shared_ptr<const DeviceMemory> make_copy(ir::Region region, DType dtype,
                                              const CudaProgram& program, ModuleCache& modules,
                                              const Budget& budget) {
  auto memory = std::make_shared<const DeviceMemory>(
      budget, byte_size(dtype, ir::evaluate(region.shape, {})));
  region.stores = {{0, {LibraryMatch::kScratch, {0, ir::dense_strides(region.shape)}}}};
  const SideKernel kernel(std::move(region), program, dtype, modules);
  const Stream stream = make_stream();
  launch(kernel.call(
             {.addresses = program.constant_addresses(), .library_scratch = memory->address()}),
         budget.gpu().info(), stream.get());
  SUBITO_CUDA(cuStreamSynchronize, stream.get());
  return memory;
}

}  // namespace subito::cuda
