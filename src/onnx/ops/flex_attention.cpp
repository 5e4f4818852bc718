// The stages into which the reader splits FlexAttention.
#include "onnx/flex_attention.h"

#include <cmath>

#include "onnx/ops/arguments.h"
#include "onnx/ops/families.h"
#include "onnx/ops/layers.h"

namespace subito::onnx {
namespace {

/// Keys or values, with each head repeated for its group of query heads.
Value for_query_heads(Value x, Value q, std::string_view what) {
  ir::Assumptions& assume = x.graph().assumptions();
  expect_rank(x, 4, what);
  const int64_t heads = assume.fix(x.dim(1));
  const int64_t group = expect_divisible(assume.fix(q.dim(1)), heads, "query heads");
  const Value checked = expect_shape(x, {q.dim(0), heads, x.dim(2), x.dim(3)}, what);
  const Value repeated =
      broadcast_to(unsqueeze(checked, 2), {q.dim(0), heads, group, x.dim(2), x.dim(3)});
  return reshape(repeated, {q.dim(0), heads * group, x.dim(2), x.dim(3)});
}

Results flex_attention(NodeImporter& node) {
  const Value q = expect_rank(node.input(0), 4, "Q");
  const Value k = expect_rank(node.input(1), 4, "K");
  const DType precision = dtype_argument(node, "softmax_precision", working_dtype(q.dtype()));
  const auto stage = static_cast<FlexStage>(node.attribute<int64_t>(kFlexStage));
  if (stage == FlexStage::Scores) {
    const Value keys = transpose(for_query_heads(widen(k), q, "K"), {0, 1, 3, 2});
    const Value products = matmul(widen(q), keys);
    const double scale = node.has_attribute("scale")
                             ? node.attribute<float>("scale")
                             : 1 / std::sqrt(static_cast<double>(node.assume().fix(q.dim(3))));
    return cast(products * scale, precision);
  }
  const Value given =
      expect_shape(node.input(3), {q.dim(0), q.dim(1), q.dim(2), k.dim(2)}, "a modifier's result");
  if (stage == FlexStage::Probabilities) return softmax(given, 3);
  const Value values = for_query_heads(cast(node.input(2), given.dtype()), q, "V");
  return cast(matmul(given, values), q.dtype());
}

constexpr Operator kOperators[] = {{"FlexAttention", flex_attention, kPreviewDomain}};

}  // namespace

std::span<const Operator> flex_attention_operators() { return kOperators; }

}  // namespace subito::onnx
