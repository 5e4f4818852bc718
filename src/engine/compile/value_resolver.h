#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/compile/input_binder.h"
#include "engine/compile/shape_evaluator.h"
#include "ir/subgraph.h"

namespace subito::engine {

/// Thrown through a lowering that needs a value which earlier nodes of its segment must first
/// compute.
struct NeedsRun {};

/// Tells a lowering the elements of a value. It tries, in order: arithmetic on symbols, ending the
/// segment so that the value becomes an input of the next, and specialising to the request.
class ValueResolver {
 public:
  /// The node that asks.
  struct Asker {
    std::span<const std::optional<ir::Value>> inputs;
    /// The values from this id on are of its own making.
    size_t first_id = 0;
    /// Whether anything comes before it in the segment.
    bool can_wait = false;
  };

  ValueResolver(const ir::Graph& graph, GraphCompiler& compiler, InputBinder& binder, bool at_load)
      : compiler_(compiler), binder_(binder), at_load_(at_load), constants_(graph, compiler) {}

  std::vector<ir::Dim> dims(ir::Value value, const Asker& asker);
  std::optional<Tensor> if_constant(ir::Value value);
  /// The elements of an integer tensor, if they follow from sizes and constants without a guess.
  std::optional<std::vector<ir::Dim>> if_sizes(ir::Value value);

 private:
  const ShapeEvaluator::Elements* guess(ir::Value value, const Asker& asker);
  bool should_wait(std::span<const ir::Value> involved, const Asker& asker);
  Tensor specialize(ir::Value value, const Asker& asker);

  GraphCompiler& compiler_;
  InputBinder& binder_;
  bool at_load_;
  ir::Constness constness_;
  Constants constants_;
  ShapeEvaluator sizes_{constants_};
};

}  // namespace subito::engine
