// Operators that ONNX had as experimental until opset 10. Old zoo and WinML files use them.
#include "onnx/ops/arrays.h"
#include "onnx/ops/families.h"
#include "onnx/ops/registry.h"

namespace subito::onnx {
namespace {

Value floats(NodeImporter& node) { return expect_float(node.input(0), "the input"); }

Results affine(NodeImporter& node) {
  return floats(node) * node.real("alpha", 1) + node.real("beta", 0);
}

Results crop(NodeImporter& node) {
  Value x = expect_rank(node.input(0), 4, "the input");
  const auto border = node.attribute<std::vector<int64_t>>("border");  // Left, top, right, bottom.
  const auto size = node.attribute("scale", std::vector<int64_t>());
  check_length("border", border.size(), 4);
  if (!size.empty()) check_length("scale", size.size(), 2);
  check_sizes(node, "border", Shape(border.begin(), border.end()));
  for (const int axis : {2, 3}) {
    const Dim start = border[3 - axis];
    const Dim kept = size.empty() ? x.dim(axis) - start - border[5 - axis] : size[axis - 2];
    if (node.assume().less(kept, 0) || node.assume().less(x.dim(axis), start + kept)) {
      fail(ErrorCode::InvalidArgument, "the crop lies outside the input of shape {}",
           describe_shape(node.input(0)));
    }
    x = slice(x, axis, start, kept);
  }
  return x;
}

Results dynamic_slice(NodeImporter& node) { return find_operator("", "Slice")->lower(node); }

Results image_scaler(NodeImporter& node) {
  const Value x = expect_rank(floats(node), 4, "the input");
  const auto bias = node.attribute("bias", std::vector<float>());
  const Value scaled = x * node.real("scale", 1);
  if (bias.empty()) return scaled;
  const Tensor list =
      make_tensor(x.dtype(), {std::ssize(bias)}, std::vector<double>(bias.begin(), bias.end()));
  return scaled + per_channel(ir::constant(node.graph(), list), x, "the bias");
}

Results parametric_softplus(NodeImporter& node) {
  const Value x = floats(node) * node.real("beta", 1);
  return (relu(x) + log1p(exp(-abs(x)))) * node.real("alpha", 1);
}

Results scale(NodeImporter& node) { return floats(node) * node.real("scale", 1); }

Results scaled_tanh(NodeImporter& node) {
  return tanh(floats(node) * node.real("beta", 1)) * node.real("alpha", 1);
}

constexpr Operator kOperators[] = {
    {"Affine", affine},
    {"Crop", crop},
    {"DynamicSlice", dynamic_slice},
    {"ImageScaler", image_scaler},
    {"ParametricSoftplus", parametric_softplus},
    {"Scale", scale},
    {"ScaledTanh", scaled_tanh},
};

}  // namespace

std::span<const Operator> legacy_operators() { return kOperators; }

}  // namespace subito::onnx
