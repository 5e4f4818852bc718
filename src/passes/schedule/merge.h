#pragma once

#include "ir/schedule.h"

namespace subito::passes {

/// Moves the work of `reader`, a region alone, into `writer`, if it reads what that stores point
/// for point and the result is not too large. The caller sees to it that the rest of what `reader`
/// loads is ready by then. Returns whether it did.
bool merge_into(ir::Step& writer, const ir::Step& reader);

}  // namespace subito::passes
