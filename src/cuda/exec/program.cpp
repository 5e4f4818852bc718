#include "cuda/exec/program.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "base/os/environment.h"
#include "cuda/exec/library_step.h"

namespace subito::cuda {
namespace {

int64_t next_id() {
  static std::atomic<int64_t> count{0};
  return count++;
}

}  // namespace

bool isolates_buffers() {
  static const bool isolate = !environment_variable("SUBITO_CUDA_ISOLATE").empty();
  return isolate;
}

CudaProgram::CudaProgram(KernelPlan plan)
    : id_(next_id()), plan_(std::move(plan)), memory_(plan_.schedule), free_sizes_(plan_) {
  find_boundaries();
}

std::vector<int> CudaProgram::generic_variants(size_t step) const {
  if (plan_.schedule.steps[step].condition == 0) return {};
  return kernel(step).generic_variants();
}

std::vector<std::string> CudaProgram::generic_sources() const {
  std::vector<std::string> sources;
  for (size_t step = 0; step < step_count(); ++step) {
    for (const int variant : generic_variants(step))
      sources.push_back(kernel(step).source(variant));
  }
  return sources;
}

std::vector<std::string> CudaProgram::sources() const {
  std::vector<std::string> sources = generic_sources();
  for (const auto& kernel : plan_.setup_kernels) sources.push_back(kernel->source(0));
  return sources;
}

void CudaProgram::load(ModuleCache& modules, WeightAccount& account) {
  WeightLoader loader(plan_, account);
  const auto setup_modules = load_modules(modules, loader.setup_sources());
  weights_ = std::move(loader).load(setup_modules);
  for (ir::Buffer& buffer : plan_.schedule.buffers) {
    buffer.constant = {};
    buffer.deferred.reset();
  }
  plan_.setup_steps.clear();
  plan_.setup_kernels.clear();
}

std::vector<std::shared_ptr<const Module>> CudaProgram::load_modules(
    ModuleCache& modules, const std::vector<std::string>& more) {
  std::vector<std::string> sources = generic_sources();
  sources.insert(sources.end(), more.begin(), more.end());
  const auto loaded = modules.load(sources, ModuleCache::For::Request);
  auto next = loaded.begin();
  for (size_t step = 0; step < step_count(); ++step) {
    auto& variants = generic_.emplace_back();
    for (const int variant : generic_variants(step)) {
      variants.resize(std::max(variants.size(), static_cast<size_t>(variant) + 1));
      variants[variant] = *next++;
    }
  }
  return {next, loaded.end()};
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
  if (!plan_.schedule.steps[step].runs_at(symbols)) return {};
  const Choice choice = kernel(step).choose(symbols);
  return {choice, generic_[step][choice.variant]};
}

KernelCall CudaProgram::call(size_t step, const Selection& selection,
                             const Bindings& bindings) const {
  if (selection.library) return selection.library->call(bindings);
  if (!selection.module) return {};
  Bindings own = bindings;
  const KernelPlan::CacheUse& use = plan_.cache_uses[step];
  own.hints.runs_backward = use.runs_backward;
  if (use.prefetched && !bindings.is_alone) {
    own.hints.prefetched = bindings.addresses[*use.prefetched];
    own.hints.prefetched_bytes = use.prefetched_bytes;
  }
  return {selection.module->function(), kernel(step).bind(selection.choice, own)};
}

}  // namespace subito::cuda
