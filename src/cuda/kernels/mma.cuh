// A warp's products on tensor cores, with `mma.sync`.
//
// A fragment is `kFragmentBytes` of k for 16 rows of A or B. A tile of results is 16 x 8, of which
// result lane `l` has columns `l % 4 * 2` and the next, in rows `l / 4` and `l / 4 + 8`.
#pragma once

#if __CUDA_ARCH__ < 750
#include "cuda/kernels/mma_volta.cuh"
#else
#include "cuda/kernels/tile.cuh"

namespace subito::cuda {

inline constexpr int kFragmentBytes = 32;

inline int result_lane() { return threadIdx.x % 32; }
/// How far apart the four threads are that hold a row of results.
inline constexpr int kLaneStep = 1;

/// The row, and the 16-byte unit of it, that this thread names to `load_fragment`.
inline int2 part_of_a() { return {result_lane() % 16, result_lane() / 16}; }
inline int2 part_of_b() {
  return {result_lane() / 16 * 8 + result_lane() % 8, result_lane() / 8 % 2};
}

/// Which of 16 swizzled rows to take as A's `row`, so that its loads have no bank conflict.
constexpr int spread_row(int row) { return row; }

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

/// Adds the product of two fragments to the left and right halves of a 16 x 16 tile.
template <class T>
void multiply_fragments(Accumulator<T> (&left)[4], Accumulator<T> (&right)[4],
                        const unsigned (&a)[4], const unsigned (&b)[4]) {
  mma<T>(left, a, b[0], b[1]);
  mma<T>(right, a, b[2], b[3]);
}

/// Multiplies a tile of results, rounded to `T`, by 16 `rows` of `8 * Count` in shared memory.
template <class T, int Count>
void multiply_results(float (&sums)[Count][4], const float (&left)[4], const float (&right)[4],
                      const char* rows, int pitch) {
  const int lane = result_lane();
  if constexpr (kSame<T, float>) {
    // A lane holds columns 2t and 2t + 1 where the instruction expects t and t + 4. Reading the
    // rows in the same order makes up for it.
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float* const held = half == 0 ? left : right;
      const unsigned a[4] = {round_to_tf32(held[0]), round_to_tf32(held[2]), round_to_tf32(held[1]),
                             round_to_tf32(held[3])};
      const float* const row =
          reinterpret_cast<const float*>(rows + (half * 8 + lane % 4 * 2) * pitch) + lane / 4;
#pragma unroll
      for (int j = 0; j < Count; ++j) {
        mma<T>(sums[j], a, round_to_tf32(row[j * 8]), round_to_tf32(row[j * 8 + pitch / 4]));
      }
    }
  } else {
    const unsigned a[4] = {narrow_pair<T>(left[0], left[1]), narrow_pair<T>(left[2], left[3]),
                           narrow_pair<T>(right[0], right[1]), narrow_pair<T>(right[2], right[3])};
#pragma unroll
    for (int j = 0; j < Count; j += 2) {
      unsigned b[4];
      load_matrices<true>(b, rows + lane % 16 * pitch + (j + lane / 16) * 16);
      multiply_fragments<T>(sums[j], sums[j + 1], a, b);
    }
  }
}

}  // namespace subito::cuda

#endif
