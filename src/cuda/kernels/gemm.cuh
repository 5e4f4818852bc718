// MatMul, Conv and ConvTranspose as one implicit GEMM, for every GPU and dtype.
//
// Both operands stream through shared memory in stages of 128 bytes of k for each row. The eight
// 16-byte units of a row are swizzled by the row's number, so that no read has a bank conflict.
// `Config` adds Element, kThreads, kStages and Math to what `GemmTile` needs.
#pragma once

#include "cuda/kernels/mma.cuh"

namespace subito::cuda {

inline int swizzled(int row, int unit) { return row * kStageBytes + (unit ^ row % 8) * 16; }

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

  void multiply(const char* a, const char* b) {
#pragma unroll
    for (int unit = 0; unit < 8; unit += 2) {
      unsigned left[kDown][4];
#pragma unroll
      for (int i = 0; i < kDown; ++i) {
        load_fragment<T>(left[i], a + swizzled(first_row + i * 16 + lane % 16, unit + lane / 16));
      }
#pragma unroll
      for (int j = 0; j < kAcross; j += 2) {
        unsigned right[4];
        load_fragment<T>(right, b + swizzled(first_column + j * 8 + lane / 16 * 8 + lane % 8,
                                             unit + lane / 8 % 2));
#pragma unroll
        for (int i = 0; i < kDown; ++i) {
          mma<T>(sums[i][j], left[i], right[0], right[1]);
          mma<T>(sums[i][j + 1], left[i], right[2], right[3]);
        }
      }
    }
  }

  void spill(Sum* tile, int pitch) const {
#pragma unroll
    for (int i = 0; i < kDown; ++i) {
#pragma unroll
      for (int j = 0; j < kAcross; ++j) {
        Sum* at =
            tile + (first_row + i * 16 + lane / 4) * pitch + first_column + j * 8 + lane % 4 * 2;
        *reinterpret_cast<Pack<Sum, 2>*>(at) = {sums[i][j][0], sums[i][j][1]};
        *reinterpret_cast<Pack<Sum, 2>*>(at + 8 * pitch) = {sums[i][j][2], sums[i][j][3]};
      }
    }
  }
};
#endif

/// Threads lie 16 across a tile and multiply with ordinary arithmetic.
template <class T, int Rows, int Columns, int Threads>
struct PlainMath {
  using Sum = Register<T>;
  static constexpr int kUnit = 16 / sizeof(T);
  static constexpr int kRowStep = Threads / 16;
  static constexpr int kDown = Rows / kRowStep;
  static constexpr int kAcross = Columns / 16;
  Sum sums[kDown][kAcross] = {};
  const int first_row = threadIdx.x / 16;
  const int first_column = threadIdx.x % 16;

  void multiply(const char* a, const char* b) {
#pragma unroll 2
    for (int unit = 0; unit < 8; ++unit) {
      Pack<T, kUnit> left[kDown];
#pragma unroll
      for (int i = 0; i < kDown; ++i) {
        left[i] =
            load<kUnit>(reinterpret_cast<const T*>(a + swizzled(first_row + i * kRowStep, unit)));
      }
#pragma unroll
      for (int j = 0; j < kAcross; ++j) {
        const Pack<T, kUnit> right =
            load<kUnit>(reinterpret_cast<const T*>(b + swizzled(first_column + j * 16, unit)));
#pragma unroll
        for (int k = 0; k < kUnit; ++k) {
#pragma unroll
          for (int i = 0; i < kDown; ++i) {
            sums[i][j] = apply<Fn::Add>(sums[i][j], apply<Fn::Mul>(left[i][k], right[k]));
          }
        }
      }
    }
  }

