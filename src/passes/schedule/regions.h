// Edits of regions that keep what they compute.
#pragma once

#include "ir/region_code.h"

namespace subito::passes {

bool is_reduced(const ir::Region& region, int axis);
/// Whether the region's store has lookups.
bool scatters(const ir::Region& region);
bool has_anchor(const ir::Step& step);

/// The position of the instruction, which is added unless it is there already.
int add_instruction(ir::Region& region, ir::Instruction instruction);

/// Makes the region run over the points of a view of its shape.
void reindex(ir::Region& region, const ir::View& view);
/// Whether everything in the region steps through the two axes as if they were one.
bool can_join(const ir::Region& region, int outer, int inner);
/// Drops axes of size 1 and joins neighbours where it can.
void coalesce(ir::Region& region);

}  // namespace subito::passes
