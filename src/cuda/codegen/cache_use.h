// What a plan's steps do so that their operands come from L2.
#pragma once

#include "cuda/codegen/planner.h"

namespace subito::cuda {

/// A step starts with the part of its input that was touched last, which L2 still holds. A GEMM
/// also brings in the weights of the next one, since PDL alone gives those only one short kernel's
/// time to arrive.
std::vector<KernelPlan::CacheUse> plan_cache_use(const KernelPlan& plan);

/// Has a step write a result over an operand that it is the last to read, element by element, as
/// with a residual. That halves what the two take of L2, and of the arena.
void overwrite_operands(ir::Schedule& schedule);

}  // namespace subito::cuda
