#pragma once

#include "ir/schedule.h"

namespace subito::cuda {

/// The least and greatest of a whole tensor, as dynamic quantisation needs them, are found by the
/// step that stores it. That step's threads combine theirs into `kExtremeCopies` elements, which a
/// first step has reset, so nothing reads the tensor for it.
void find_extremes_in_producers(ir::Schedule& schedule);

}  // namespace subito::cuda
