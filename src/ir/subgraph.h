// Questions about the part of a graph that some values depend on.
#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"

namespace subito::ir {

/// A `View` or a `Reshape`.
bool is_alias(Value value);

/// The values and all that they depend on, each after its operands. The search does not go
/// past a value for which `is_leaf` holds.
std::vector<Value> ancestors(std::span<const Value> values,
                             const std::function<bool(Value)>& is_leaf = {});

/// Copies what `outputs` depend on into an empty graph. Returns the originals of its inputs.
std::vector<Value> extract(std::span<const Value> outputs, Graph& into);

/// The sizes and positions that the value's op and shape mention.
std::vector<Dim> mentioned_dims(Value value);

/// The symbols that are terms of the dim, with or without a coefficient.
std::vector<int> linear_symbols(const Dim& dim);

/// All the symbols that the dim depends on, perhaps with repeats.
std::vector<int> symbols_of(const Dim& dim);

/// Tells which values of a growing graph depend on no input and no symbol.
class Constness {
 public:
  bool is_constant(Value value);

 private:
  std::vector<bool> known_;
};

}  // namespace subito::ir
