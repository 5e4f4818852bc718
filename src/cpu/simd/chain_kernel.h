// Runs a chain of simple arithmetic on float32 values that stay in registers from start to end.
#pragma once

#include <cstdint>
#include <span>

#include "cpu/loops.h"

namespace subito::cpu {

/// What is done next to the running value.
struct Link {
  /// The first six combine it with the operand. `Keep` makes it the operand of later links.
  enum class Action { Add, Sub, Mul, Div, Min, Max, Keep, Store };
  enum class Operand { Number, Row, Matrix, Kept };

  Action action = Action::Store;
  Operand operand = Operand::Matrix;
  float number = 0;
  /// Of a row or a matrix, which is also where `Store` writes.
  std::byte* data = nullptr;
  int64_t row_pitch = 0;
};

inline constexpr int kFewestChainRows = 4;

struct ChainKernel {
  int64_t fewest_columns = 0;
  /// Columns are adjacent, and no link stores to `values` or to what another reads.
  void (*run)(std::span<const Link> links, const Tile& values, int64_t rows, int64_t columns);
};

const ChainKernel& chain_kernel();

}  // namespace subito::cpu
