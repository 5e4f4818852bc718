#pragma once

#include <functional>
#include <span>
#include <vector>

#include "ir/schedule.h"

namespace subito {

/// Which steps use each size, stride and offset of a schedule. When a few symbols change, as from
/// one token to the next, a back end then binds only the steps that they reach.
class SizeUses {
 public:
  SizeUses() = default;
  /// Of the dims that `may_change` accepts.
  SizeUses(const ir::Schedule& schedule, const std::function<bool(const ir::Dim&)>& may_change);

  bool has_step(size_t step) const { return step < has_step_.size() && has_step_[step]; }
  /// In any order, and perhaps with repeats.
  std::vector<size_t> changed_steps(std::span<const int64_t> before,
                                    std::span<const int64_t> after) const;

 private:
  struct Use {
    ir::Dim dim;
    std::vector<size_t> steps;
  };
  std::vector<Use> uses_;
  std::vector<bool> has_step_;
};

}  // namespace subito
