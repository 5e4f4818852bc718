#include "cuda/backend.h"

#include "base/error.h"
#include "cuda/context.h"
#include "cuda/driver/library_search.h"
#include "cuda/passes/fold_conv_taps.h"
#include "cuda/passes/merge_conv_groups.h"
#include "cuda/passes/reduce_top_one.h"

namespace subito::cuda {
namespace {

class CudaBackend : public Backend {
 public:
  CudaBackend(const SessionOptions& options, std::shared_ptr<Counters> counters)
      : options_(options.cuda),
        budget_(Gpu::get(options_.device_index), options_.memory_limit, std::move(counters)),
        plan_options_{
            budget_.gpu().info(), options_.use_tf32, options_.deterministic,
            options_.kernels == KernelFamily::Cudnn || options_.kernels == KernelFamily::Cublaslt},
        cache_(options.cache_directory),
        modules_(budget_.gpu(), cache_, budget_.counters()),
        tuner_(options_, budget_, modules_, cache_) {}

  CudaBackend(const CudaBackend&) = delete;
  CudaBackend& operator=(const CudaBackend&) = delete;
  ~CudaBackend() override { closing_.emplace(); }

  Device device() const override { return Device::cuda(options_.device_index); }

  bool has_attention(DType dtype, int64_t head_size, int64_t value_size) const override {
    return has_attention_kernel(plan_options_, dtype, head_size, value_size);
  }

  ir::ByteSupport byte_support() const override {
    const bool integers = plan_options_.gpu.has_tensor_cores(DType::Int8);
    return {.integers = integers,
            .e4m3 = plan_options_.gpu.has_tensor_cores(DType::Float8E4M3FN) && options_.use_tf32,
            .signed_input = true,
            .attention = integers && options_.use_tf32};
  }

  void adapt(ir::Graph& graph) const override {
    reduce_top_one(graph);
    fold_conv_taps(graph);
    merge_conv_groups(graph, [&](DType dtype, bool exact) {
      return plan_options_.uses_tensor_cores(dtype, exact);
    });
  }

  std::shared_ptr<const Program> compile(ir::Schedule schedule) override {
    auto program = std::make_shared<CudaProgram>(plan_kernels(std::move(schedule), plan_options_));
    if (unloaded_)
      unloaded_->push_back(program);
    else
      load(*program);
    return program;
  }

  void compile_together(const std::function<void()>& work) override {
    unloaded_.emplace();
    work();
    const auto programs = *std::exchange(unloaded_, std::nullopt);
    std::vector<std::string> sources;
    for (const auto& program : programs) {
      if (programs.size() > 1) std::ranges::move(program->sources(), std::back_inserter(sources));
    }
    const auto modules = modules_.load(sources, ModuleCache::For::Request);
    for (const auto& program : programs) load(*program);
  }

  std::unique_ptr<Context> make_context() override {
    const UseGpu use(budget_.gpu());
    return tuner_.ahead_of_tuning(
        [&] { return std::make_unique<CudaContext>(budget_, options_, modules_, tuner_); }, [] {});
  }

 private:
  void load(CudaProgram& program) {
    std::optional<Tuner::Pause> pause;
    if (options_.memory_limit != 0) pause.emplace(tuner_);
    program.load(modules_, weights_);
    if (budget_.counters().runs == 0) tuner_.start_libraries(program);
  }

