// The blocked matrix product behind MatMul, Conv, Attention and Recurrent.
//
// B is packed. A is read where it lies, through a pointer for each row and tap, which is what
// makes a convolution a product without copying its input.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/kernel.h"
#include "cpu/loops.h"
#include "cpu/saturating_pairs.h"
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
  static constexpr int64_t kMostDepth = Strip::kMostDepth;
  static constexpr int64_t kMostTaps = 64;
  static constexpr int64_t kMostColumns = 512;

  Blocking() = default;
  /// For `count` products of [rows, depth] and [depth, columns], none of them empty but by depth.
  Blocking(const MicroKernel& kernel, int64_t count, int64_t rows, int64_t depth, int64_t columns,
           int threads);

  /// Where the block starts that a thread is likely to take after the one at `column`.
  int64_t next_column(int64_t column) const {
    return (column / block_columns + 1) % column_blocks * block_columns;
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
  /// Those of `b`, if the kernel saturates.
  const SaturatingPairs* saturating = nullptr;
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

/// How far A goes on as it began in a window: for `rows` rows from the window's first, a row's
/// pointers are those of the row before plus `pitch`.
struct Regularity {
  int64_t rows = 0;
  int64_t pitch = 0;
};

/// Where the rows of a block come from and go to.
class BlockRows {
 public:
  /// Sets `pointers[t][r]` for the window's taps and rows. Rows come in order, once for each sweep.
  virtual Regularity locate(const Window& window, RowPointers* pointers) = 0;
  /// Hears of rows whose sums are complete, a cache-sized batch at a time.
  virtual void finish(int64_t row, int64_t rows) = 0;

 protected:
  ~BlockRows() = default;
};

void multiply(const MicroKernel& kernel, const Block& block, BlockRows& rows);

/// Computes a block of one tap whose A is a plain matrix, with adjacent columns.
void multiply(const MicroKernel& kernel, const Block& block, const Tile& a);

/// Whether `multiply_row` can read this B, and does so few rows sooner than packing B would.
bool suits_multiply_row(int64_t rows, DType dtype, int64_t row_pitch, int64_t column_pitch);

}  // namespace subito::cpu
