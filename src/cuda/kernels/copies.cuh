// Copies from global to shared memory: `cp.async`, or before sm_80 through registers.
#pragma once

#include "cuda/kernels/tile.cuh"

namespace subito::cuda {

inline constexpr bool kHasAsyncCopies = __CUDA_ARCH__ >= 800;

/// The two halves of a copy through registers. Without PDL, nothing writes a kernel's operands
/// while it runs.
inline void fetch_if(bool wanted, Pack<unsigned, 4>& to, const void* global) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %5, 0; @p ld.global.nc.v4.b32 {%0, %1, %2, %3}, [%4]; }"
      : "+r"(to.words[0]), "+r"(to.words[1]), "+r"(to.words[2]), "+r"(to.words[3])
      : "l"(global), "r"(static_cast<int>(wanted)));
}

inline void store_shared(char* to, const Pack<unsigned, 4>& unit) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(to)),
               "r"(unit.words[0]), "r"(unit.words[1]), "r"(unit.words[2]), "r"(unit.words[3])
               : "memory");
}

/// Copies `bytes` of an aligned 16, and zeroes the rest. Before sm_80 it is synchronous.
inline void copy_async(char* to, const void* from, int bytes) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(bytes)
               : "memory");
#else
  *reinterpret_cast<Pack<unsigned short, 8>*>(to) =
      load<8>(static_cast<const unsigned short*>(from), bytes / 2);
#endif
}

inline void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/// Waits until all but the last `Pending` groups of this thread's copies have landed.
template <int Pending>
void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#endif
}

}  // namespace subito::cuda
