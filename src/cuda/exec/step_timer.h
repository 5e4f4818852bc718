#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "cuda/driver/memory.h"
#include "cuda/exec/launch.h"
#include "cuda/jit/module_cache.h"

namespace subito::cuda {

/// Runs a request's calls, with a one-thread kernel between each two that reads the GPU's clock.
/// Unlike an event, it lets a kernel start early, so the times add up to about an untimed
/// request's.
class StepTimer {
 public:
  struct Time {
    Interval::Clock::time_point start;
    Interval::Clock::duration duration;
  };

  StepTimer(Budget budget, ModuleCache& modules, CUstream stream);

  /// One call for each of the schedule's steps. Waits for them.
  std::vector<Time> run(const ir::Schedule& schedule, std::span<const KernelCall> calls);

 private:
  KernelCall stamp(size_t index) const;

  Budget budget_;
  CUstream stream_;
  std::shared_ptr<const Module> module_;
  std::optional<DeviceMemory> stamps_;
};

}  // namespace subito::cuda
