// Runs hand-written steps on the CPU back end, once for each instruction set that the machine has.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "cpu/backend.h"

namespace subito::cpu {

using Sizes = std::vector<int64_t>;
using Numbers = std::vector<double>;

void for_each_instruction_set(const std::function<void()>& body);

/// Whole numbers from -4 to 4, the same on every run. Every type holds them, and sums of their
/// products are exact in any order.
Numbers small_integers(int64_t count, unsigned seed = 1);

/// Calls `body` with each index of a shape, in row-major order.
void for_each_index(const Sizes& shape, const std::function<void(const Sizes&)>& body);
int64_t flat_index(const Sizes& shape, const Sizes& index);

ir::Shape dims(const Sizes& sizes);
ir::Access dense(int buffer, const Sizes& shape);

/// A schedule under construction, with its tensors. Each of them ends at an inaccessible page.
class Harness {
 public:
  /// Each of these gives a new buffer.
  int input(DType dtype, const Numbers& values);
  /// It is read-only and not aligned.
  int constant(DType dtype, const Numbers& values);
  int output(DType dtype, int64_t elements);

  ir::Strided strided(int buffer, const Sizes& shape) const;
  /// Adds a step whose epilogue adds each element's position to it, and stores it in a new output.
  void add_anchor(ir::Step::Anchor anchor, std::vector<ir::Strided> operands, DType dtype,
                  const Sizes& shape);

  /// The elements of each output.
  std::vector<Numbers> run(int threads = 3, const Sizes& symbols = {}) const;

  ir::Schedule schedule;
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
};

/// What `add_anchor` makes of an anchor's result.
Numbers plus_positions(Numbers values);

}  // namespace subito::cpu
