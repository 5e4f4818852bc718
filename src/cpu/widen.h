#pragma once

#include "ir/schedule.h"

namespace subito::cpu {

/// Adds steps that convert the float16 and bfloat16 operands of anchors to float32, so that kernels
/// meet those types only in operands that they pack.
void widen_operands(ir::Schedule& schedule);

}  // namespace subito::cpu
