#include "cpu/region/lookups.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <utility>

#include "base/dtype.h"
#include "cpu/register_types.h"

namespace subito::cpu {
namespace {

/// The offset of an element whose index is out of range.
constexpr int64_t kSkipped = std::numeric_limits<int64_t>::min();
constexpr int64_t kNoOffset = 0;
/// Copying elements as a run pays from about this many.
constexpr int64_t kShortestRun = 8;

int64_t int_at(const Tile& tile, int64_t row, int64_t column = 0) {
  return *reinterpret_cast<const int64_t*>(tile.at(row, column));
}

int64_t add_offsets(int64_t a, int64_t b) {
  return a == kSkipped || b == kSkipped ? kSkipped : a + b;
}

/// By sign bits, which vectorise on any processor.
bool all_inside(const int64_t* indices, int64_t count, int64_t extent) {
  uint64_t outside = 0;
  for (const uint64_t index : std::span(indices, count)) outside |= index | (extent - 1 - index);
  return outside >> 63 == 0;
}

/// For runs so short that a call of `memcpy` would cost more than the copy.
void copy_run(std::byte* to, const std::byte* from, int64_t bytes) {
  constexpr int64_t kChunk = 32;
  if (bytes < kChunk || bytes > 16 * kChunk) {
    std::memcpy(to, from, bytes);
    return;
  }
  for (int64_t at = 0; at + kChunk < bytes; at += kChunk) std::memcpy(to + at, from + at, kChunk);
  std::memcpy(to + bytes - kChunk, from + bytes - kChunk, kChunk);
}

void update_narrow_floats(int64_t count, const Tile& place, const Tile& updates, DType dtype,
                          Loop combine) {
  float value = 0;
  const Tile wide = tile_of(&value, 0);
  for (int64_t c = 0; c < count; ++c) {
    decode_loop(dtype)({1, 1, wide, {place.from(0, c)}, dtype});
    combine({1, 1, wide, {wide, updates.from(0, c)}});
    encode_loop(dtype, false)({1, 1, place.from(0, c), {wide}, dtype});
  }
}

[[noreturn]] void fail_to_look_up(const ir::Access& access, int64_t index, int64_t extent) {
  const std::string problem =
      access.problem.empty()
          ? fmt::format("index {} is out of range for an axis of size {}", index, extent)
          : std::string(access.problem);
  if (!access.origin) throw Error(ErrorCode::InvalidArgument, problem);
  throw Error(ErrorCode::InvalidArgument, to_string(*access.origin) + ": " + problem,
              access.origin->name);
}

}  // namespace

void look_up(int64_t rows, int64_t columns, const Tile& indices, int64_t extent, int64_t stride,
             const ir::Access& access, const Tile& offsets) {
  if (columns == 1 && indices.row_pitch == sizeof(int64_t) && offsets.row_pitch == sizeof(int64_t))
    std::swap(rows, columns);
  const bool must_hit = access.out_of_range == ir::OutOfRange::Fail;
  const int64_t wrap = must_hit ? extent : 0;
  for (int64_t r = 0; r < rows; ++r) {
    const auto* given = indices.row<int64_t>(r);
    auto* out = offsets.row<int64_t>(r);
    if (all_inside(given, columns, extent)) {
      if (stride == 1)
        std::copy_n(given, columns, out);
      else
        std::transform(given, given + columns, out, [=](int64_t index) { return index * stride; });
      continue;
    }
    for (int64_t c = 0; c < columns; ++c) {
      const int64_t index = given[c] < 0 ? given[c] + wrap : given[c];
      const bool hits = index >= 0 && index < extent;
      if (!hits && must_hit) fail_to_look_up(access, given[c], extent);
      out[c] = hits ? index * stride : kSkipped;
    }
  }
}

Places::Places(int64_t rows, int64_t columns, const Tile& memory, int64_t size)
    : rows_(rows),
      columns_(columns),
      memory_(memory),
      size_(size),
      by_row_(tile_of(&kNoOffset, 0, 0)),
      by_element_(by_row_) {}

void Places::add(const Tile& offsets, std::byte* room) {
  Tile& total = offsets.column_pitch == 0 ? by_row_ : by_element_;
  if (total.row<const int64_t>(0) == &kNoOffset) {
    total = offsets;
    return;
  }
  const int64_t rows = total.row_pitch != 0 || offsets.row_pitch != 0 ? rows_ : 1;
  const int64_t columns = offsets.column_pitch != 0 ? columns_ : 1;
  const Tile sum{room, rows > 1 ? columns * int64_t{sizeof(int64_t)} : 0, offsets.column_pitch};
  // Last row first, as the total may be one repeated row at the start of the room.
  for (int64_t r = rows - 1; r >= 0; --r) {
    for (int64_t c = 0; c < columns; ++c)
      sum.row<int64_t>(r)[c] = add_offsets(int_at(total, r, c), int_at(offsets, r, c));
  }
  total = sum;
}

void Places::gather(const Tile& out) const {
  // Padding and joining give long runs with ragged ends, so the middle is where to look for one.
  if (by_element_.row_pitch != 0 || run_from(columns_ / 4) < kShortestRun) {
    return visit_size(size_, [&]<class T>(T) { gather_elements<T>(0, columns_, out); });
  }
  for (int64_t column = 0, count = 0; column < columns_; column += count) {
    count = run_from(column);
    if (count >= kShortestRun)
      gather_run(column, count, out);
    else
      visit_size(size_, [&]<class T>(T) { gather_elements<T>(column, count, out); });
  }
}

template <class T>
void Places::gather_elements(int64_t column, int64_t count, const Tile& out) const {
  const Tile memory = memory_.from(0, column);
  const std::byte* last = nullptr;
  bool skips_none = false;
  for (int64_t r = 0; r < rows_; ++r) {
    T* row = out.row<T>(r) + column;
    const Tile offsets = by_element_.from(r, column);
    if (r == 0 || offsets.row_pitch != 0) {
      skips_none = memory.column_pitch == 0 && offsets.column_pitch != 0 &&
                   all_inside(offsets.row<int64_t>(0), count, INT64_MAX);
    }
    const bool is_skipped = int_at(by_row_, r) == kSkipped;
    const std::byte* from = is_skipped ? nullptr : memory.at(r) + int_at(by_row_, r) * size_;
    if (std::exchange(last, from) == from && !is_skipped && by_element_.row_pitch == 0) {
      std::copy_n(out.row<T>(r - 1) + column, count, row);  // As in enlarging an image.
    } else if (is_skipped) {
      std::fill_n(row, count, 0);
    } else if (skips_none) {
      const int64_t* const at = offsets.row<int64_t>(0);
#pragma GCC ivdep
#pragma GCC unroll 4
      for (int64_t c = 0; c < count; ++c)
        std::memcpy(row + c, from + at[c] * int64_t{sizeof(T)}, sizeof(T));
    } else {
#pragma GCC unroll 4
      for (int64_t c = 0; c < count; ++c, from += memory.column_pitch) {
        const int64_t offset = int_at(offsets, 0, c);
        T value = 0;
        if (offset != kSkipped) std::memcpy(&value, from + offset * int64_t{sizeof(T)}, sizeof(T));
        row[c] = value;
      }
    }
  }
}

/// How many columns from this one are all skipped, or have offsets that rise by one.
int64_t Places::run_from(int64_t column) const {
  if (by_element_.column_pitch == 0) return columns_ - column;
  const int64_t* offsets = by_element_.row<int64_t>(0) + column;
  const int64_t step = offsets[0] == kSkipped ? 0 : 1;
  int64_t count = 1;
  while (column + count < columns_ && offsets[count] == offsets[0] + count * step) ++count;
  return count;
}

/// How many rows from this one are all skipped, or have offsets that rise evenly.
int64_t Places::even_rows_from(int64_t row) const {
  if (by_row_.row_pitch == 0) return rows_ - row;
  const int64_t first = int_at(by_row_, row);
  int64_t count = 1;
  for (; row + count < rows_; ++count) {
    const int64_t next = int_at(by_row_, row + count);
    if ((first == kSkipped) != (next == kSkipped)) break;
    if (next - int_at(by_row_, row + count - 1) != int_at(by_row_, row + 1) - first) break;
  }
  return count;
}

void Places::gather_run(int64_t column, int64_t count, const Tile& out) const {
  const int64_t pitch = memory_.column_pitch + (by_element_.column_pitch != 0 ? size_ : 0);
  for (int64_t r = 0, rows = 0; r < rows_; r += rows) {
    // Rows that are strided may together be a transposition.
    rows = by_row_.row_pitch == 0 || pitch != size_ ? even_rows_from(r) : 1;
    const int64_t offset = add_offsets(int_at(by_row_, r), int_at(by_element_, 0, column));
    if (offset == kSkipped) {
      fill_tile(size_, rows, count, 0, out.from(r, column));
    } else if (rows == 1 && pitch == size_) {
      copy_run(out.at(r, column), memory_.at(r, column) + offset * size_, count * size_);
    } else {
      const int64_t step = rows > 1 ? int_at(by_row_, r + 1) - int_at(by_row_, r) : 0;
      copy_tile(size_, rows, count,
                {memory_.at(r, column) + offset * size_, memory_.row_pitch + step * size_, pitch},
                out.from(r, column));
    }
  }
}

template <class T, class Update>
void Places::scatter_elements(const Tile& updates, Update update) const {
  for (int64_t r = 0; r < rows_; ++r) {
    if (int_at(by_row_, r) == kSkipped) continue;
    const Tile row{memory_.at(r) + int_at(by_row_, r) * size_, 0, memory_.column_pitch};
    const Tile offsets = by_element_.from(r);
    const Tile given = updates.from(r);
    for (int64_t c = 0, count = columns_; c < count; ++c) {
      const int64_t offset = int_at(offsets, 0, c);
      if (offset != kSkipped)
        update(reinterpret_cast<T*>(row.at(0, c))[offset],
               *reinterpret_cast<const T*>(given.at(0, c)));
    }
  }
}

void Places::scatter(const Tile& updates, DType dtype, Loop combine) const {
  const int64_t run = by_element_.column_pitch == 0 && memory_.column_pitch == size_ ? columns_ : 1;
  const bool is_narrow = float_format(dtype).has_value();
  if (run == 1 && combine == nullptr) {
    return visit_size(size_, [&]<class T>(T) {
      scatter_elements<T>(updates, [](T& held, T update) { held = update; });
    });
  }
  if (run == 1 && !is_narrow && combine == function_loop(ir::Fn::Add, register_type(dtype))) {
    return visit_register_type(register_type(dtype), [&]<class T>(T) {
      scatter_elements<T>(updates,
                          [](T& held, T update) { held = ir::apply<ir::Fn::Add>(held, update); });
    });
  }
  for (int64_t r = 0; r < rows_; ++r) {
    for (int64_t c = 0; c < columns_; c += run) {
      const int64_t offset = add_offsets(int_at(by_row_, r), int_at(by_element_, r, c));
      if (offset == kSkipped) continue;
      const Tile place{memory_.at(r, c) + offset * size_, 0, size_};
      if (combine == nullptr)
        copy_tile(size_, 1, run, updates.from(r, c), place);
      else if (is_narrow)
        update_narrow_floats(run, place, updates.from(r, c), dtype, combine);
      else
        combine({1, run, place, {place, updates.from(r, c)}});
    }
  }
}

}  // namespace subito::cpu
