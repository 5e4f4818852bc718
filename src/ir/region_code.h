// Going through a region's instructions, and removing some.
#pragma once

#include "ir/schedule.h"

namespace subito::ir {

/// Replaces each reference to instruction `i` with `positions[i]`.
void renumber(Instruction& instruction, const std::vector<int>& positions);
void renumber(Store& store, const std::vector<int>& positions);
void drop_dead_code(Region& region);

/// Visits each load and each store's place, in a region that may be const.
template <class AnyRegion, class Visit>
void for_each_access(AnyRegion& region, Visit visit) {
  for (auto& instruction : region.code) {
    if (auto* load = std::get_if<Access>(&instruction.what)) visit(*load);
  }
  for (auto& store : region.stores) visit(store.to);
}

}  // namespace subito::ir
