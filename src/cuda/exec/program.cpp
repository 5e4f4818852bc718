#include "cuda/exec/program.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "base/checked.h"
#include "base/os/environment.h"
#include "cuda/exec/library_step.h"

namespace subito::cuda {
namespace {

int64_t next_id() {
  static std::atomic<int64_t> count{0};
  return count++;
}

size_t bytes_of(const ir::Buffer& constant) {
  return static_cast<size_t>(constant.elements.constant()) * element_size(constant.dtype);
}

void upload(CUdeviceptr to, const Tensor& tensor, CUstream stream) {
  if (tensor.size() > 0)
    SUBITO_CUDA(cuMemcpyHtoDAsync, to, tensor.data(), tensor.byte_size(), stream);
}

}  // namespace

bool isolates_buffers() {
  static const bool isolate = !environment_variable("SUBITO_CUDA_ISOLATE").empty();
  return isolate;
}

CudaProgram::CudaProgram(KernelPlan plan, ModuleCache& modules, const Budget& budget)
    : id_(next_id()),
      plan_(std::move(plan)),
      memory_(plan_.schedule),
      addresses_(plan_.schedule.buffers.size()) {
  const auto setup_modules = load_modules(modules);
  const UseGpu use(budget.gpu());
  const Stream stream = make_stream();
  place_constants(budget, stream.get());
  run_setup(setup_modules, budget, stream.get());
  SUBITO_CUDA(cuStreamSynchronize, stream.get());
  for (ir::Buffer& buffer : plan_.schedule.buffers) buffer.constant = {};
  plan_.setup_steps.clear();
  plan_.setup_kernels.clear();
  find_boundaries();
}

std::vector<std::shared_ptr<const Module>> CudaProgram::load_modules(ModuleCache& modules) {
  std::vector<std::string> sources;
  for (const auto& kernel : plan_.kernels) {
    for (const int variant : kernel->generic_variants()) sources.push_back(kernel->source(variant));
  }
  for (const auto& kernel : plan_.setup_kernels) sources.push_back(kernel->source(0));
  const auto loaded = modules.load(sources, ModuleCache::For::Request);
  auto next = loaded.begin();
  for (const auto& kernel : plan_.kernels) {
    auto& variants = generic_.emplace_back();
    for (const int variant : kernel->generic_variants()) {
      variants.resize(std::max(variants.size(), static_cast<size_t>(variant) + 1));
      variants[variant] = *next++;
    }
  }
  return {next, loaded.end()};
}

// Only the constants that a run reads stay on the GPU, all in one allocation.
void CudaProgram::place_constants(const Budget& budget, CUstream stream) {
  const std::vector<ir::Buffer>& buffers = plan_.schedule.buffers;
  std::map<int, size_t> offsets;
  size_t total = 0;
  for (const ir::Step& step : plan_.schedule.steps) {
    for (const int index : ir::buffers_read(step)) {
      if (buffers[index].kind == ir::Buffer::Kind::Constant &&
          offsets.emplace(index, total).second) {
        total += round_up(static_cast<int64_t>(bytes_of(buffers[index])), MemoryPlan::kAlignment);
      }
    }
  }
  for (const auto& [index, offset] : offsets) {
    if (weights_.empty() || isolates_buffers()) {
      weights_.push_back(std::make_unique<DeviceMemory>(
          budget, isolates_buffers() ? bytes_of(buffers[index]) : total));
    }
    addresses_[index] = weights_.back()->address() + (isolates_buffers() ? 0 : offset);
    upload(addresses_[index], buffers[index].constant, stream);
  }
}

void CudaProgram::run_setup(std::span<const std::shared_ptr<const Module>> modules,
                            const Budget& budget, CUstream stream) {
  if (modules.empty()) return;
  const auto source_of = [&](const ir::Step& step) { return ir::buffers_read(step).at(0); };
  size_t largest = 0;
  for (const ir::Step& step : plan_.setup_steps) {
    largest = std::max(largest, bytes_of(plan_.schedule.buffers[source_of(step)]));
  }
  const DeviceMemory unpacked(budget, largest);
  for (size_t index = 0; index < modules.size(); ++index) {
    const int source = source_of(plan_.setup_steps[index]);
    const uint64_t resident = std::exchange(addresses_[source], unpacked.address());
    upload(unpacked.address(), plan_.schedule.buffers[source].constant, stream);
    // Its "constant" has only just arrived, so this kernel may not start early.
    launch({modules[index]->function(), plan_.setup_kernels[index]->bind({}, {{}, addresses_})},
           GpuInfo{}, stream);
    addresses_[source] = resident;
  }
  SUBITO_CUDA(cuStreamSynchronize, stream);
}

void CudaProgram::find_boundaries() {
  std::map<int, std::vector<size_t>> steps;
  for (size_t index = 0; index < step_count(); ++index) {
    const ir::Step& step = plan_.schedule.steps[index];
    for (const auto& buffers : {ir::buffers_read(step), ir::buffers_written(step)}) {
      for (const int buffer : buffers) {
        const ir::Buffer::Kind kind = plan_.schedule.buffers[buffer].kind;
        if (kind == ir::Buffer::Kind::Input || kind == ir::Buffer::Kind::Output)
          steps[buffer].push_back(index);
      }
    }
  }
  for (auto& [buffer, touching] : steps) boundaries_.push_back({buffer, std::move(touching)});
}

Selection CudaProgram::select(size_t step, Symbols symbols) const {
  const Choice choice = kernel(step).choose(symbols);
  return {choice, generic_[step][choice.variant]};
}

KernelCall CudaProgram::call(size_t step, const Selection& selection,
                             const Bindings& bindings) const {
  if (selection.library) return selection.library->call(bindings);
  return {selection.module->function(), kernel(step).bind(selection.choice, bindings)};
}

}  // namespace subito::cuda
