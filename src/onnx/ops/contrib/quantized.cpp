// ONNX Runtime's products with quantised weights.
#include "onnx/ops/families.h"
#include "onnx/ops/layers.h"
#include "onnx/ops/quantization.h"

namespace subito::onnx {
namespace {

// A vector has a scale for each position along `axis` of the product.
Value product_scale(Value scale, Value sums, int64_t axis) {
  return cast(scale.rank() <= 1 ? spread_parameter(scale, sums, axis) : scale, DType::Float32);
}

Value to_real(Value sums, Value a_scale, Value b_scale) {
  return cast(sums, DType::Float32) *
         (product_scale(a_scale, sums, -2) * product_scale(b_scale, sums, -1));
}

Results dynamic_quantize_matmul(NodeImporter& node) {
  const auto [quantized, scale, zero_point] = quantize_dynamically(node.input(0));
  const Value sums = integer_matmul(quantized, zero_point, node.input(1), node.optional_input(3));
  return cast(add_vector(node, to_real(sums, scale, node.input(2)), -1, 4), node.input(0).dtype());
}

Results matmul_integer_to_float(NodeImporter& node) {
  const Value sums =
      integer_matmul(node.input(0), node.optional_input(4), node.input(1), node.optional_input(5));
  return cast(add_vector(node, to_real(sums, node.input(2), node.input(3)), -1, 6),
              node.input(2).dtype());
}

// The first `count` fields of each row of bytes, where a byte's low bits come first.
Value unpack_bits(Value bytes, int64_t bits, const Dim& count) {
  ir::Graph& graph = bytes.graph();
  const Value shifts = cast(iota(graph, {8 / bits}, 0) * bits, DType::UInt8);
  const Value fields =
      pointwise(Fn::ShiftRight, {unsqueeze(bytes, -1), shifts}) & ((1 << bits) - 1);
  Shape shape = bytes.shape();
  shape.back() *= 8 / bits;
  return slice(reshape(fields, shape), -1, 0, count);
}

int64_t field_bits(const NodeImporter& node) {
  const int64_t bits = node.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) {
    fail(ErrorCode::NotImplemented, "bits is {}, but only 2, 4 and 8 are supported", bits);
  }
  return bits;
}

// [columns, blocks], in float32.
Value block_zero_points(NodeImporter& node, const Dim& columns, const Dim& blocks) {
  const int64_t bits = field_bits(node);
  if (!node.has_input(3))
    return full(node.graph(), DType::Float32, {columns, blocks}, 1 << (bits - 1));
  const Value given = node.input(3);
  const Value points =
      given.dtype() == DType::UInt8
          ? unpack_bits(reshape(given, {columns, ceil_div(blocks * bits, 8)}), bits, blocks)
          : reshape(given, {columns, blocks});
  return cast(points, DType::Float32);
}

Results matmul_n_bits(NodeImporter& node) {
  if (node.flag("weight_prepacked")) {
    fail(ErrorCode::NotImplemented, "weights that are prepacked for one GPU are not supported");
  }
  const Value a = expect_float(node.input(0), "A");
  const int64_t bits = field_bits(node);
  const auto depth = node.attribute<int64_t>("K");
  const auto columns = node.attribute<int64_t>("N");
  const auto block_size = node.attribute<int64_t>("block_size");
  expect(depth > 0 && columns > 0 && block_size > 0 && block_size % 8 == 0,
         "K and N must be positive, and block_size a positive multiple of 8");
  const Dim blocks = ceil_div(Dim(depth), block_size);
  const Value bytes = reshape(expect_dtype(node.input(1), DType::UInt8, "B"),
                              {columns, blocks * (block_size / 8 * bits)});

  const Value scales = reshape(cast(node.input(2), DType::Float32), {columns, blocks});
  const Value zero_points = block_zero_points(node, columns, blocks);
  const Value quantized = cast(unpack_bits(bytes, bits, blocks * block_size), DType::Float32);

  Value weights;
  if (node.has_input(4)) {
    const Value block = expect_shape(node.input(4), {depth}, "g_idx");
    weights =
        (slice(quantized, 1, 0, depth) - take(zero_points, block, 1)) * take(scales, block, 1);
  } else {
    // As broadcasts, unlike lookups, the blocks' parameters fold into the weights at load.
    const Value steps =
        reshape(quantized, {columns, blocks, block_size}) - unsqueeze(zero_points, 2);
    weights = slice(reshape(steps * unsqueeze(scales, 2), quantized.shape()), 1, 0, depth);
  }
  return add_vector(node, matmul(a, transpose(cast(weights, a.dtype()), {1, 0})), -1, 5);
}

constexpr Operator kOperators[] = {
    {"DynamicQuantizeMatMul", dynamic_quantize_matmul, kMicrosoftDomain},
    {"MatMulIntegerToFloat", matmul_integer_to_float, kMicrosoftDomain},
    {"MatMulNBits", matmul_n_bits, kMicrosoftDomain},
};

}  // namespace

std::span<const Operator> contrib_quantized_operators() { return kOperators; }

}  // namespace subito::onnx
