#pragma once

#include <vector>

#include "ir/graph.h"

namespace subito::passes {

/// Which values `fold_constants` can compute at load. It answers for nodes that a rewrite adds too.
class ConstantValues {
 public:
  explicit ConstantValues(const ir::Graph& graph, int64_t most_elements = INT64_MAX);

  bool contains(ir::Value value);

 private:
  void catch_up();
  int64_t weigh(ir::Value value) const;

  const ir::Graph& graph_;
  int64_t most_elements_;
  /// By id: how many elements of the model's own constants a value stands for, or -1.
  std::vector<int64_t> weights_;
};

}  // namespace subito::passes
