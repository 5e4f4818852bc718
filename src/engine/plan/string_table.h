#pragma once

#include <string_view>
#include <vector>

#include "onnx/model.h"
#include "subito/tensor.h"

namespace subito::engine {

/// Numbers the strings that go into a segment, in sorted order and with the empty string as 0.
/// Operators that only move or compare elements then serve strings with their usual lowering.
class StringTable {
 public:
  /// No such operator gives positions or counts of this type, so a result of it is text.
  static constexpr DType kDType = DType::UInt32;

  /// Whether the operator works on the numbers as it would on the strings.
  static bool serves(const onnx::Node& node);

  /// Replaces each string tensor by its numbers.
  void encode(std::vector<Tensor>& tensors);
  Tensor decode(const Tensor& numbers) const;

 private:
  std::vector<Tensor> owners_;
  std::vector<std::string_view> strings_;
};

}  // namespace subito::engine
