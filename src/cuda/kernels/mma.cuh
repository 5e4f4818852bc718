// Asynchronous copies and warp-level tensor-core instructions.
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

#if __CUDA_ARCH__ >= 750

/// Four 8 x 16-byte matrices, each lane naming one row. Float32 fragments load the same way.
template <bool Transposed = false>
void load_matrices(unsigned (&to)[4], const char* row) {
  if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(shared_address(row))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(shared_address(row))
                 : "memory");
  }
}

/// Tensor cores cut float32 off at TF32, which would shrink every layer's output a little.
inline unsigned round_to_tf32(float x) {
  unsigned rounded;
#if __CUDA_ARCH__ >= 900
  // One instruction, where the other form is several.
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(x));
#else
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(x));
#endif

  return rounded;
}

/// A fragment of `T`, ready for `mma`.
template <class T>
void load_fragment(unsigned (&to)[4], const char* row) {
  load_matrices(to, row);
  if constexpr (kSame<T, float>) {
#pragma unroll
    for (unsigned& word : to) word = round_to_tf32(__uint_as_float(word));
  }
}

#if __CUDA_ARCH__ >= 800

/// c (16 x 8) += a (16 x 32 bytes) b (8 x 32 bytes). With integers, b is signed.
template <class T>
void mma(Accumulator<T> (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
#define SUBITO_MMA(form, sum)                                                                     \
  asm("mma.sync.aligned." form " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : sum(c[0]), sum(c[1]), sum(c[2]), sum(c[3])                                                \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (kSame<T, Half>) SUBITO_MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f");
  if constexpr (kSame<T, BFloat>) SUBITO_MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
  if constexpr (kSame<T, float>) SUBITO_MMA("m16n8k8.row.col.f32.tf32.tf32.f32", "+f");
  if constexpr (kSame<T, E4m3>) SUBITO_MMA("m16n8k32.row.col.f32.e4m3.e4m3.f32", "+f");
  if constexpr (kSame<T, signed char>) SUBITO_MMA("m16n8k32.row.col.s32.s8.s8.s32", "+r");
  if constexpr (kSame<T, unsigned char>) SUBITO_MMA("m16n8k32.row.col.s32.u8.s8.s32", "+r");
#undef SUBITO_MMA
}

#else

/// The same from Turing's smaller instructions, which take 16 bytes of k, and for integers 8 rows.
template <class T>
void mma(Accumulator<T> (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
#define SUBITO_MMA(types)                                                                  \
  asm("mma.sync.aligned.m8n8k16.row.col.s32." types ".s32 {%0, %1}, {%2}, {%3}, {%0, %1};" \
      : "+r"(c[i % 2 * 2]), "+r"(c[i % 2 * 2 + 1])                                         \
      : "r"(a[i]), "r"(i < 2 ? b0 : b1))
#pragma unroll
  for (int i = 0; i < 4; i += sizeof(T)) {
    if constexpr (kSame<T, signed char>) SUBITO_MMA("s8.s8");
    if constexpr (kSame<T, unsigned char>) SUBITO_MMA("u8.s8");
    if constexpr (kSame<T, Half>) {
      asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, "
          "%1, %2, %3};"
          : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
          : "r"(a[i]), "r"(a[i + 1]), "r"(i < 2 ? b0 : b1));
    }
  }
#undef SUBITO_MMA
}

#endif
#endif

}  // namespace subito::cuda
