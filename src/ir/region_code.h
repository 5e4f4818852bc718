// Going through a region's instructions, and removing some.
#pragma once

#include <functional>

#include "ir/schedule.h"

namespace subito::ir {

/// Replaces each reference to instruction `i` with `positions[i]`.
void renumber(Instruction& instruction, const std::vector<int>& positions);
void renumber(Store& store, const std::vector<int>& positions);
void drop_dead_code(Region& region);

/// Visits each load and each store's place.
void for_each_access(Region& region, const std::function<void(Access&)>& visit);

}  // namespace subito::ir
