// Hopper's own instructions: transaction barriers, TMA, wgmma and clusters.
#pragma once

#include "cuda/kernels/tile.cuh"

namespace subito::cuda {

/// An mbarrier, by its address in shared memory.
struct Barrier {
  unsigned address;

  void init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals)
                 : "memory");
  }
  void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }
  /// On the same barrier of a block of the cluster.
  void arrive_in_block(int rank) const {
    asm volatile(
        "{ .reg .b32 at; mapa.shared::cluster.u32 at, %0, %1; mbarrier.arrive.shared::cluster.b64 "
        "_, [at]; }" ::"r"(address),
        "r"(rank)
        : "memory");
  }
  void arrive_expecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }
  void wait(int parity) const {
    unsigned done;
    do {
      asm volatile(
          "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, "
          "0, p; }"
          : "=r"(done)
          : "r"(address), "r"(parity)
          : "memory");
    } while (done == 0);
  }
};

/// A stage of a ring, and the parity of its barriers on this lap.
struct RingPosition {
  int stage = 0;
  int parity = 0;

  static RingPosition after(i64 steps, int stages) {
    const unsigned step = steps % (2 * stages);
    return {static_cast<int>(step % stages), step >= stages};
  }
  /// Where a producer begins: a new barrier's phase before the first counts as complete.
  static RingPosition all_used() { return {0, 1}; }

  void advance(int stages) {
    if (++stage == stages) stage = 0, parity ^= 1;
  }
};

/// Makes initialised barriers visible to TMA.
inline void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/// The barriers that say when a stage of a ring has been filled and when it has been used.
struct RingBarriers {
  static constexpr int kBytes = 2 * kMostStages * 8;
  unsigned address;

  /// Every thread calls this. The block must then synchronise.
  void init(int stages, int using_warps) const {
    if (threadIdx.x >= stages) return;
    filled(threadIdx.x).init(1);
    used(threadIdx.x).init(using_warps);
    publish_barriers();
  }
  Barrier filled(int stage) const { return {address + stage * 8}; }
  Barrier used(int stage) const { return {address + (kMostStages + stage) * 8}; }
  /// Says that this warp is done with the stage, unless that is negative.
  /// Where two blocks fill each other's stages, it tells both.
  template <bool Paired = false>
  void release(int stage) const {
    const int lane = threadIdx.x % 32;
    if (stage < 0 || lane > Paired) return;
    Paired ? used(stage).arrive_in_block(lane) : used(stage).arrive();
  }
};

/// True in one lane of the warp. Unlike a test of the lane's number, the compiler knows that.
inline bool elect_one() {
  unsigned elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected != 0;
}

inline void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

/// A tensor map has just one element along a batch axis that its operand stands still on.
inline int batch_coordinate(i64 pitch, int index) { return pitch == 0 ? 0 : index; }

/// Copies the box at (k, row, inner batch, outer batch), with zeros for what lies outside.
inline void copy_box(unsigned to, const TensorMap& map, Barrier done, int k, int row, int inner,
                     int outer) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6}], [%2];" ::"r"(to),
      "l"(&map), "r"(done.address), "r"(k), "r"(row), "r"(inner), "r"(outer)
      : "memory");
}

/// The same from a map whose rows are split over four axes, of which only the outermost moves.
inline void copy_row_groups(unsigned to, const TensorMap& map, Barrier done, int k, int group) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %5, %5, %5, %4}], [%2];" ::"r"(to),
      "l"(&map), "r"(done.address), "r"(k), "r"(group), "r"(0)
      : "memory");
}

/// The same to both blocks of a cluster, each with its own barrier.
inline void multicast_row_groups(unsigned to, const TensorMap& map, Barrier done, int k,
                                 int group) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%3, %5, %5, %5, %4}], [%2], %6;" ::"r"(to),
      "l"(&map), "r"(done.address), "r"(k), "r"(group), "r"(0),
      "h"(static_cast<unsigned short>(0b11))
      : "memory");
}

