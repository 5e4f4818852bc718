// MatMul, Conv and ConvTranspose as one implicit GEMM, for every GPU and dtype.
//
// Both operands stream through shared memory in stages of 128 bytes of k for each row. The eight
// 16-byte units of a row are swizzled by the row's number, so that no read has a bank conflict.
// `Config` adds Element, kThreads, kStages, kSlabs and Math to what `GemmTile` needs.
//
// A Math's `multiply(stage, next, refill, turn)` works through one stage. It calls `refill` first,
// and `turn` once it has read all of the stage, after which it may read the next.
#pragma once

#include "cuda/kernels/mma.cuh"

namespace subito::cuda {

struct Stage {
  char* a;
  char* b;
};

#if __CUDA_ARCH__ >= 750
/// Warps lie two across a tile, or one if it is narrow, and multiply on tensor cores.
template <class T, int Rows, int Columns, int Threads>
struct TensorCoreMath {
  static constexpr int kWarpsAcross = Columns >= 64 ? 2 : 1;
  static constexpr int kDown = Rows / (Threads / 32 / kWarpsAcross) / 16;
  static constexpr int kAcross = Columns / kWarpsAcross / 8;
  using Sum = Accumulator<T>;

  Sum sums[kDown][kAcross][4] = {};
  const int lane = threadIdx.x % 32;
  const int first_row = threadIdx.x / 32 / kWarpsAcross * kDown * 16;
  const int first_column = threadIdx.x / 32 % kWarpsAcross * kAcross * 8;

  /// The fragments of the next 32 bytes of k are read while those of the last are multiplied.
  unsigned left[2][kDown][4];
  unsigned right[2][kAcross / 2][4];

  void fetch(const Stage& stage, int step) {
#pragma unroll
    for (int i = 0; i < kDown; ++i) {
      load_fragment<T>(
          left[step % 2][i],
          stage.a + i * 16 * kStageBytes + swizzled(first_row + lane % 16, 2 * step + lane / 16));
    }
#pragma unroll
    for (int j = 0; j < kAcross / 2; ++j) {
      load_fragment<T>(right[step % 2][j], stage.b + j * 16 * kStageBytes +
                                               swizzled(first_column + lane / 16 * 8 + lane % 8,
                                                        2 * step + lane / 8 % 2));
    }
  }

  void begin(const Stage& first) { fetch(first, 0); }

  void multiply(const Stage& stage, const Stage& next, auto refill, auto turn) {
#pragma unroll
    for (int step = 0; step < 4; ++step) {
      if (step == 3) turn();
      fetch(step == 3 ? next : stage, (step + 1) % 4);
      if (step == 0) refill();
#pragma unroll
      for (int j = 0; j < kAcross; ++j) {
        const unsigned* const b = right[step % 2][j / 2] + j % 2 * 2;
#pragma unroll
        for (int i = 0; i < kDown; ++i) mma<T>(sums[i][j], left[step % 2][i], b[0], b[1]);
      }
    }
  }

