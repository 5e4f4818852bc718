#include "cuda/codegen/cache_use.h"

#include <algorithm>

namespace subito::cuda {
namespace {

/// More would push out of L2 what the steps between need.
constexpr int64_t kMostPrefetchedBytes = 10 << 20;

void alternate_directions(const KernelPlan& plan, std::span<KernelPlan::CacheUse> uses) {
  std::vector<bool> ended_at_end(plan.schedule.buffers.size());
  for (size_t index = 0; index < uses.size(); ++index) {
    const ir::Step& step = plan.schedule.steps[index];
    const bool backward =
        plan.kernels[index]->can_run_backward() && ended_at_end[step.operands[0].buffer];
    uses[index].runs_backward = backward;
    for (const auto& buffers : {ir::buffers_read(step), ir::buffers_written(step)}) {
      for (const int buffer : buffers) ended_at_end[buffer] = !backward;
    }
  }
}

void prefetch_weights(const KernelPlan& plan, std::span<KernelPlan::CacheUse> uses) {
  KernelPlan::CacheUse* previous = nullptr;
  for (size_t index = 0; index < uses.size(); ++index) {
    if (!plan.kernels[index]->can_prefetch()) continue;
    const int weights = plan.schedule.steps[index].operands[1].buffer;
    const ir::Buffer& buffer = plan.schedule.buffers[weights];
    if (previous != nullptr && buffer.kind == ir::Buffer::Kind::Constant &&
        buffer.bytes().upper_bound() <= kMostPrefetchedBytes) {
      previous->prefetched = weights;
      previous->prefetched_bytes = buffer.bytes().constant();
    }
    previous = &uses[index];
  }
}

/// Whether each point of the step reads of `operand` just the element that it writes of `result`.
bool can_overwrite(const ir::Step& step, int operand, int result) {
  const ir::Region& region = step.region;
  const auto is_result = [&](const ir::Store& store) { return store.to.buffer == result; };
  if (std::ranges::count_if(region.stores, is_result) != 1) return false;
  const ir::Access& to = std::ranges::find_if(region.stores, is_result)->to;
  for (size_t axis = 0; axis < region.shape.size(); ++axis) {
    if (region.shape[axis] != 1 && to.at.strides[axis] == 0) return false;
  }
  const ir::Step rest{.operands = step.operands, .absorbed = step.absorbed};
  return to.lookups.empty() && std::ranges::count(ir::buffers_read(rest), operand) == 0 &&
         std::ranges::all_of(region.code, [&](const ir::Instruction& instruction) {
           const auto* load = std::get_if<ir::Access>(&instruction.what);
           return load == nullptr || load->buffer != operand ||
                  (load->lookups.empty() && load->at == to.at);
         });
}

class Overwriter {
 public:
  explicit Overwriter(ir::Schedule& schedule)
      : schedule_(schedule), uses_(schedule.buffers.size()) {
    for (size_t step = 0; step < schedule.steps.size(); ++step) {
      for (const int buffer : ir::buffers_read(schedule.steps[step]))
        uses_[buffer].readers.push_back(step);
      for (const int buffer : ir::buffers_written(schedule.steps[step]))
        uses_[buffer].writers.push_back(step);
    }
  }

  void run() {
    for (int result = 0; result < std::ssize(uses_); ++result) {
      if (!is_written_at_once(result)) continue;
      for (const int operand : ir::buffers_read(schedule_.steps[uses_[result].writers[0]])) {
        if (!is_free_for(operand, result)) continue;
        schedule_.buffers[result].overwrites = operand;
        uses_[operand].is_overwritten = true;
        break;
      }
    }
  }

 private:
  struct Use {
    std::vector<size_t> readers;
    std::vector<size_t> writers;
    bool is_overwritten = false;
  };

  /// By one step, or by one of two that serve different sizes.
  bool is_written_at_once(int buffer) const {
    const std::vector<size_t>& writers = uses_[buffer].writers;
    const auto condition = [&](size_t i) { return schedule_.steps[writers[i]].condition; };
    return writers.size() == 1 || (writers.size() == 2 && condition(0) + condition(1) == 1);
  }

  bool is_free_for(int operand, int result) const {
    const ir::Buffer& old = schedule_.buffers[operand];
    const ir::Buffer& fresh = schedule_.buffers[result];
    const std::vector<size_t>& writers = uses_[result].writers;
    if (operand == result || uses_[operand].is_overwritten || uses_[operand].writers.empty() ||
        uses_[operand].writers.back() >= writers[0] || old.kind != ir::Buffer::Kind::Temporary ||
        fresh.kind != old.kind || fresh.dtype != old.dtype || fresh.elements != old.elements) {
      return false;
    }
    const auto is_done_or_writes = [&](size_t step) {
      return step < writers[0] || std::ranges::count(writers, step) > 0;
    };
    return std::ranges::all_of(uses_[operand].readers, is_done_or_writes) &&
           std::ranges::all_of(writers, [&](size_t step) {
             return can_overwrite(schedule_.steps[step], operand, result);
           });
  }

  ir::Schedule& schedule_;
  std::vector<Use> uses_;  ///< By buffer.
};

}  // namespace

std::vector<KernelPlan::CacheUse> plan_cache_use(const KernelPlan& plan) {
  std::vector<KernelPlan::CacheUse> uses(plan.kernels.size());
  alternate_directions(plan, uses);
  prefetch_weights(plan, uses);
  return uses;
}

void overwrite_operands(ir::Schedule& schedule) { Overwriter(schedule).run(); }

}  // namespace subito::cuda
