#include "runtime/size_uses.h"

#include <unordered_map>

namespace subito {

SizeUses::SizeUses(const ir::Schedule& schedule,
                   const std::function<bool(const ir::Dim&)>& may_change)
    : has_step_(schedule.steps.size()) {
  std::unordered_map<ir::Dim, std::optional<size_t>> use_of;
  for (size_t step = 0; step < schedule.steps.size(); ++step) {
    for (const ir::Dim& dim : ir::symbolic_dims(schedule.steps[step])) {
      const auto [entry, is_new] = use_of.try_emplace(dim);
      if (is_new && may_change(dim)) {
        entry->second = uses_.size();
        uses_.push_back({dim, {}});
      }
      const std::optional<size_t> use = entry->second;
      if (!use) continue;
      has_step_[step] = true;
      std::vector<size_t>& steps = uses_[*use].steps;
      if (steps.empty() || steps.back() != step) steps.push_back(step);
    }
  }
}

std::vector<size_t> SizeUses::changed_steps(std::span<const int64_t> before,
                                            std::span<const int64_t> after) const {
  std::vector<size_t> changed;
  for (const Use& use : uses_) {
    if (use.dim.evaluate(before) == use.dim.evaluate(after)) continue;
    changed.insert(changed.end(), use.steps.begin(), use.steps.end());
  }
  return changed;
}

}  // namespace subito
