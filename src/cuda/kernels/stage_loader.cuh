// Fills the stages of gemm.cuh: with asynchronous copies, or before sm_80 through registers.
#pragma once

#include "cuda/kernels/copies.cuh"

namespace subito::cuda {

struct Stage {
  char* a;
  char* b;
};

/// Each thread copies the same 16-byte unit of several rows of both operands. After `begin`, each
/// k tile has a `refill` and then a `turn`, and so have a few past the last.
template <class Config>
class StageLoader {
 public:
  using T = typename Config::Element;
  using Tile = GemmTile<Config>;

  StageLoader(const GemmProblem& p, const Tile& tile) : p_(p), tile_(tile) {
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

  void begin() {
    if (!kHasAsyncCopies) fetch_ahead(0);
  }

  void refill(const Stage& stage, int k) {
    if (k < tile_.k_tiles && (kHasAsyncCopies || kTakesTurns)) {
      if constexpr (kHasAsyncCopies) {
        copy_a(stage.a, k);
      } else {
        land<0, kARows, Config::kRows>(stage.a, a_bytes_);
      }
      copy_b(stage.b, k);
    }
    commit_copies();
  }

  /// Waits until the block has filled its next stage.
  void turn(const Stage& stage, int k) {
    if (!kHasAsyncCopies && k < tile_.k_tiles) {
      if (!kTakesTurns) land<0, kARows, Config::kRows>(stage.a, a_bytes_);
      land<kFirstOfB, kBRows, Config::kColumns>(stage.b, b_bytes_);
    }
    await_copies<Config::kStages - 2>();
    __syncthreads();
    if (!kHasAsyncCopies) fetch_ahead(k + 1);
  }

 private:
  using Unit = Pack<unsigned, 4>;
  static constexpr int kUnit = 16 / sizeof(T);
  static constexpr int kRowStep = Config::kThreads / 8;
  static constexpr int kARows = Config::kRows / kRowStep;
  static constexpr int kBRows = (Config::kColumns + kRowStep - 1) / kRowStep;
  /// Beside a large tile's sums, A and B must take turns in the same registers.
  static constexpr bool kTakesTurns = kARows + kBRows > 8;
  static constexpr int kFirstOfB = kTakesTurns ? 0 : kARows;

  /// A plain matrix's rows all follow from the first.
  static constexpr int kOrigins = Config::kSpatial == 0 ? 1 : kARows;

  static int row(int i) { return threadIdx.x / 8 + i * kRowStep; }
  static char* place(char* operand, int i) {
    return operand + swizzled(row(0), threadIdx.x % 8) + i * kRowStep * kStageBytes;
  }
  static int bytes_left(i64 at, i64 end) {
    return at < end ? static_cast<int>(least<i64>(kUnit, end - at) * sizeof(T)) : 0;
  }
  int unit_of(int k) const { return (tile_.first_k_tile + k) * 8 + threadIdx.x % 8; }

  void fetch_ahead(int k) {
    if (k >= tile_.k_tiles) return;
    copy_a(nullptr, k);
    if (!kTakesTurns) copy_b(nullptr, k);
  }

  void copy_a(char* to, int k) {
    if constexpr (Config::kSpatial == 0) {
      a_bytes_ = copy_rows<0, kARows>(to, k, rows_[0], p_.a_pitch, p_.a_depth, rows_left_);
    } else {
      copy_windows(to, unit_of(k));
    }
  }

  void copy_b(char* to, int k) {
    b_bytes_ = copy_rows<kFirstOfB, kBRows>(to, k, b_, p_.b_pitch, p_.b_depth, columns_left_);
  }

  /// Returns how many of a unit's bytes the rows have.
  template <int First, int Count>
  int copy_rows(char* to, int k, const T* from, i64 pitch, i64 depth, int left) {
    const i64 along = static_cast<i64>(unit_of(k)) * kUnit;
    const int bytes = bytes_left(along, depth);
    from += bytes > 0 ? along : 0;
#pragma unroll
    for (int i = 0; i < Count; ++i, from += kRowStep * pitch) {
      if constexpr (kHasAsyncCopies) {
        if (i * kRowStep < left) copy_async(place(to, i), from, bytes);
      } else {
        fetch_if(i * kRowStep < left, fetched_[First + i], from);
      }
    }
    return bytes;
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
      if constexpr (kHasAsyncCopies) {
        copy_async(place(to, i), inside ? rows_[i] + along : p_.a, inside ? a_bytes_ : 0);
      } else {
        fetched_[i] = {};
        fetch_if(inside, fetched_[i], rows_[i] + along);
      }
    }
  }

  /// Stores what was fetched. That is whole units, since a buffer ends with one even where a row
  /// does not, so all past `bytes` is then cleared.
  template <int First, int Count, int Rows>
  void land(char* to, int bytes) const {
    const auto is_in_tile = [](int i) { return Rows % kRowStep == 0 || row(i) < Rows; };
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      if (is_in_tile(i)) store_shared(place(to, i), fetched_[First + i]);
    }
#pragma unroll 1
    for (int byte = bytes; byte < 16; byte += sizeof(T)) {
#pragma unroll
      for (int i = 0; i < Count; ++i) {
        if (is_in_tile(i)) *reinterpret_cast<T*>(place(to, i) + byte) = T{};
      }
    }
  }

  const GemmProblem& p_;
  const Tile& tile_;
  const T* b_;
  const T* rows_[kOrigins];
  int positions_[kOrigins][3];
  int rows_left_;
  int columns_left_;
  Unit fetched_[kARows + kBRows] = {};
  int a_bytes_;
  int b_bytes_;
};

}  // namespace subito::cuda
