// Sort and top-k. Blocks sort tiles in shared memory. In a merge, each thread then finds the place
// of one entry by counting those before it in the other runs. Every run is cut to what is wanted.
#pragma once

#include "cuda/kernels/common.cuh"

namespace subito::cuda {

/// A key as a number that orders as `Sort` does, and its position, which breaks ties.
template <class Rank>
struct alignas(2 * sizeof(Rank)) SortEntry {
  template <class T>
  static SortEntry of(T key, i64 position, bool descending) {
    constexpr Rank kSign = Rank{1} << (8 * sizeof(Rank) - 1);
    Rank rank;
    if constexpr (ir::kIsFloat<T>) {
      const auto bits = key == 0 ? 0 : bit_cast<Rank>(key);
      rank = key != key ? ~Rank{0} : ((bits & kSign) != 0 ? ~bits : bits | kSign);
    } else {
      rank = static_cast<Rank>(key) ^ (ir::kIsSigned<T> ? kSign : 0);
    }
    return {static_cast<Rank>(position), descending ? ~rank : rank};
  }

  bool operator<(const SortEntry& other) const {
    return rank < other.rank || (rank == other.rank && position < other.position);
  }

  Rank position;
  Rank rank;
};

/// A bitonic network in the form whose comparisons all point one way, so the length may be any.
template <class Entry>
void sort_in_block(Entry* entries, unsigned length) {
  __syncthreads();
  for (unsigned half = 1; half < length; half *= 2) {
    for (unsigned gap = half; gap > 0; gap /= 2) {
      for (unsigned pair = threadIdx.x;; pair += blockDim.x) {
        const unsigned low = 2 * pair - (pair & (gap - 1));
        const unsigned high = low ^ (gap == half ? 2 * gap - 1 : gap);
        if (low >= length) break;
        if (high >= length) continue;
        const Entry a = entries[low];
        const Entry b = entries[high];
        if (b < a) entries[low] = b, entries[high] = a;
      }
      __syncthreads();
    }
  }
}

template <class Entry>
void place_entry(const SortProblem& p, i64 row, i64 first, i64 place, const Entry& entry) {
  if (p.result != nullptr) {
    p.result[row * p.count + place] = entry.position;
  } else {
    static_cast<Entry*>(p.to)[row * p.length + first + place] = entry;
  }
}

template <class T, class Rank, bool Descending>
void sort_tiles(const SortProblem& p) {
  using Entry = SortEntry<Rank>;
  extern __shared__ __align__(16) char shared[];
  Entry* const entries = reinterpret_cast<Entry*>(shared);
  const i64 row = blockIdx.x / p.runs;
  const i64 first = blockIdx.x % p.runs * kSortTile;
  const int length = least<i64>(kSortTile, p.length - first);
  const T* const keys = static_cast<const T*>(p.from) + row * p.length + first;
  for (int i = threadIdx.x; i < length; i += blockDim.x)
    entries[i] = Entry::of(widen(keys[i]), first + i, Descending);
  sort_in_block(entries, length);
  for (int i = threadIdx.x; i < least<i64>(length, p.count); i += blockDim.x)
    place_entry(p, row, first, i, entries[i]);
}

template <class Rank>
void merge_runs(const SortProblem& p) {
  using Entry = SortEntry<Rank>;
  const i64 thread = static_cast<i64>(blockIdx.x) * blockDim.x + threadIdx.x;
  const i64 most = least(p.count, p.run);
  const i64 row = thread / most / p.runs;
  const i64 run = thread / most % p.runs;
  const auto size_of = [&](i64 which) {
    return static_cast<int>(max(0LL, least(most, p.length - which * p.run)));
  };
  if (row >= p.rows || thread % most >= size_of(run)) return;
  const Entry* const entries = static_cast<const Entry*>(p.from) + row * p.length;
  const Entry own = entries[run * p.run + thread % most];
  const i64 first_run = run / kMergedRuns * kMergedRuns;
  // The binary searches go side by side, so that their loads overlap.
  int before[kMergedRuns] = {};
  for (int step = 1 << (31 - __clz(static_cast<int>(most))); step > 0; step /= 2) {
#pragma unroll
    for (int other = 0; other < kMergedRuns; ++other) {
      const bool is_inside = before[other] + step <= size_of(first_run + other);
      const Entry probe =
          entries[is_inside ? (first_run + other) * p.run + before[other] + step - 1 : 0];
      if (is_inside && probe < own) before[other] += step;
    }
  }
  i64 place = 0;
#pragma unroll
  for (const int count : before) place += count;
  if (place < p.count) place_entry(p, row, first_run * p.run, place, own);
}

}  // namespace subito::cuda
