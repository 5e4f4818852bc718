// MatMul, Conv and ConvTranspose as one implicit GEMM, for every GPU and dtype.
//
// Both operands stream through shared memory in stages of 128 bytes of k for each row. The eight
// 16-byte units of a row are swizzled by the row's number, so that no read has a bank conflict.
// `Config` adds Element, kThreads, kStages, kSlabs and Math to what `GemmTile` needs.
//
// A Math's `multiply(stage, next, refill, turn)` works through one stage. It calls `turn` once it
// has read all of the stage, after which it may read the next. It calls `refill` first, or without
// asynchronous copies, halfway from one turn to the next.
#pragma once

#include "cuda/kernels/mma.cuh"
#include "cuda/kernels/stage_loader.cuh"

namespace subito::cuda {

/// Warps lie two across a tile, or one if it is narrow, and multiply on tensor cores.
template <class T, int Rows, int Columns, int Threads>
struct TensorCoreMath {
  static constexpr int kWarpsAcross = Columns >= 64 ? 2 : 1;
  static constexpr int kDown = Rows / (Threads / 32 / kWarpsAcross) / 16;
  static constexpr int kAcross = Columns / kWarpsAcross / 8;
  static constexpr int kSteps = kStageBytes / kFragmentBytes;
  using Sum = Accumulator<T>;

  Sum sums[kDown][kAcross][4] = {};
  const int lane = result_lane();
  const int first_row = threadIdx.x / 32 / kWarpsAcross * kDown * 16;
  const int first_column = threadIdx.x / 32 % kWarpsAcross * kAcross * 8;

  /// The fragments of the next step of k are read while those of the last are multiplied.
  unsigned left[2][kDown][4];
  unsigned right[2][kAcross / 2][4];

  void fetch(const Stage& stage, int step) {
    const int unit = step * kFragmentBytes / 16;
    const int a = swizzled(first_row + spread_row(part_of_a().x), unit + part_of_a().y);
    const int b = swizzled(first_column + part_of_b().x, unit + part_of_b().y);
#pragma unroll
    for (int i = 0; i < kDown; ++i) {
      load_fragment<T>(left[step % 2][i], stage.a + i * 16 * kStageBytes + a);
    }
#pragma unroll
    for (int j = 0; j < kAcross / 2; ++j) {
      load_fragment<T>(right[step % 2][j], stage.b + j * 16 * kStageBytes + b);
    }
  }

  void begin(const Stage& first) { fetch(first, 0); }

  void multiply(const Stage& stage, const Stage& next, auto refill, auto turn) {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      if (step == kSteps - 1) turn();
      fetch(step == kSteps - 1 ? next : stage, (step + 1) % kSteps);
      if (step == (kHasAsyncCopies ? 0 : kSteps / 2 - 1)) refill();
#pragma unroll
      for (int j = 0; j < kAcross; j += 2) {
#pragma unroll
        for (int i = 0; i < kDown; ++i) {
          multiply_fragments<T>(sums[i][j], sums[i][j + 1], left[step % 2][i],
                                right[step % 2][j / 2]);
        }
      }
    }
  }

  /// Stores the sums of the `Count` rows from `first`.
  template <int Count>
  void spill(Sum* rows, int pitch, int first) const {
#pragma unroll
    for (int i = 0; i < kDown; ++i) {
      const unsigned row = first_row + i * 16 + spread_row(lane / 4) - first;
      if (Count < Rows && row >= Count) continue;
#pragma unroll
      for (int j = 0; j < kAcross; ++j) {
        Sum* at = rows + row * pitch + first_column + j * 8 + lane % 4 * 2;
        *reinterpret_cast<Pack<Sum, 2>*>(at) = {sums[i][j][0], sums[i][j][1]};
        *reinterpret_cast<Pack<Sum, 2>*>(at + spread_row(8) * pitch) = {sums[i][j][2],
                                                                        sums[i][j][3]};
      }
    }
  }
};

/// Threads multiply with ordinary arithmetic. A warp's lanes lie four down and eight across, with
/// neighbours that share a row or a column, so shared memory serves each of its reads at once.
template <class T, int Rows, int Columns, int Threads>
struct PlainMath {
  using Sum = Register<T>;
  static constexpr int kUnit = 16 / sizeof(T);
  static constexpr int kWarpsAcross = Threads / 128;
  static constexpr int kRowStep = 16;
  static constexpr int kColumnStep = 8 * kWarpsAcross;
  static constexpr int kDown = Rows / kRowStep;
  static constexpr int kAcross = Columns / kColumnStep;
  Sum sums[kDown][kAcross] = {};
  const int first_row =
      threadIdx.x / 32 / kWarpsAcross * 4 + threadIdx.x % 32 / 16 * 2 + threadIdx.x % 2;
  const int first_column = threadIdx.x / 32 % kWarpsAcross * 8 + threadIdx.x % 16 / 2;

