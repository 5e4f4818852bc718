// Tiles of accesses whose addresses depend on indices.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/loops.h"
#include "ir/schedule.h"

namespace subito::cpu {

/// Turns int64 indices into offsets for `Places::add`. Throws `InvalidArgument` for an index that
/// is out of range and may not be skipped.
void look_up(int64_t rows, int64_t columns, const Tile& indices, int64_t extent, int64_t stride,
             const ir::Access& access, const Tile& offsets);

/// Where the elements of a tile lie: in `memory`, moved by offsets. Those that are the same along a
/// row are kept apart from the others, so that neither is worked out for every element.
class Places {
 public:
  Places(int64_t rows, int64_t columns, const Tile& memory, int64_t size);

  /// `room` holds a tile of offsets. Those whose columns repeat need one room, the others another.
  void add(const Tile& offsets, std::byte* room);

  /// Skipped elements read zero. `out` has adjacent columns.
  void gather(const Tile& out) const;
  /// In row-major order. Without `combine`, the updates are of `dtype`; with it, of its register
  /// type.
  void scatter(const Tile& updates, DType dtype, Loop combine) const;

 private:
  template <class T, class Update>
  void scatter_elements(const Tile& updates, Update update) const;
  template <class T>
  void gather_elements(int64_t column, int64_t count, const Tile& out) const;
  void gather_run(int64_t column, int64_t count, const Tile& out) const;
  int64_t run_from(int64_t column) const;
  int64_t even_rows_from(int64_t row) const;

  int64_t rows_;
  int64_t columns_;
  Tile memory_;
  int64_t size_;
  Tile by_row_;
  Tile by_element_;
};

}  // namespace subito::cpu