  std::optional<RelaxedCapture>
      closing_;  ///< First, so that it covers the release of library plans.
  CudaOptions options_;
  Budget budget_;
  WeightAccount weights_{budget_};
  PlanOptions plan_options_;
  DiskCache cache_;
  ModuleCache modules_;
  Tuner tuner_;
  std::optional<std::vector<std::shared_ptr<CudaProgram>>> unloaded_;  ///< In `compile_together`.
};

/// Large copies between the host and a GPU, outside any session, on the default stream.
void copy_through_staging(const Tensor& from, const Tensor& to, const Gpu& gpu) {
  struct Copier {
    std::mutex mutex;
    Counters counters;
    std::optional<Staging> staging;
  };
  // Never destroyed, like the GPUs.
  static auto* const copiers = new std::vector<Copier>(Gpu::count());
  Copier& copier = (*copiers)[gpu.index()];
  const std::scoped_lock lock(copier.mutex);
  Staging& staging =
      copier.staging ? *copier.staging : copier.staging.emplace(nullptr, copier.counters);
  auto* const target = static_cast<std::byte*>(to.data());
  if (to.device().kind == DeviceKind::Cpu) {
    staging.download(target, address_of(from.data()), from.byte_size(), to);
  } else {
    staging.upload(address_of(target), static_cast<const std::byte*>(from.data()),
                   from.byte_size());
  }
  staging.finish();
}

}  // namespace

std::optional<std::string> why_unusable(int device_index) {
  try {
    const Nvrtc compiler(Gpu::get(device_index).info().arch, driver().version);
    return std::nullopt;
  } catch (const Error& error) {
    return error.what();
  }
}

std::optional<std::string> why_missing() {
  constexpr int kCommonArch = 80;
  try {
    require(inspect_nvrtc(kCommonArch, peek_at_driver()));
    return std::nullopt;
  } catch (const Error& error) {
    return error.what();
  }
}

void prefer_library_folders(std::vector<std::filesystem::path> folders) {
  search_first(std::move(folders));
}

std::unique_ptr<Backend> make_backend(const SessionOptions& options,
                                      std::shared_ptr<Counters> counters) {
  return std::make_unique<CudaBackend>(options, std::move(counters));
}

Tensor allocate(DType dtype, std::vector<int64_t> shape, int device_index) {
  auto memory = std::make_shared<DeviceMemory>(
      Budget(Gpu::get(device_index), 0, std::make_shared<Counters>()), byte_size(dtype, shape));
  void* data = pointer_to(memory->address());
  return Tensor::wrap(dtype, std::move(shape), data, Device::cuda(device_index), std::move(memory));
}

Tensor allocate_pinned(DType dtype, std::vector<int64_t> shape, int device_index) {
  const Gpu& gpu = Gpu::get(device_index);
  const UseGpu use(gpu);
  void* data = allocate_pinned(std::max<size_t>(byte_size(dtype, shape), 1)).release();
  std::shared_ptr<void> owner(data, [&gpu](void* memory) {
    const UseGpu freeing(gpu);
    driver().cuMemFreeHost(memory);
  });
  return Tensor::wrap(dtype, std::move(shape), data, Device::cpu(), std::move(owner));
}

void copy(const Tensor& from, const Tensor& to) {
  if (from.size() == 0) return;
  const Gpu& gpu = Gpu::get((to.device().kind == DeviceKind::Cuda ? to : from).device().index);
  const UseGpu use(gpu);
  // The default stream orders the copy after the host program's work, but would spoil its capture.
  const Stream aside = is_capturing(nullptr) ? make_stream() : nullptr;
  SubmissionGate::on(gpu).wait(aside.get());
  if (!aside && from.device().kind != to.device().kind && from.byte_size() >= Staging::kLargeCopy) {
    return copy_through_staging(from, to, gpu);
  }
  SUBITO_CUDA(cuMemcpyAsync, address_of(to.data()), address_of(from.data()), from.byte_size(),
              aside.get());
  SUBITO_CUDA(cuStreamSynchronize, aside.get());
}

void wait_for_runs(int device_index, std::optional<void*> stream) {
  const Gpu& gpu = Gpu::get(device_index);
  const UseGpu use(gpu);
  SubmissionGate::on(gpu).wait(stream ? std::optional(static_cast<CUstream>(*stream))
                                      : std::nullopt);
}

void synchronize(int device_index, std::optional<void*> stream) {
  const UseGpu use(Gpu::get(device_index));
  if (stream) {
    auto* const waited_for = static_cast<CUstream>(*stream);
    if (!is_capturing(waited_for)) SUBITO_CUDA(cuStreamSynchronize, waited_for);
  } else if (const CUresult result = driver().cuCtxSynchronize(); result != CUDA_SUCCESS) {
    fail_driver_call(result, "cuCtxSynchronize");
  }
}

}  // namespace subito::cuda
