// Questions about the part of a graph that some values depend on.
#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"

namespace subito::flow {

/// The values and all that they depend on, each after its operands.
std::vector<ir::Value> ancestors(std::span<const ir::Value> values);

/// Copies what `outputs` depend on into an empty graph. Returns the originals of its inputs.
std::vector<ir::Value> extract(std::span<const ir::Value> outputs, ir::Graph& into);

/// The sizes and positions that the value's op and shape mention.
std::vector<ir::Dim> mentioned_dims(ir::Value value);

/// Tells which values of a growing graph depend on no input and no symbol.
class Constness {
 public:
  bool is_constant(ir::Value value);

 private:
  std::vector<bool> known_;
};

}  // namespace subito::flow
