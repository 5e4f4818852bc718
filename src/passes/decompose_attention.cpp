#include <limits>

#include "base/dtype.h"
#include "passes/passes.h"
#include "passes/patterns.h"

namespace subito::passes {

using namespace ir;

namespace {

constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

/// Scores are [B, Hk, H / Hk, S, T], so that a group's heads share their keys without a copy.
Value decompose(Value value) {
  Graph& graph = value.graph();
  const Attention& op = *value.as<Attention>();
  // Its operands may be bytes as float16, whose sums that does not hold.
  const DType dtype = op.rounding ? register_type(value.dtype()) : value.dtype();
  const Value q = cast(value.operand(0), dtype);
  const Dim& key_heads = value.operand(1).dim(1);
  const auto shape_for = [&](Value x) {
    return Shape{q.dim(0), key_heads, exact_div(q.dim(1), key_heads).value(), x.dim(2), x.dim(3)};
  };
  const auto grouped = [&](Value x) { return reshaped(x, shape_for(x)); };
  const auto shared = [&](Value x) { return spread(x, {0, 1, 3, 4}, shape_for(x)); };

  const Value product =
      graph.add(MatMul{}, {grouped(q), shared(swap_last_axes(cast(value.operand(1), dtype)))});
  Value scores = cast(product, register_type(value.dtype())) * op.scale;
  if (op.has_mask(value.operands().size())) {
    const Value mask = cast(grouped(value.operand(3)), scores.dtype());
    scores = scores + mask;
    if (op.replaces_up_to) scores = select(mask <= *op.replaces_up_to, mask, scores);
  }
  Value values = cast(value.operand(2), dtype);
  Value offset = size_value(graph, op.causal_offset.value_or(0));
  if (op.has_lengths) {
    const Value given = clamp(cast(value.operands().back(), DType::Int64), 0, values.dim(2));
    const Value lengths = spread(given, {0}, scores.shape());
    scores = select(iota(graph, scores.shape(), 4) < lengths, scores, kMinusInfinity);
    values = select(iota(graph, values.shape(), 2) < spread(given, {0}, values.shape()), values, 0);
    offset = maximum(lengths - q.dim(2), offset);
  }
  if (op.causal_offset) {
    const Value ahead = graph.add(Index{scores.shape(), 0, {0, 0, 0, -1, 1}});
    scores = select(ahead > offset, kMinusInfinity, scores);
  }
  Value weights = softmax(scores, -1);
  if (op.zero_if_nan) {
    weights = select(is_nan(weights), 0, weights);
  } else if (op.zero_if_all_masked) {
    const Value best =
        spread(squeeze(reduce(Fn::Max, scores, {4}), 4), {0, 1, 2, 3}, scores.shape());
    weights = select(equal(best, kMinusInfinity), 0, weights);
  }
  if (const auto& rounding = op.rounding) {
    weights = minimum(round(weights / rounding->step), rounding->most) * rounding->worth;
  }
  const Value result = graph.add(MatMul{}, {cast(weights, dtype), shared(values)});
  return reshaped(cast(result, value.dtype()), value.shape());
}

}  // namespace

void decompose_attention(Graph& graph, const Settings& settings) {
  if (!settings.has_attention) return;
  graph.rewrite([&](Value value) -> std::optional<Value> {
    const auto* op = value.as<Attention>();
    if (op == nullptr) return std::nullopt;
    if ((!op->rounding || settings.bytes.attention) &&
        settings.has_attention(value.dtype(), value.operand(0).dim(3).constant(),
                               value.dim(3).constant())) {
      return std::nullopt;
    }
    return decompose(value);
  });
}

}  // namespace subito::passes
