// The gated and linear-attention layers of onnxruntime-genai's hybrid language models.
#include "onnx/ops/contrib/adapter.h"
#include "onnx/ops/families.h"
#include "onnx/ops/layers.h"

namespace subito::onnx {
namespace {

Value floats(NodeImporter& node, size_t input, std::string_view what) {
  return expect_min_rank(expect_float(node.input(input), what), 1, what);
}

Results gated_add(NodeImporter& node) {
  const Value x = floats(node, 0, "X");
  Shape rows = x.shape();
  rows.back() = 1;
  const Value gated =
      expect_shape(expect_dtype(node.input(1), x.dtype(), "Y"), x.shape(), "Y") *
      expect_shape(expect_dtype(node.input(2), x.dtype(), "the gate"), rows, "the gate");
  return x + gated;
}

Results gated_rms_norm(NodeImporter& node) {
  const Value x = floats(node, 0, "X");
  const Value scale = widen(expect_rank(floats(node, 1, "the scale"), 1, "the scale"));
  const int64_t width = node.assume().fix(scale.dim(0));
  Shape heads = x.shape();
  heads.back() = expect_divisible(node.assume().fix(x.dim(-1)), width, "features");
  heads.emplace_back(width);
  const Value normal =
      normalize(reshape(widen(x), heads), {x.rank()}, node.real("epsilon", 1e-5F), false);
  const Value gate = widen(expect_shape(floats(node, 2, "the gate"), x.shape(), "the gate"));
  return cast(reshape(normal * scale, x.shape()) * gate * sigmoid(gate), x.dtype());
}

Results linear_attention_gate(NodeImporter& node) {
  const Value a = floats(node, 0, "a");
  const Value x = add_vector(node, widen(a), -1, 1, "dt_bias");
  const Value scale = expect_shape(cast(node.input(2), x.dtype()), {x.dim(-1)}, "decay_scale");
  const Value decay = cast(scale * (relu(x) + log1p(exp(-abs(x)))), a.dtype());
  if (!node.has_output(1)) return decay;
  return {decay, sigmoid(floats(node, 3, "b"))};
}

void refuse_unless(const NodeImporter& node, std::string_view attribute, int64_t value) {
  if (node.integer(attribute, value) == value) return;
  fail(ErrorCode::NotImplemented, "only a {} of {} is supported", attribute, value);
}

Results causal_conv_with_state(NodeImporter& node) {
  refuse_unless(node, "state_window", 0);
  refuse_unless(node, "ndim", 1);
  refuse_unless(node, "dilation", 1);
  refuse_unless(node, "channels_last", 0);
  return Adapter(node).lower_as("CausalConvWithState");
}

Results linear_attention(NodeImporter& node) {
  refuse_unless(node, "state_window", 0);
  // Here, unlike in ONNX's operator, several heads of values may share their queries and keys.
  const auto heads = node.attribute<int64_t>("kv_num_heads");
  const auto query_heads = node.attribute<int64_t>("q_num_heads");
  const int64_t size =
      expect_divisible(node.assume().fix(node.input(0).dim(-1)), query_heads, "query features");
  const auto for_each_head = [&](Value x) {
    const int64_t own =
        expect_divisible(node.assume().fix(expect_rank(x, 3, "an input").dim(2)), size, "features");
    if (own == 0 || heads % own != 0) {
      fail(ErrorCode::InvalidArgument, "{} heads of values cannot share {} of queries or keys",
           heads, own);
    }
    const Shape repeated{x.dim(0), x.dim(1), own, heads / own, size};
    return reshape(broadcast_to(reshape(x, {x.dim(0), x.dim(1), own, 1, size}), repeated),
                   {x.dim(0), x.dim(1), Dim(heads) * size});
  };
  Adapter standard(node);
  standard.replace_input(1, for_each_head(node.input(1)));
  if (query_heads < heads) {
    standard.replace_input(0, for_each_head(node.input(0)));
    standard.replace_attribute("q_num_heads", heads);
  }
  return standard.lower_as("LinearAttention");
}

constexpr Operator kOperators[] = {
    {"CausalConvWithState", causal_conv_with_state, kMicrosoftDomain},
    {"GatedAdd", gated_add, kMicrosoftDomain},
    {"GatedRMSNorm", gated_rms_norm, kMicrosoftDomain},
    {"LinearAttention", linear_attention, kMicrosoftDomain},
    {"LinearAttentionGate", linear_attention_gate, kMicrosoftDomain},
};

}  // namespace

std::span<const Operator> contrib_gate_operators() { return kOperators; }

}  // namespace subito::onnx
