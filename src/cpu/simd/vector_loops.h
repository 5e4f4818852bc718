#pragma once

#include <cstdint>

#include "cpu/loops.h"

namespace subito::cpu {

/// The loops written for one instruction set. A look-up gives null if there is no such loop.
struct VectorLoops {
  /// On float32.
  Loop (*function)(ir::Fn fn);
  /// `outer(inner(in[0], in[1]), in[2])` on float32.
  Loop (*pair)(ir::Fn inner, ir::Fn outer);
  Loop (*fold)(ir::Fn fn);
  /// `compare(in[0], in[1]) ? in[2] : in[3]` on float32, for Equal, Less and LessEqual.
  Loop (*compare_and_select)(ir::Fn compare);
  /// Always has float32 to and from float16 and bfloat16.
  Loop (*convert)(DType from, DType to);
  /// `Cast::Mode::Round`.
  Loop (*round_to_byte)(DType to);

  /// Copies `width` bytes of each row.
  void (*copy_rows)(int64_t rows, int64_t width, Tile from, Tile to);
  /// Copies elements of `size` bytes from adjacent rows to adjacent columns. False, with nothing
  /// done, where vectors do not help.
  bool (*transpose)(int64_t size, int64_t rows, int64_t columns, Tile from, Tile to);

  bool has_avx2;
};

/// For the best instruction set that this processor has.
const VectorLoops& vector_loops();

}  // namespace subito::cpu
