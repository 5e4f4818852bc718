#include "cuda/passes/merge_conv_groups.h"

#include <algorithm>

#include "ir/build.h"

namespace subito::cuda {
namespace {

using ir::Shape;
using ir::Value;

/// [G, M, C, taps...] as [G / merged, merged * M, merged * C, taps...], with zeros between the
/// groups.
Value block_diagonal(Value weights, int64_t merged) {
  const Shape& shape = weights.shape();
  Shape split = shape;
  split[0] = merged;
  split.insert(split.begin(), floor_div(shape[0], merged));
  weights = reshape(weights, split);
  std::vector<Value> blocks;
  for (int64_t group = 0; group < merged; ++group) {
    Shape before(shape.size(), 0);
    Shape after(shape.size(), 0);
    before[2] = shape[2] * group;
    after[2] = shape[2] * (merged - 1 - group);
    blocks.push_back(pad(squeeze(slice(weights, 1, group, 1), 1), before, after));
  }
  return concat(blocks, 1);
}

}  // namespace

void merge_conv_groups(ir::Graph& graph,
                       const std::function<bool(DType, bool exact)>& uses_tensor_cores) {
  constexpr int64_t kWidestGroup = 32;
  graph.rewrite([&](Value value) -> std::optional<Value> {
    const auto* conv = value.as<ir::Conv>();
    if (conv == nullptr || !uses_tensor_cores(value.operand(0).dtype(), conv->exact))
      return std::nullopt;
    const Value weights = value.operand(1);
    const int64_t groups = weights.dim(0).constant();
    const int64_t channels = std::max(weights.dim(1).constant(), weights.dim(2).constant());
    // A depthwise convolution has a kernel of its own.
    if (groups <= 1 || channels == 0 || (channels == 1 && !conv->transposed)) return std::nullopt;
    int64_t merged = kWidestGroup / channels;
    while (merged > 1 && groups % merged != 0) --merged;
    if (merged <= 1) return std::nullopt;
    return graph.add(*conv, {value.operand(0), block_diagonal(weights, merged)});
  });
}

}  // namespace subito::cuda
