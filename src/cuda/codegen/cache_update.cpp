// Between a decoder's projection and its attention lie the rotations and the writes of the KV
// cache. For one token each is far shorter than a launch, so those that are independent share one.
#include <algorithm>

#include "cuda/codegen/planner.h"

namespace subito::cuda {
namespace {

constexpr size_t kMostSteps = 8;

bool is_map(const ir::Step& step) {
  return std::holds_alternative<std::monostate>(step.anchor) && step.region.reduced == 0 &&
         std::ranges::none_of(step.region.stores, [](const ir::Store& it) {
           return it.combine && it.to.lookups.empty();
         });
}

bool scatters(const ir::Step& step) { return !step.region.stores[0].to.lookups.empty(); }

bool meet(const std::vector<int>& a, const std::vector<int>& b) {
  return std::ranges::find_first_of(a, b) != a.end();
}

/// Only a scatter writes an element that was written before.
bool must_follow(const ir::Step& later, const ir::Step& earlier) {
  const std::vector<int> written = ir::buffers_written(earlier);
  return meet(ir::buffers_read(later), written) ||
         (scatters(later) && meet(ir::buffers_written(later), written));
}

bool writes_cache(const Planner& planner, const ir::Step& step, const ir::Step& attention) {
  const std::vector<int> written = ir::buffers_written(step);
  const auto is_output = [&](int buffer) {
    return planner.buffers()[buffer].kind == ir::Buffer::Kind::Output;
  };
  // The attention may read a narrower copy of what the model returns.
  return std::ranges::any_of(written, is_output) &&
         meet(written, {attention.operands[1].buffer, attention.operands[2].buffer});
}

void add_side_by_side(Planner& planner, std::vector<ir::Step> steps) {
  if (steps.size() == 1) return planner.add(std::move(steps[0]));
  auto kernel = make_side_by_side_kernel(planner, steps);
  ir::Step all = std::move(steps.back());
  steps.pop_back();
  for (const ir::Step& step : steps) absorb_origins(all, step);
  all.absorbed = std::move(steps);
  planner.add(std::move(all), std::move(kernel));
}

}  // namespace

size_t plan_cache_update(Planner& planner, std::span<const ir::Step> steps) {
  const auto nearby = steps.first(std::min(steps.size(), kMostSteps + 1));
  const auto next = std::ranges::find_if_not(nearby, is_map);
  if (next == nearby.end() || !std::holds_alternative<ir::Attention>(next->anchor)) return 0;
  const std::span<const ir::Step> maps(nearby.begin(), next);
  if (std::ranges::none_of(maps, [&](auto& map) { return writes_cache(planner, map, *next); })) {
    return 0;
  }
  // Each goes as late as it can, which leaves the copies that a shared buffer skips to themselves.
  std::vector<size_t> lead(maps.size());
  for (size_t i = maps.size(); i-- > 0;) {
    for (size_t j = i + 1; j < maps.size(); ++j) {
      if (must_follow(maps[j], maps[i])) lead[i] = std::max(lead[i], lead[j] + 1);
    }
  }
  for (size_t round = std::ranges::max(lead) + 1; round-- > 0;) {
    std::vector<ir::Step> together;
    for (size_t i = 0; i < maps.size(); ++i) {
      if (lead[i] == round) together.push_back(maps[i]);
    }
    add_side_by_side(planner, std::move(together));
  }
  return maps.size();
}

}  // namespace subito::cuda
