// Typed loops over two-dimensional tiles: the vocabulary of every CPU kernel but the products.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "ir/scalar.h"
#include "subito/tensor.h"

namespace subito::cpu {

/// Rows and columns in memory. Pitches are in bytes; 0 repeats a row or a column.
struct Tile {
  std::byte* data = nullptr;
  int64_t row_pitch = 0;
  int64_t column_pitch = 0;

  std::byte* at(int64_t row, int64_t column = 0) const {
    return data + row * row_pitch + column * column_pitch;
  }
  Tile from(int64_t row, int64_t column = 0) const {
    return {at(row, column), row_pitch, column_pitch};
  }
  template <class T>
  T* row(int64_t index) const {
    return reinterpret_cast<T*>(at(index));
  }
};

/// A tile over `data`, which a loop may write only if the caller could.
template <class T>
Tile tile_of(const T* data, int64_t row_stride, int64_t column_stride = 1) {
  constexpr auto kSize = static_cast<int64_t>(sizeof(T));
  return {reinterpret_cast<std::byte*>(const_cast<T*>(data)), row_stride * kSize,
          column_stride * kSize};
}

struct LoopArguments {
  static constexpr int kMostOperands = 4;
  int64_t rows = 0;
  int64_t columns = 0;
  Tile out;
  std::array<Tile, kMostOperands> in{};
  /// What `decode_loop` reads or `encode_loop` writes.
  DType narrow = DType::Float16;
};

/// Unless it says otherwise, a loop takes aligned elements, writes adjacent columns, and reads
/// columns that are adjacent or repeated. It goes row by row, and `out` may be one of `in`: so a
/// binary loop whose `out` and `in[0]` are one repeated row folds `in[1]` into that row.
using Loop = void (*)(const LoopArguments&);

/// `fn` on operands of a register type. For `Select`, that of the last two.
Loop function_loop(ir::Fn fn, DType type);
/// Folds each row of `in[0]` into the first column of `out`, with Add, Mul, Min or Max.
Loop fold_loop(ir::Fn fn, DType type);
/// The bytes of what an empty fold gives.
uint64_t fold_identity(ir::Fn fn, DType type);
/// Between register types.
Loop convert_loop(DType from, DType to);
/// From a float type narrower than float32 to float32, and back.
Loop decode_loop(DType narrow);
Loop encode_loop(DType narrow, bool saturate);

/// Copies elements of `size` bytes, with any pitches and any alignment.
void copy_tile(int64_t size, int64_t rows, int64_t columns, const Tile& from, const Tile& to);
/// Sets every element to the first `size` bytes of `bits`.
void fill_tile(int64_t size, int64_t rows, int64_t columns, uint64_t bits, const Tile& to);

/// The bytes of `value`, at the start of a word.
template <class T>
uint64_t bits_of(T value) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  return bits;
}

inline int64_t size_of(DType dtype) { return static_cast<int64_t>(element_size(dtype)); }

}  // namespace subito::cpu
