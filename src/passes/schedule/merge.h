#pragma once

#include "ir/schedule.h"

namespace subito::passes {

/// Moves the work of `guest`, a region alone, into `host`, if their points pair up through an
/// access they share or through their shapes, and the result is not too large. The caller sees to
/// it that the rest of what `guest` loads is ready by then. Returns whether it did.
bool merge_into(ir::Step& host, const ir::Step& guest);

}  // namespace subito::passes
