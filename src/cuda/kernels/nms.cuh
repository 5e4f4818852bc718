// Non-maximum suppression, a block for each image and class. It sorts the boxes that score enough,
// and takes a block's worth at a time, one for each thread. The warps then decide in turn: each has
// a bit mask of the overlaps among its own boxes, and the later ones test theirs against what it
// keeps.
#pragma once

#include "cuda/kernels/sort.cuh"
#include "ir/boxes.h"

namespace subito::cuda {

class Suppression {
 public:
  explicit Suppression(const NmsProblem& p)
      : p_(p),
        boxes_(p.boxes + static_cast<i64>(blockIdx.x / p.classes) * p.length * 4),
        kept_(static_cast<ir::Box*>(p.kept) + static_cast<i64>(blockIdx.x) * p.count),
        result_(p.result + static_cast<i64>(blockIdx.x) * p.count),
        limit_(max(0LL, least<i64>(*p.limit, p.count))),
        threshold_(*p.overlap) {}

  void run() {
    __shared__ Entry few[kSortTile];
    Entry* candidates =
        static_cast<Entry*>(p_.candidates) + static_cast<i64>(blockIdx.x) * p_.length;
    const int length = list_candidates(candidates);
    if (length <= kSortTile) {
      for (int i = threadIdx.x; i < length; i += kNmsThreads) few[i] = candidates[i];
      sort_in_block(few, length);
      candidates = few;
    } else {
      sort_in_block(candidates, length);
    }
    for (int first = 0; first < length && count_ < limit_; first += kNmsThreads) {
      decide(candidates + first, min(length - first, kNmsThreads));
    }
    for (int i = count_ + threadIdx.x; i < p_.count; i += kNmsThreads) result_[i] = -1;
  }

 private:
  using Entry = SortEntry<unsigned>;

  int list_candidates(Entry* candidates) const {
    __shared__ int listed;
    if (threadIdx.x == 0) listed = 0;
    __syncthreads();
    const float floor = p_.floor != nullptr ? *p_.floor : 0;
    for (i64 i = threadIdx.x; i < p_.length; i += kNmsThreads) {
      const float score = p_.scores[static_cast<i64>(blockIdx.x) * p_.length + i];
      if (p_.floor == nullptr || score > floor)
        candidates[atomicAdd(&listed, 1)] = Entry::of(score, i, true);
    }
    __syncthreads();
    return listed;
  }

  bool overlaps_any(const ir::Box* better, int count, const ir::Box& box) const {
    bool overlaps = false;
#pragma unroll 4
    for (int i = 0; i < count; ++i) overlaps |= ir::Box(better[i]).overlaps(box, threshold_);
    return overlaps;
  }

  void decide(const Entry* candidates, int length) {
    __shared__ ir::Box boxes[kNmsThreads];
    __shared__ int kept_by[kNmsThreads / 32];
    const int lane = threadIdx.x % 32;
    const int own_warp = threadIdx.x / 32;
    const unsigned position = candidates[min(threadIdx.x, length - 1)].position;
    const ir::Box box = boxes[threadIdx.x] =
        ir::Box::read(boxes_ + 4LL * position, p_.centered != 0);
    bool is_open = threadIdx.x < length && !overlaps_any(kept_, count_, box);
    __syncwarp();
    unsigned rivals = 0;
    for (int i = 0; is_open && i < lane; ++i) {
      rivals |= static_cast<unsigned>(ir::Box(boxes[own_warp * 32 + i]).overlaps(box, threshold_))
                << i;
    }
    for (int warp = 0; warp * 32 < length && count_ < limit_; ++warp) {
      if (warp == own_warp) {
        // A box stays if none of its rivals does. Each round settles at least one more.
        unsigned stay = __ballot_sync(~0U, is_open);
        for (unsigned last = ~stay; stay != last;) {
          last = stay;
          stay = __ballot_sync(~0U, is_open && (rivals & stay) == 0);
        }
        __syncwarp();
        const int place = __popc(stay & ((1U << lane) - 1));
        if ((stay >> lane & 1) != 0 && count_ + place < limit_) {
          kept_[count_ + place] = boxes[warp * 32 + place] = box;
          result_[count_ + place] = position;
        }
        if (lane == 0) kept_by[warp] = min(__popc(stay), limit_ - count_);
      }
      __syncthreads();
      count_ += kept_by[warp];
      if (own_warp > warp && is_open)
        is_open = !overlaps_any(boxes + warp * 32, kept_by[warp], box);
    }
    __syncthreads();
  }

  const NmsProblem& p_;
  const float* const boxes_;
  ir::Box* const kept_;
  i64* const result_;
  const int limit_;
  const float threshold_;
  int count_ = 0;
};

}  // namespace subito::cuda
