// The parts that all tiled GEMMs share: which tile a block has, and its way into the epilogue.
//
// An epilogue is generated. It handles `kWidth` neighbouring columns at a time, and its loads are
// apart so that many can be in flight. `fetch_column` and `fetch_row`, both of (row, column,
// count), give the operands that depend on the column alone and the others. Then comes `finish(row,
// column, count, of_column, of_row, values)`.
#pragma once

#include "cuda/kernels/common.cuh"

namespace subito::cuda {

/// Where a vector of results goes. It has no place if `count` is not positive.
struct Place {
  i64 row;
  i64 column;
  int count;
};

/// `Config` has kRows, kColumns, kSpatial (0 for a plain GEMM) and kTransposed.
template <class Config>
struct GemmTile {
  i64 first_row;
  i64 first_column;
  int batch;
  int outer_batch;
  int inner_batch;
  int first_k_tile;
  int k_tiles;

  GemmTile(const GemmProblem& p, int number) {
    batch = p.runs_backward ? p.tiles - 1 - number : number;
    int band = peel(batch, p.tiles_per_matrix);
    int across = peel(band, p.tiles_per_band);
    const int down = peel(across, band == p.last_band ? p.last_band_height : p.band_height);
    first_column = static_cast<i64>(across) * Config::kColumns;
    first_row = static_cast<i64>(band * p.band_height.value + down) * Config::kRows;
    outer_batch = batch;
    inner_batch = peel(outer_batch, p.inner_batch);
    first_k_tile = blockIdx.z * p.k_tiles_per_split;
    k_tiles = max(0, min(p.k_tiles_per_split, p.k_tiles - first_k_tile));
  }

  /// The image of row `m`, and the input position under its first tap.
  static i64 window_origin(const GemmProblem& p, i64 m, int (&position)[3]) {
#pragma unroll
    for (int a = Config::kSpatial - 1; a >= 0; --a) {
      const GemmAxis& axis = p.axes[a];
      position[a] = static_cast<int>(peel(m, axis.positions)) * axis.stride + axis.first;
    }
    return m;
  }

  /// How far tap number `tap` is from the first, along each axis.
  static void tap_offset(const GemmProblem& p, int tap, int (&offset)[3]) {
#pragma unroll
    for (int a = Config::kSpatial - 1; a >= 0; --a) {
      offset[a] = peel(tap, p.axes[a].taps) * p.axes[a].dilation;
    }
  }

  /// The epilogue's column and count for a column of the tile, whatever the row.
  template <int Width>
  Place column_place(const GemmProblem& p, int column) const {
    const i64 n = first_column + column;
    int phase = static_cast<int>(n);
    const i64 channel = Config::kTransposed ? peel(phase, p.columns_per_phase) : n;
    const i64 left = n >= p.n ? 0 : (Config::kTransposed ? p.channels : p.n) - channel;
    return {0, batch * p.columns_per_batch + channel, static_cast<int>(least<i64>(Width, left))};
  }

  template <int Width>
  Place place(const GemmProblem& p, int row, int column) const {
    i64 m = first_row + row;
    Place at = column_place<Width>(p, column);
    if (m >= p.m) at.count = 0;
    if constexpr (!Config::kTransposed) {
      at.row = batch * p.rows_per_batch + m;
    } else {
      int phase = static_cast<int>(first_column + column);
      peel(phase, p.columns_per_phase);
      i64 pitch = 1;
#pragma unroll
      for (int a = Config::kSpatial - 1; a >= 0; --a) {
        const GemmAxis& axis = p.axes[a];
        const i64 output = peel(m, axis.positions) * axis.phases.value + peel(phase, axis.phases) +
                           axis.first_output;
        if (output < 0 || output >= axis.outputs) at.count = 0;
        at.row += output * pitch;
        pitch *= axis.outputs;
      }
      at.row += m * pitch;
    }
    return at;
  }
};

/// Takes a tile through an epilogue, row by row, so that its loads and stores coalesce whatever
/// the accumulators' layout was. `Threads` threads share the tile's vectors from `begin` to `end`.
template <int Rows, int Columns, int Threads, class Epilogue>
class TileWriter {
 public:
  static constexpr int kWidth = Epilogue::kWidth;
  static constexpr int kPerRow = (Columns + kWidth - 1) / kWidth;
  static constexpr int kVectors = Rows * kPerRow;
  /// Whether a thread's vectors all have the same operands of the column.
  static constexpr bool kOneColumn = Threads % kPerRow == 0;
  static constexpr int kLoadedBytes =
      sizeof(typename Epilogue::OfRow) + (kOneColumn ? 0 : sizeof(typename Epilogue::OfColumn));
  static constexpr int kInFlight =
      least((kVectors + Threads - 1) / Threads, kLoadedBytes <= 56 ? 4 : 2);

  TileWriter(const Epilogue& epilogue, int begin, int end)
      : epilogue_(epilogue), next_(begin + threadIdx.x), end_(end) {}

  /// Starts the first loads. `locate(row, column)` gives a `Place`.
  template <class Locate>
  void prefetch(Locate locate) {
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int vector = next_ + i * Threads;
      Place& at = places_[i];
      at = vector < end_ ? locate(vector / kPerRow, vector % kPerRow * kWidth) : Place{0, 0, 0};
      if (at.count <= 0) continue;
      if (!kOneColumn || !has_column_) {
        of_column_[kOneColumn ? 0 : i] = epilogue_.fetch_column(at.row, at.column, at.count);
      }
      has_column_ = true;
      of_row_[i] = epilogue_.fetch_row(at.row, at.column, at.count);
    }
  }

  /// After `prefetch`. `read(row, column, values)` fetches the results.
  template <class Sum, class Locate, class Read>
  void write(Locate locate, Read read) {
#pragma unroll 1
    while (true) {
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const Place& at = places_[i];
        if (at.count <= 0) continue;
        const int vector = next_ + i * Threads;
        Sum values[kWidth];
        read(vector / kPerRow, vector % kPerRow * kWidth, values);
        epilogue_.finish(at.row, at.column, at.count, of_column_[kOneColumn ? 0 : i], of_row_[i],
                         values);
      }
      next_ += kInFlight * Threads;
      if (next_ >= end_) return;
      prefetch(locate);
    }
  }

 private:
  const Epilogue& epilogue_;
  int next_;
  int end_;
  Place places_[kInFlight];
  bool has_column_ = false;
  typename Epilogue::OfColumn of_column_[kOneColumn ? 1 : kInFlight];
  typename Epilogue::OfRow of_row_[kInFlight];
};

/// Adds up the `parts` packs that `address(part)` points to, always in the same order.
template <class T, int N, class Locate>
void sum_parts(T (&values)[N], int parts, Locate address) {
  const Pack<T, N> first = load<N>(address(0));
#pragma unroll
  for (int i = 0; i < N; ++i) values[i] = first[i];
#pragma unroll 2
  for (int part = 1; part < parts; ++part) {
    const Pack<T, N> more = load<N>(address(part));
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = apply<Fn::Add>(values[i], more[i]);
  }
}

/// Where a row's 16-byte unit lies in a stage.
inline int swizzled(unsigned row, int unit) { return row * kStageBytes + (unit ^ row % 8) * 16; }

inline unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

}  // namespace subito::cuda
