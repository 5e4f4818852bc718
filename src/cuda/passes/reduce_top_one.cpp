#include "cuda/passes/reduce_top_one.h"

#include "ir/build.h"

namespace subito::cuda {

void reduce_top_one(ir::Graph& graph) {
  graph.rewrite([](ir::Value value) -> std::optional<ir::Value> {
    const auto* sort = value.as<ir::Sort>();
    if (sort == nullptr || *sort != ir::Sort{1, true}) return std::nullopt;
    const ir::Value x = value.operand(0);
    if (!ir::in_float32_family(x.dtype()) ||
        !x.graph().assumptions().at_most(x.dim(-1), UINT32_MAX))
      return std::nullopt;
    return position_of_largest(x, x.rank() - 1);
  });
}

}  // namespace subito::cuda
