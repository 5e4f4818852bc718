#pragma once

#include <unordered_map>

#include "engine/compile/graph_compiler.h"
#include "passes/constant_values.h"

namespace subito::engine {

/// Computes values of a growing graph that follow from constants. Each starts from those computed
/// before, so asking for every link of a chain takes linear time.
class Constants {
 public:
  Constants(const ir::Graph& graph, GraphCompiler& compiler)
      : foldable_(graph), compiler_(compiler) {}

  /// Whether the value is constant, and within the limits on folding.
  bool contains(ir::Value value);
  /// Requires `contains(value)`.
  const Tensor& evaluate(ir::Value value);

 private:
  const Tensor* find(ir::Value value) const;

  passes::ConstantValues foldable_;
  GraphCompiler& compiler_;
  std::unordered_map<ir::Value, Tensor> known_;
};

}  // namespace subito::engine
