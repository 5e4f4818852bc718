#pragma once

#include <optional>
#include <unordered_map>

#include "onnx/model.h"

namespace subito::onnx {

/// PyTorch exports a NonZero for every use of a mask as an index, and each would cost a wait for
/// its count. For an assignment, it first expands the mask to a shape that it often has already.
class RepeatedMasks {
 public:
  explicit RepeatedMasks(const Model& model) : model_(model) {}

  /// Takes a graph's nodes in order. Gives the output of an earlier NonZero that this one repeats.
  std::optional<Slot> visit(const Node& node);

 private:
  /// Each slot's earliest like one. A slot that is missing is its own.
  using Firsts = std::unordered_map<Slot, Slot>;

  bool is_scalar_constant(Slot slot) const;
  void follow_elementwise(const Node& node);

  const Model& model_;
  Firsts same_shape_;
  Firsts same_value_;
  std::unordered_map<Slot, Slot> measured_;   ///< By a Shape's output, what has that shape.
  std::unordered_map<Slot, Slot> non_zeros_;  ///< By mask.
};

}  // namespace subito::onnx