  void spill(Sum* tile, int pitch) const {
#pragma unroll
    for (int i = 0; i < kDown; ++i) {
#pragma unroll
      for (int j = 0; j < kAcross; ++j) {
        tile[(first_row + i * kRowStep) * pitch + first_column + j * 16] = sums[i][j];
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

  StageLoader(const GemmProblem& p, const Tile& tile) : p_(p), tile_(tile) {
    const auto batch_offset = [&](const i64(&pitch)[2]) {
      return tile.outer_batch * pitch[0] + tile.inner_batch * pitch[1];
    };
    b_ = static_cast<const T*>(p.b) + batch_offset(p.b_batch_pitch);
#pragma unroll
    for (int i = 0; i < kARows; ++i) {
      // Rows past the end repeat the last one. Their results go nowhere.
      const i64 m = least(tile.first_row + row(i), p.m - 1);
      rows_[i] = static_cast<const T*>(p.a) + batch_offset(p.a_batch_pitch) +
                 Tile::window_origin(p, m, positions_[i]) * p.a_pitch;
#pragma unroll
      for (int a = 0; a < Config::kSpatial; ++a) rows_[i] += positions_[i][a] * p.axes[a].pitch;
    }
  }

  /// Starts to fill a stage.
  void load(char* a, char* b, int k_tile) {
    const int unit = threadIdx.x % 8;
    const i64 k = (static_cast<i64>(k_tile) * 8 + unit) * kUnit;
    int tap = k_tile * 8 + unit;
    int offset[3] = {};
    i64 along = k;
    int bytes = bytes_left(k, p_.a_depth);
    if constexpr (Config::kSpatial > 0) {
      along = peel(tap, p_.chunks_per_tap) * kUnit;
      bytes = tap < p_.taps ? bytes_left(along, p_.a_depth) : 0;
      Tile::tap_offset(p_, tap, offset);
#pragma unroll
      for (int s = 0; s < Config::kSpatial; ++s) along += offset[s] * p_.axes[s].pitch;
    }
    a_bytes_ = bytes;
#pragma unroll
    for (int i = 0; i < kARows; ++i) {
      bool inside = bytes > 0;
#pragma unroll
      for (int s = 0; s < Config::kSpatial; ++s) {
        inside &= static_cast<unsigned>(positions_[i][s] + offset[s]) < p_.axes[s].size;
      }
      copy(i, a + swizzled(row(i), unit), inside ? rows_[i] + along : p_.a, inside ? bytes : 0);
    }
    b_bytes_ = bytes = bytes_left(k, p_.b_depth);
#pragma unroll
    for (int i = 0; i < kBRows; ++i) {
      if (Config::kColumns % kRowStep != 0 && row(i) >= Config::kColumns) break;
      const i64 n = least(tile_.first_column + row(i), p_.n - 1);
      copy(kARows + i, b + swizzled(row(i), unit), bytes > 0 ? b_ + n * p_.b_pitch + k : b_, bytes);
    }
  }

  /// Before sm_80, what `load` asked for waits in registers until this call.
  void land(char* a, char* b) const {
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
      *reinterpret_cast<Unit*>((i < kARows ? a : b) + swizzled(own, threadIdx.x % 8)) = unit;
    }
#endif
  }

 private:
  using Unit = Pack<unsigned, 4>;
  static constexpr int kUnit = 16 / sizeof(T);
  static constexpr int kRowStep = Config::kThreads / 8;
  static constexpr int kARows = Config::kRows / kRowStep;
  static constexpr int kBRows = (Config::kColumns + kRowStep - 1) / kRowStep;

  static int row(int i) { return threadIdx.x / 8 + i * kRowStep; }
  static int bytes_left(i64 at, i64 end) {
    return at < end ? static_cast<int>(least<i64>(kUnit, end - at) * sizeof(T)) : 0;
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
  const Tile& tile_;
  const T* b_;
  const T* rows_[kARows];
  int positions_[kARows][3];
  Unit fetched_[kARows + kBRows];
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
  const auto a_stage = [&](int k) {
    return shared + k % kStages * (kRows + Config::kColumns) * kStageBytes;
  };
  const auto b_stage = [&](int k) { return a_stage(k) + kRows * kStageBytes; };

  const GemmTile<Config> tile(p, blockIdx.x);
  StageLoader<Config> loader(p, tile);
  typename Config::Math math;
  await_inputs();
#pragma unroll 1
  for (int k = 1 - kStages; k < tile.k_tiles; ++k) {
    if (k >= 0) {
      await_copies<kStages - 2>();
      __syncthreads();
    }
    const int ahead = k + kStages - 1;
    if (ahead < tile.k_tiles)
      loader.load(a_stage(ahead), b_stage(ahead), tile.first_k_tile + ahead);
    commit_copies();
    if (k >= 0) math.multiply(a_stage(k), b_stage(k));
    if (ahead < tile.k_tiles) loader.land(a_stage(ahead), b_stage(ahead));
  }
  __syncthreads();

  const int split_k = gridDim.z;
  Sum* const results = split_k == 1
                           ? reinterpret_cast<Sum*>(shared)
                           : static_cast<Sum*>(p.partials) + blockIdx.x * split_k * kRows * kPitch;
  math.spill(results + blockIdx.z * kRows * kPitch, kPitch);
  if (split_k > 1 && !arrives_last(p.arrivals + blockIdx.x)) return;

  using Writer = TileWriter<kRows, Config::kColumns, Config::kThreads, Epilogue>;
  const auto locate = [&](int row, int column) {
    return tile.template place<Epilogue::kWidth>(p, row, column);
  };
  Writer writer(epilogue, 0, Writer::kVectors);
  writer.prefetch(locate);
  __syncthreads();
  writer.template write<Sum>(locate, [&](int row, int column, auto& values) {
    sum_parts(values, split_k,
              [&](int part) { return results + (part * kRows + row) * kPitch + column; });
  });
}

}  // namespace subito::cuda
