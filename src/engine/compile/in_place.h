#pragma once

#include "engine/plan/plan.h"
#include "engine/plan/variant.h"

namespace subito::engine {

/// Sets `Result::Computed::replaces` where the program can update an input in place, and the rest
/// of the model's graph has no use for that input's old elements.
void allow_updates_in_place(const Block& main, Variant& variant);

}  // namespace subito::engine
