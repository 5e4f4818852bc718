#pragma once

#include <map>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "engine/plan/variant.h"

namespace subito::engine {

/// Follows sizes from segment to segment, as formulas in the model's own names for its axes.
class ShapeFormulas {
 public:
  using Texts = std::vector<std::string>;

  explicit ShapeFormulas(const onnx::Model& model) : model_(model) {}

  void add_input(const onnx::Port& port, const Tensor& tensor);
  /// Learns the shapes of the variant's results, and returns the formulas of its symbols.
  Texts add_segment(const Variant& variant, std::span<const int64_t> symbols,
                    const onnx::Node& first);

  /// As inferred, or else as declared.
  Explanation::Port describe(const onnx::Port& port) const;
  const std::map<std::string, int64_t>& sizes() const { return sizes_; }

 private:
  struct Known {
    DType dtype;
    Texts shape;
    Texts elements{};
  };

  std::string name_of(Slot slot) const;
  /// Notes the value of a size that follows from no other.
  std::string define(std::string name, int64_t value);
  void add_result(const Result& result, const Texts& symbols);

  const onnx::Model& model_;
  std::unordered_map<Slot, Known> known_;
  std::map<std::string, int64_t> sizes_;
};

std::string to_formula(const ir::Dim& dim, const ShapeFormulas::Texts& symbols);

}  // namespace subito::engine
