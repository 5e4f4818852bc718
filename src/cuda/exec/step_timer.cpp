#include "cuda/exec/step_timer.h"

#include <algorithm>

#include "cuda/driver/nvtx.h"

namespace subito::cuda {
namespace {

/// Readings in a row, before the first step. The least gap between them is what one costs.
constexpr size_t kIdleStamps = 6;

constexpr const char* kStampSource = R"(#include "cuda/kernels/clock.cuh"
extern "C" __global__ void run(subito::cuda::i64* time) { subito::cuda::read_clock(time); }
)";

}  // namespace

StepTimer::StepTimer(Budget budget, ModuleCache& modules, CUstream stream)
    : budget_(std::move(budget)),
      stream_(stream),
      module_(modules.load({kStampSource}, ModuleCache::For::Request)[0]) {}

KernelCall StepTimer::stamp(size_t index) const {
  return {module_->function(),
          {.blocks = 1, .width = 1, .body = {stamps_->address() + index * sizeof(int64_t)}}};
}

std::vector<StepTimer::Time> StepTimer::run(const ir::Schedule& schedule,
                                            std::span<const KernelCall> calls) {
  const GpuInfo& gpu = budget_.gpu().info();
  std::vector<int64_t> stamps(kIdleStamps + calls.size());
  const size_t bytes = stamps.size() * sizeof stamps[0];
  if (!stamps_ || stamps_->size() < bytes) stamps_.emplace(budget_, bytes);

  std::vector<KernelCall> all;
  for (size_t index = 0; index < stamps.size(); ++index) {
    if (index >= kIdleStamps) all.push_back(calls[index - kIdleStamps]);
    all.push_back(stamp(index));
  }
  // As a graph, or the times would be those of the host's launches. A tool needs those, though.
  std::optional<CallGraph> graph;
  if (!is_traced()) graph.emplace(all, gpu).replay(stream_);
  for (size_t index = 0; !graph && index < all.size(); ++index) {
    const size_t after_idle = index - kIdleStamps;
    std::optional<TraceRange> range;
    if (index >= kIdleStamps && after_idle % 2 == 0) {
      range.emplace([&] { return label_of(schedule.steps[after_idle / 2]); });
    }
    launch(all[index], gpu, stream_, index > 0 ? &all[index - 1] : nullptr);
  }
  SUBITO_CUDA(cuStreamSynchronize, stream_);
  const auto end = Interval::Clock::now();
  SUBITO_CUDA(cuMemcpyDtoHAsync, stamps.data(), stamps_->address(), bytes, stream_);
  SUBITO_CUDA(cuStreamSynchronize, stream_);

  int64_t cost = INT64_MAX;
  for (size_t index = 1; index < kIdleStamps; ++index) {
    cost = std::min(cost, stamps[index] - stamps[index - 1]);
  }
  std::vector<Time> times;
  for (size_t index = kIdleStamps; index < stamps.size(); ++index) {
    const int64_t nanoseconds = std::max<int64_t>(stamps[index] - stamps[index - 1] - cost, 0);
    times.push_back({end - std::chrono::nanoseconds(stamps.back() - stamps[index - 1]),
                     std::chrono::nanoseconds(nanoseconds)});
  }
  return times;
}

}  // namespace subito::cuda
