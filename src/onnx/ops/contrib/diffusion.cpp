// What ONNX Runtime's optimiser for diffusion models writes. Its images are channels-last.
#include "onnx/ops/contrib/adapter.h"
#include "onnx/ops/families.h"
#include "onnx/ops/layers.h"

namespace subito::onnx {
namespace {

Value floats(NodeImporter& node) {
  return expect_min_rank(expect_float(node.input(0), "the input"), 1, "the input");
}

Results bias_add(NodeImporter& node) {
  const Value x = add_vector(node, floats(node), -1, 1);
  return x + expect_shape(cast(node.input(2), x.dtype()), x.shape(), "the skip");
}

Results bias_split_gelu(NodeImporter& node) {
  const Value x = add_vector(node, floats(node), -1, 1);
  const int64_t half = expect_divisible(node.assume().fix(x.dim(-1)), 2, "features");
  return slice(x, -1, 0, half) * pointwise(Fn::Gelu, {slice(x, -1, half, half)});
}

/// As [N, C, H, W], which is only a choice of strides.
Value image(NodeImporter& node, size_t input) {
  const Value x = expect_rank(expect_float(node.input(input), "the input"), 4, "the input");
  return node.flag("channels_last", true) ? move_axis(x, 3, 1) : x;
}

Value in_node_layout(const NodeImporter& node, Value x) {
  return node.flag("channels_last", true) ? move_axis(x, 1, 3) : x;
}

Value normalize_groups(NodeImporter& node, Value x) {
  const auto groups = node.attribute<int64_t>("groups");
  const int64_t each = expect_divisible(node.assume().fix(x.dim(1)), groups, "channels");
  const Value grouped = reshape(x, {x.dim(0), groups, each, x.dim(2), x.dim(3)});
  const Value normal =
      reshape(normalize(grouped, {2, 3, 4}, node.real("epsilon", 1e-5F)), x.shape());
  const auto parameter = [&](size_t input, std::string_view what) {
    return per_channel(expect_float(node.input(input), what), x, what);
  };
  const Value y = cast(normal, working_dtype(x.dtype())) * widen(parameter(1, "gamma")) +
                  widen(parameter(2, "beta"));
  return in_node_layout(node, cast(node.flag("activation") ? y * sigmoid(y) : y, x.dtype()));
}

Results group_norm(NodeImporter& node) { return normalize_groups(node, image(node, 0)); }

Results skip_group_norm(NodeImporter& node) {
  const Value x = image(node, 0);
  const Value skip =
      node.input(3).rank() == 2 ? unsqueeze(unsqueeze(node.input(3), 2), 3) : image(node, 3);
  const Value total = add_vector(node, x + broadcast_to(cast(skip, x.dtype()), x.shape()), 1, 4);
  return {normalize_groups(node, total), in_node_layout(node, total)};
}

Results nhwc_conv(NodeImporter& node) {
  Adapter conv(node);
  for (const size_t input : {0, 1}) {
    conv.replace_input(input,
                       move_axis(expect_min_rank(node.input(input), 3, "an operand"), -1, 1));
  }
  return move_axis(conv.lower_as("Conv").front(), 1, -1);
}

constexpr Operator kOperators[] = {
    {"BiasAdd", bias_add, kMicrosoftDomain},
    {"BiasSplitGelu", bias_split_gelu, kMicrosoftDomain},
    {"GroupNorm", group_norm, kMicrosoftDomain},
    {"NhwcConv", nhwc_conv, kMicrosoftDomain},
    {"SkipGroupNorm", skip_group_norm, kMicrosoftDomain},
};

}  // namespace

std::span<const Operator> contrib_diffusion_operators() { return kOperators; }

}  // namespace subito::onnx
