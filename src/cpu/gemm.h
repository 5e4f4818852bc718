// The blocked matrix product behind MatMul, Conv, Attention and Recurrent.
//
// B is packed. A is read where it lies, through a pointer for each row and tap, which is what
// makes a convolution a product without copying its input.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "cpu/kernel.h"
#include "cpu/loops.h"
#include "cpu/simd/micro_kernels.h"

namespace subito::cpu {

/// A [depth, columns] matrix as a kernel reads it: one panel of columns after another.
class Packing {
 public:
  Packing() = default;
  Packing(const MicroKernel& kernel, int64_t depth, int64_t columns);

  int64_t bytes() const { return bytes_; }
  int64_t panel_pitch() const { return panel_pitch_; }
  /// Of a row of the panel that starts at `column`.
  int64_t offset(int64_t row, int64_t column) const {
    return column / panel_columns_ * panel_pitch_ + row * panel_columns_ * element_size_;
  }

  /// Packs `from`, which need not be aligned, as a block of the matrix at `to`. The block starts a
  /// panel, and ends one or the matrix. Float16 and bfloat16 become float32.
  void pack(const Tile& from, DType dtype, int64_t rows, int64_t columns, std::byte* to) const;

 private:
  int64_t element_size_ = 0;
  int64_t panel_columns_ = 1;
  int64_t panel_pitch_ = 0;
  int64_t bytes_ = 0;
};

/// How products of one size are cut into the blocks that threads take.
struct Blocking {
  /// The most elements of a row of A, and the most taps, that are read in one sweep of a block.
  static constexpr int64_t kMostDepth = 512;
  static constexpr int64_t kMostTaps = 64;
  static constexpr int64_t kMostColumns = 512;

  Blocking() = default;
  /// For `count` products of [rows, depth] and [depth, columns], none of them empty but by depth.
  Blocking(const MicroKernel& kernel, int64_t count, int64_t rows, int64_t depth, int64_t columns,
           int threads);

  /// Where the block starts that a thread is likely to take after the one at `column`.
  int64_t next_column(int64_t column, int threads) const {
    return (column / block_columns + threads) % column_blocks * block_columns;
  }

  int64_t block_rows = 0;
  int64_t block_columns = 0;
  int64_t row_blocks = 0;
  int64_t column_blocks = 0;
  int64_t c_pitch = 0;
  int64_t c_bytes = 0;  ///< Of one block's sums.
  double cycles = 0;    ///< Of everything, roughly.
};

/// `kMostDepth` or `kMostColumns` zeros of any type.
const std::byte* zeros();

/// A block of a product, whose depth is `taps` runs of `depth` elements.
struct Block {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t taps = 1;
  int64_t depth = 0;
  const std::byte* b = nullptr;
  int64_t panel_pitch = 0;
  /// The `b` of the block that this thread is likely to take next, if that is another.
  const std::byte* next_b = nullptr;
  std::byte* c = nullptr;  ///< Its rows have room for whole panels.
  int64_t c_pitch = 0;
  bool accumulate = false;
};

/// The part of A that one strip reads: elements [first, first + depth) of some taps of some rows.
struct Window {
  int64_t row = 0;
  int64_t rows = 0;
  int64_t tap = 0;
  int64_t taps = 0;
  int64_t first = 0;
  int64_t depth = 0;
};

/// Computes a block. `locate(window, pointers)` sets `pointers[t][r]` for the window's taps and
/// rows. `finish(row, rows)` hears of rows that are complete, a cache-sized batch at a time.
template <class Locate, class Finish>
void multiply(const MicroKernel& kernel, const Block& block, const Locate& locate,
              const Finish& finish) {
  const auto even_part = [](int64_t size, int64_t most) {
    return size <= most ? size : ceil_div(size, ceil_div(size, most));
  };
  const int64_t depth_step = even_part(block.depth, Blocking::kMostDepth);
  const int64_t tap_step = even_part(
      block.taps,
      std::min(Blocking::kMostTaps, Blocking::kMostDepth / std::max<int64_t>(depth_step, 1)));
  const int64_t b_row = kernel.columns * kernel.element_size;
  const int64_t strips = ceil_div(block.rows, kernel.rows);
  const int64_t batch = std::max<int64_t>(2048 / (block.columns * kernel.rows), 1) * kernel.rows;
  // Each strip of a sweep fetches its share of the next sweep's B, at most a cache line a step.
  const int64_t prefetch_step = std::min(ceil_div(4 * b_row, strips), kCacheLine);

  std::array<RowPointers, Blocking::kMostTaps> pointers;
  Strip strip{.a = pointers.data(),
              .b = block.b,
              .panel_pitch = block.panel_pitch,
              .c_pitch = block.c_pitch,
              .columns = block.columns,
              .accumulate = block.accumulate};
  Window window;
  for (bool last = false; !last; strip.accumulate = true) {
    strip.taps = window.taps = std::min(tap_step, block.taps - window.tap);
    strip.depth = window.depth = std::min(depth_step, block.depth - window.first);
    const bool ends_taps = window.first + window.depth == block.depth;
    last = ends_taps && window.tap + window.taps == block.taps;
    const int64_t sweep = window.taps * window.depth;
    const std::byte* next = last ? block.next_b : strip.b + sweep * b_row;
    strip.prefetch = next != nullptr ? next : strip.b;
    strip.prefetch_step = next != nullptr ? prefetch_step : 0;

    int64_t finished = 0;
    for (window.row = 0; window.row < block.rows; window.row += window.rows) {
      // Two middling strips are faster than a full one and a sliver.
      const int64_t left = block.rows - window.row;
      window.rows = left >= 2 * kernel.rows ? kernel.rows : even_part(left, kernel.rows);
      locate(window, pointers.data());
      strip.c = block.c + window.row * block.c_pitch;
      kernel.run[window.rows - 1](strip);
      strip.prefetch += sweep / 4 * strip.prefetch_step;
      const int64_t done = window.row + window.rows;
      if (last && (done - finished >= batch || done == block.rows)) {
        finish(finished, done - finished);
        finished = done;
      }
    }
    strip.b = next;
    window.first = ends_taps ? 0 : window.first + window.depth;
    if (ends_taps) window.tap += window.taps;
  }
}

/// Computes a block of one tap whose A is a plain matrix, with adjacent columns.
void multiply(const MicroKernel& kernel, const Block& block, const Tile& a);

}  // namespace subito::cpu