/// Brings a box into the L2 cache.
inline void prefetch_box(const TensorMap& map, int k, int row, int inner, int outer) {
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(&map),
               "r"(k), "r"(row), "r"(inner), "r"(outer)
               : "memory");
}

/// The same for a multiple of 16 bytes.
inline void prefetch_bytes(const void* first, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(first), "r"(bytes) : "memory");
}

/// Copies one tap's channels for a run of windows, the first of them at `at` in `image`.
template <int Spatial>
void copy_windows(unsigned to, const TensorMap& map, Barrier done, int channel, const int (&at)[3],
                  int image, const int (&tap)[3]) {
  const auto offset = [&](int axis) { return static_cast<unsigned short>(tap[axis]); };
  if constexpr (Spatial == 1) {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%3, %4, %5}], [%2], {%6};" ::"r"(to),
        "l"(&map), "r"(done.address), "r"(channel), "r"(at[0]), "r"(image), "h"(offset(0))
        : "memory");
  } else if constexpr (Spatial == 2) {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(to),
        "l"(&map), "r"(done.address), "r"(channel), "r"(at[1]), "r"(at[0]), "r"(image),
        "h"(offset(1)), "h"(offset(0))
        : "memory");
  } else {
    asm volatile(
        "cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10};" ::"r"(to),
        "l"(&map), "r"(done.address), "r"(channel), "r"(at[2]), "r"(at[1]), "r"(at[0]), "r"(image),
        "h"(offset(2)), "h"(offset(1)), "h"(offset(0))
        : "memory");
  }
}

/// Tells wgmma of a matrix in shared memory whose rows are `RowBytes` long and swizzled at that
/// width. They come in groups of eight. The swizzle depends on the address alone, so a group may
/// start at any row that TMA wrote.
template <int RowBytes>
u64 describe_matrix(unsigned address, unsigned group_pitch = 8 * RowBytes) {
  constexpr u64 kSwizzle = RowBytes == 128 ? 1 : (RowBytes == 64 ? 2 : 3);
  return kSwizzle << 62 | static_cast<u64>(group_pitch / 16) << 32 | 1 << 16 |
         (address & 0x3ffff) / 16;
}

inline void begin_wgmma() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
inline void commit_wgmma() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int Pending>
void await_wgmma() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

/// Keeps the compiler from moving uses of accumulators across the waits above.
template <class Sum, int Blocks, int N>
void pin(Sum (&sums)[Blocks][N]) {
#pragma unroll
  for (auto& block : sums) {
#pragma unroll
    for (Sum& sum : block) {
      if constexpr (kSame<Sum, float>)
        asm volatile("" : "+f"(sum)::"memory");
      else
        asm volatile("" : "+r"(sum)::"memory");
    }
  }
}

/// This thread's warpgroup, in a form that the compiler knows to be the same across a warp.
inline int warpgroup() { return __shfl_sync(~0U, threadIdx.x / 128, 0); }

/// A barrier for the first `Threads` threads of the block.
template <int Threads>
void sync_first() {
  asm volatile("bar.sync 1, %0;" ::"n"(Threads) : "memory");
}

/// The two halves of a barrier over the cluster. It orders no memory: that would take a fence,
/// which costs more than the barrier.
inline void arrive_in_cluster() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
inline void await_cluster() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

/// The same address in the shared memory of another block of the cluster.
inline unsigned in_block(unsigned address, int rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

/// Stores words at such an address, and counts their bytes on that block's `arrived`.
template <class T>
void send(unsigned to, Barrier arrived, T word) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %2, [%1];" ::"r"(to),
      "r"(arrived.address), "r"(bit_cast<unsigned>(word))
      : "memory");
}
template <class T>
void send(unsigned to, Barrier arrived, T first, T second) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.b32 [%0], {%2, %3}, [%1];" ::
          "r"(to),
      "r"(arrived.address), "r"(bit_cast<unsigned>(first)), "r"(bit_cast<unsigned>(second))
      : "memory");
}

}  // namespace subito::cuda
