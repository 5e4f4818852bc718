// What the graph tells of how large its values are, and of how much their digits matter.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace subito::passes {

/// A float32 MatMul, Conv or Attention that need not be exact.
bool may_be_rounded(ir::Value value);
/// How many of its first operands go narrow with it. Masks and scales stay as they are.
size_t rounded_operands(ir::Value value);
/// Whether its elements are those of its first operand, or averages of them.
bool only_moves(ir::Value value);
/// Whether its elements are small whatever its operands are.
bool is_bounded(ir::Value value);
/// Whether the result hangs on its operands' last digits, as an index does.
bool needs_digits(ir::Value value);
/// Of a float32 tensor. Any other gives 0.
float largest_magnitude(const Tensor& tensor);

/// Which values may be far larger than the activations that they come from.
class ValueRanges {
 public:
  explicit ValueRanges(const ir::Graph& graph);

  /// Whether it may pass float16's largest: a power, an exponential, a sum or a quotient.
  bool is_unbounded(ir::Value value) const { return growth_[value.id()] >= Growth::Sum; }
  /// Whether it is a power or a magnitude, as a spectrum is.
  bool is_power(ir::Value value) const {
    return growth_[value.id()] == Growth::Root || growth_[value.id()] == Growth::Power;
  }

 private:
  enum class Growth : char {
    Unit,  ///< At most about 1, so that its powers are too.
    None,
    Root,  ///< Of a power.
    Sum,   ///< Until it is divided by a count.
    Power,
  };

  Growth of(ir::Value value) const { return growth_[value.id()]; }
  Growth widest_operand(ir::Value value) const;
  Growth growth(ir::Value value) const;
  Growth pointwise_growth(ir::Value value, ir::Fn fn) const;
  Growth quotient_growth(ir::Value value) const;

  std::vector<Growth> growth_;
  std::vector<bool> from_data_;  ///< Whether it depends on a float input or on a product.
};

}  // namespace subito::passes