  /// Stores the sums of the `Count` rows from `first`.
  template <int Count>
  void spill(Sum* rows, int pitch, int first) const {
#pragma unroll
    for (int i = 0; i < kDown; ++i) {
      const unsigned row = first_row + i * 16 + lane / 4 - first;
      if (Count < Rows && row >= Count) continue;
#pragma unroll
      for (int j = 0; j < kAcross; ++j) {
        Sum* at = rows + row * pitch + first_column + j * 8 + lane % 4 * 2;
        *reinterpret_cast<Pack<Sum, 2>*>(at) = {sums[i][j][0], sums[i][j][1]};
        *reinterpret_cast<Pack<Sum, 2>*>(at + 8 * pitch) = {sums[i][j][2], sums[i][j][3]};
      }
    }
  }
};
#endif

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
    refill();
#pragma unroll 2
    for (int unit = 0; unit < 8; ++unit) {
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

/// Each thread copies the same 16-byte unit of several rows of both operands.
template <class Config>
class StageLoader {
 public:
  using T = typename Config::Element;
  using Tile = GemmTile<Config>;

  StageLoader(const GemmProblem& p, const Tile& tile) : p_(p) {
    const auto batch_offset = [&](const i64(&pitch)[2]) {
      return tile.outer_batch * pitch[0] + tile.inner_batch * pitch[1];
    };
    const T* const a = static_cast<const T*>(p.a) + batch_offset(p.a_batch_pitch);
    b_ = static_cast<const T*>(p.b) + batch_offset(p.b_batch_pitch) +
         (tile.first_column + row(0)) * p.b_pitch;
    // Rows past the end are not copied. Their results go nowhere.
    rows_left_ = least<i64>(p.m - tile.first_row, Config::kRows) - row(0);
    columns_left_ = least<i64>(p.n - tile.first_column, Config::kColumns) - row(0);
#pragma unroll
    for (int i = 0; i < kOrigins; ++i) {
      rows_[i] = a + Tile::window_origin(p, tile.first_row + row(i), positions_[i]) * p.a_pitch;
#pragma unroll
      for (int s = 0; s < Config::kSpatial; ++s) rows_[i] += positions_[i][s] * p.axes[s].pitch;
    }
  }

  /// Starts to fill a stage.
  void load(const Stage& stage, int k_tile) {
    const int unit = threadIdx.x % 8;
    const int place = swizzled(row(0), unit);
    const i64 k = (static_cast<i64>(k_tile) * 8 + unit) * kUnit;
    if constexpr (Config::kSpatial == 0) {
      a_bytes_ = bytes_left(k, p_.a_depth);
      copy_rows<0, kARows>(stage.a + place, rows_[0] + (a_bytes_ > 0 ? k : 0), p_.a_pitch,
                           rows_left_, a_bytes_);
    } else {
      copy_windows(stage.a + place, k_tile * 8 + unit);
    }
    b_bytes_ = bytes_left(k, p_.b_depth);
    copy_rows<kARows, kBRows>(stage.b + place, b_ + (b_bytes_ > 0 ? k : 0), p_.b_pitch,
                              columns_left_, b_bytes_);
  }

  /// Before sm_80, what `load` asked for waits in registers until this call.
  void land(const Stage& stage) const {
#if __CUDA_ARCH__ < 800
#pragma unroll
    for (int i = 0; i < kARows + kBRows; ++i) {
      const int own = row(i < kARows ? i : i - kARows);
      if (i >= kARows && own >= Config::kColumns) break;
      Unit unit = fetched_[i];
      if (const int bytes = i < kARows ? a_bytes_ : b_bytes_; bytes < 16) {
#pragma unroll
        for (int w = 0; w < 4; ++w)
          unit.words[w] &= __funnelshift_lc(~0U, 0, 8 * max(bytes - 4 * w, 0));
      }
      *reinterpret_cast<Unit*>((i < kARows ? stage.a : stage.b) + swizzled(own, threadIdx.x % 8)) =
          unit;
    }
#endif
  }

 private:
  using Unit = Pack<unsigned, 4>;
  static constexpr int kUnit = 16 / sizeof(T);
  static constexpr int kRowStep = Config::kThreads / 8;
  static constexpr int kARows = Config::kRows / kRowStep;
  static constexpr int kBRows = (Config::kColumns + kRowStep - 1) / kRowStep;

  /// A plain matrix's rows all follow from the first.
  static constexpr int kOrigins = Config::kSpatial == 0 ? 1 : kARows;

  static int row(int i) { return threadIdx.x / 8 + i * kRowStep; }
  static int bytes_left(i64 at, i64 end) {
    return at < end ? static_cast<int>(least<i64>(kUnit, end - at) * sizeof(T)) : 0;
  }

  template <int First, int Count>
  void copy_rows(char* to, const T* from, i64 pitch, int left, int bytes) {
#pragma unroll
    for (int i = 0; i < Count; ++i, from += kRowStep * pitch) {
      if (i * kRowStep < left) copy(First + i, to + i * kRowStep * kStageBytes, from, bytes);
    }
  }

  void copy_windows(char* to, int chunk) {
    int tap = chunk;
    int offset[3] = {};
    i64 along = peel(tap, p_.chunks_per_tap) * kUnit;
    a_bytes_ = tap < p_.taps ? bytes_left(along, p_.a_depth) : 0;
    Tile::tap_offset(p_, tap, offset);
#pragma unroll
    for (int s = 0; s < Config::kSpatial; ++s) along += offset[s] * p_.axes[s].pitch;
#pragma unroll
    for (int i = 0; i < kARows; ++i) {
      bool inside = a_bytes_ > 0 && i * kRowStep < rows_left_;
#pragma unroll
      for (int s = 0; s < Config::kSpatial; ++s) {
        inside &= static_cast<unsigned>(positions_[i][s] + offset[s]) < p_.axes[s].size;
      }
      copy(i, to + i * kRowStep * kStageBytes, inside ? rows_[i] + along : p_.a,
           inside ? a_bytes_ : 0);
    }
  }

  void copy(int index, char* to, const void* from, int bytes) {
#if __CUDA_ARCH__ >= 800
    copy_async(to, from, bytes);
#else
    // A buffer ends with a whole unit, even where a row does not.
    fetched_[index] = bytes > 0 ? *static_cast<const Unit*>(from) : Unit{};
#endif
  }

  const GemmProblem& p_;
  const T* b_;
  const T* rows_[kOrigins];
  int positions_[kOrigins][3];
  int rows_left_;
  int columns_left_;
  Unit fetched_[kARows + kBRows] = {};
  int a_bytes_;
  int b_bytes_;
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
  const auto refill = [&](int k, int slot) {
    if (k < tile.k_tiles) loader.load(stage(slot), tile.first_k_tile + k);
    commit_copies();
  };
  const auto turn = [&](int k, int slot) {
    if (k < tile.k_tiles) loader.land(stage(slot));
    await_copies<kStages - 2>();
    __syncthreads();
  };
  await_inputs();
#pragma unroll 1
  for (int k = 0; k < kStages - 1; ++k) refill(k, k);
  turn(0, 0);
  math.begin(stage(0));
#pragma unroll 1
  for (int k = 0, slot = 0, free = kStages - 1; k < tile.k_tiles; ++k) {
    const int next = slot + 1 == kStages ? 0 : slot + 1;
    math.multiply(
        stage(slot), stage(next), [&] { refill(k + kStages - 1, free); },
        [&] { turn(k + kStages - 1, free); });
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
