#pragma once

#include "cuda/codegen/planner.h"
#include "cuda/codegen/region_writer.h"

namespace subito::cuda {

/// A mask with an element for each score, such as a relative-position bias, is larger than all else
/// that attention reads. If one map makes it for one attention, that step absorbs the map.
void absorb_mask_formulas(ir::Schedule& schedule);

/// `at(row, key)` gives an element of the mask that `map` would store, whose rows have `keys`.
/// Nothing if the map's axes do not divide so, or it needs too many words.
std::optional<Body> write_mask_formula(const ir::Step& map, const std::vector<ir::Buffer>& buffers,
                                       const ir::Dim& keys);

/// Below these, finding the visible keys takes longer than it can save.
inline bool skips_hidden_keys(int64_t queries, int64_t keys) { return queries >= 64 && keys > 256; }

/// Plans the kernel of kernels/visible_keys.cuh for an attention's stored mask, unless an earlier
/// attention has. The result has a pair of ints for each of the mask's [B, H, S].
ir::Strided plan_visible_keys(Planner& planner, const ir::Step& attention);

}  // namespace subito::cuda
