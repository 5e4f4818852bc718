// What mma.cuh offers, from Volta's one instruction: m8n8k4 on float16. There is no `ldmatrix`.
//
// A warp is four quad pairs, of lanes 4q to 4q + 3 and the same plus 16, and each does a product of
// its own. Here they take the quarters of a 16 x 16 tile. Rows and columns are dealt to them so
// that a thread ends up with the results of one lane of a later card's two 16 x 8 tiles.
#pragma once

#include "cuda/kernels/tile.cuh"

namespace subito::cuda {

inline constexpr int kFragmentBytes = 16;

/// The thread's lane, with its lowest three bits rotated.
inline int result_lane() {
  const int lane = threadIdx.x % 32;
  return lane / 8 * 8 + lane % 2 * 4 + lane / 2 % 4;
}
inline constexpr int kLaneStep = 2;

inline int2 part_of_a() { return {result_lane() % 2 * 8 + result_lane() / 4, 0}; }
inline int2 part_of_b() {
  const int lane = threadIdx.x % 32;
  return {lane / 16 * 8 + lane % 8, 0};
}

/// Eight lanes read rows 0, 1, 8 and 9 together, and rows that are 8 apart share their banks.
constexpr int spread_row(int row) { return row % 4 + row / 8 * 4 + row / 4 % 2 * 8; }

template <class T>
void load_fragment(unsigned (&to)[4], const char* row) {
  static_assert(kSame<T, Half>);
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(shared_address(row))
               : "memory");
}

/// Four steps of k. A thread gives them all for one column of B, or if `BIsRowMajor`, one of them
/// for four columns.
template <bool BIsRowMajor>
void mma_quad_pairs(float (&left)[4], float (&right)[4], uint2 a, uint2 b) {
#define SUBITO_MMA(layout)                                                          \
  asm("mma.sync.aligned.m8n8k4.row." layout                                         \
      ".f32.f16.f16.f32 {%0, %1, %2, %3, %4, %5, %6, %7}, {%8, %9}, {%10, %11}, "   \
      "{%0, %1, %2, %3, %4, %5, %6, %7};"                                           \
      : "+f"(left[0]), "+f"(left[1]), "+f"(left[2]), "+f"(left[3]), "+f"(right[0]), \
        "+f"(right[1]), "+f"(right[2]), "+f"(right[3])                              \
      : "r"(a.x), "r"(a.y), "r"(b.x), "r"(b.y))
  if constexpr (BIsRowMajor) SUBITO_MMA("row");
  if constexpr (!BIsRowMajor) SUBITO_MMA("col");
#undef SUBITO_MMA
}

template <class T>
void multiply_fragments(float (&left)[4], float (&right)[4], const unsigned (&a)[4],
                        const unsigned (&b)[4]) {
  mma_quad_pairs<false>(left, right, {a[0], a[1]}, {b[0], b[1]});
  mma_quad_pairs<false>(left, right, {a[2], a[3]}, {b[2], b[3]});
}

/// Four neighbouring results of the row that this thread gives as A: its own two, and those of the
/// thread that gives the tile's other row.
inline uint2 gather_row(const float (&results)[4]) {
  const bool is_lower = result_lane() % 2 != 0;
  const unsigned upper = narrow_pair<Half>(results[0], results[1]);
  const unsigned lower = narrow_pair<Half>(results[2], results[3]);
  const unsigned other = exchange(is_lower ? upper : lower, kLaneStep);
  return is_lower ? uint2{other, lower} : uint2{upper, other};
}

/// Each quad pair starts with the steps of k that it holds, and then takes its neighbour's.
template <class T, int Count>
void multiply_results(float (&sums)[Count][4], const float (&left)[4], const float (&right)[4],
                      const char* rows, int pitch) {
  const int lane = threadIdx.x % 32;
  const uint2 held[2] = {gather_row(left), gather_row(right)};
#pragma unroll
  for (int step = 0; step < 4; ++step) {
    const int quad = step % 2 * 4;
    uint2 a = held[step / 2];
    if (quad != 0) a = {exchange(a.x, quad), exchange(a.y, quad)};
    const char* const b =
        rows + (step / 2 * 8 + (lane % 8 ^ quad)) * pitch + lane / 16 * 16 + lane / 4 % 2 * 8;
#pragma unroll
    for (int j = 0; j < Count; j += 2) {
      mma_quad_pairs<true>(sums[j], sums[j + 1], a, *reinterpret_cast<const uint2*>(b + j * 16));
    }
  }
}

}  // namespace subito::cuda
