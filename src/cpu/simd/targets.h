// The instruction sets that the kernels are compiled for. Include this before any Highway header.
// All have vectors of a fixed size, so kernels may keep vectors in arrays.
#pragma once

#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_NEON | HWY_EMU128 | HWY_SCALAR))