  void begin(const Stage& /*first*/) {}

  void multiply(const Stage& stage, const Stage& /*next*/, auto refill, auto turn) {
    const auto read = [](const char* at) { return load<kUnit>(reinterpret_cast<const T*>(at)); };
    if (kHasAsyncCopies) refill();
#pragma unroll 2
    for (int unit = 0; unit < 8; ++unit) {
      if (!kHasAsyncCopies && unit == 4) refill();
      const char* const a = stage.a + swizzled(first_row, unit);
      const char* const b = stage.b + swizzled(first_column, unit);
      Pack<T, kUnit> left[kDown];
#pragma unroll
      for (int i = 0; i < kDown; ++i) left[i] = read(a + i * kRowStep * kStageBytes);
#pragma unroll
      for (int j = 0; j < kAcross; ++j) {
        const Pack<T, kUnit> right = read(b + j * kColumnStep * kStageBytes);
#pragma unroll
        for (int k = 0; k < kUnit; ++k) {
#pragma unroll
          for (int i = 0; i < kDown; ++i) {
            sums[i][j] = apply<Fn::Add>(sums[i][j], apply<Fn::Mul>(left[i][k], right[k]));
          }
        }
      }
    }
    turn();
  }

  template <int Count>
  void spill(Sum* rows, int pitch, int first) const {
#pragma unroll
    for (int i = 0; i < kDown; ++i) {
      if (Count < Rows && static_cast<unsigned>(i * kRowStep - first) >= Count) continue;
#pragma unroll
      for (int j = 0; j < kAcross; ++j) {
        rows[(first_row + i * kRowStep - first) * pitch + first_column + j * kColumnStep] =
            sums[i][j];
      }
    }
  }
};

/// Counts this block in, and tells whether it is the last of its tile's splits. That one sees what
/// the others wrote, and leaves the counter at zero.
inline bool arrives_last(unsigned* counter) {
  __threadfence();
  __syncthreads();
  const bool last =
      __syncthreads_or(threadIdx.x == 0 && atomicInc(counter, gridDim.z - 1) == gridDim.z - 1);
  __threadfence();
  return last;
}

template <class Config, class Epilogue>
void gemm(const GemmProblem& p, const Epilogue& epilogue) {
  using Sum = typename Config::Math::Sum;
  constexpr int kRows = Config::kRows;
  constexpr int kStages = Config::kStages;
  constexpr int kPitch = Config::kColumns + kTilePadding;
  extern __shared__ __align__(16) char shared[];
  const auto stage = [&](int slot) {
    char* const a = shared + slot * (kRows + Config::kColumns) * kStageBytes;
    return Stage{a, a + kRows * kStageBytes};
  };

  const GemmTile<Config> tile(p, blockIdx.x);
  StageLoader<Config> loader(p, tile);
  typename Config::Math math;
  await_inputs();
  loader.begin();
#pragma unroll 1
  for (int k = 0; k < kStages - 1; ++k) loader.refill(stage(k), k);
  loader.turn(stage(0), 0);
  math.begin(stage(0));
#pragma unroll 1
  for (int k = 0, slot = 0, free = kStages - 1; k < tile.k_tiles; ++k) {
    const int next = slot + 1 == kStages ? 0 : slot + 1;
    math.multiply(
        stage(slot), stage(next), [&] { loader.refill(stage(free), k + kStages - 1); },
        [&] { loader.turn(stage(free), k + kStages - 1); });
    free = slot;
    slot = next;
  }

  // A tile that is split has one slab.
  constexpr int kSlab = kRows / Config::kSlabs;
  const int split_k = gridDim.z;
  Sum* const results = split_k == 1
                           ? reinterpret_cast<Sum*>(shared)
                           : static_cast<Sum*>(p.partials) + blockIdx.x * split_k * kRows * kPitch;
#pragma unroll 1
  for (int first = 0; first < kRows; first += kSlab) {
    __syncthreads();
    math.template spill<kSlab>(results + blockIdx.z * kRows * kPitch, kPitch, first);
    if (split_k > 1 && !arrives_last(p.arrivals + blockIdx.x)) return;

    using Writer = TileWriter<kSlab, Config::kColumns, Config::kThreads, Epilogue>;
    const auto locate = [&](int row, int column) {
      return tile.template place<Epilogue::kWidth>(p, first + row, column);
    };
    Writer writer(epilogue, 0, Writer::kVectors);
    writer.prefetch(locate);
    __syncthreads();
    writer.template write<Sum>(locate, [&](int row, int column, auto& values) {
      sum_parts(values, split_k,
                [&](int part) { return results + (part * kRows + row) * kPitch + column; });
    });
  }
}

}  // namespace subito::cuda
