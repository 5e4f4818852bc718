#pragma once

#include "cuda/kernels/problems.h"

namespace subito::cuda {

/// Notes when the kernel before ended, in nanoseconds. It lets the next kernel start at once, which
/// so overlaps the one before as if this were not between them.
inline void read_clock(i64* time) {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  i64 now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)::"memory");
  *time = now;
}

}  // namespace subito::cuda
