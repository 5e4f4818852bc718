// ONNX Runtime's products with quantised weights.
#include <bit>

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

// [columns, blocks], in uint8 or float32.
std::optional<Value> block_zero_points(NodeImporter& node, const Dim& columns, const Dim& blocks) {
  if (!node.has_input(3)) return std::nullopt;
  const int64_t bits = field_bits(node);
  const Value given = node.input(3);
  if (given.dtype() != DType::UInt8) return cast(reshape(given, {columns, blocks}), DType::Float32);
  return unpack_bits(reshape(given, {columns, ceil_div(blocks * bits, 8)}), bits, blocks);
}

// [columns, depth] in float32, for the weights that `QuantizedMatMul` cannot take.
Value dequantize_weights(NodeImporter& node, Value bytes, Value scales,
                         std::optional<Value> given_zero_points, const Dim& depth) {
  const int64_t bits = field_bits(node);
  const Value zero_points =
      given_zero_points ? cast(*given_zero_points, DType::Float32)
                        : full(node.graph(), DType::Float32, scales.shape(), 1 << (bits - 1));
  const Value fields = cast(unpack_bits(bytes, bits, depth), DType::Float32);
  const auto spread = [&](Value x) {
    if (node.has_input(4)) return take(x, expect_shape(node.input(4), {depth}, "g_idx"), 1);
    return spread_parameter(x, fields, 1, node.attribute<int64_t>("block_size"));
  };
  return (fields - spread(zero_points)) * spread(cast(scales, DType::Float32));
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
  const Value scales = reshape(expect_float(node.input(2), "scales"), {columns, blocks});
  const std::optional<Value> zero_points = block_zero_points(node, columns, blocks);

  if (node.has_input(4) || block_size < 16 ||
      !std::has_single_bit(static_cast<uint64_t>(block_size)) ||
      !ir::in_float32_family(a.dtype()) || !ir::in_float32_family(scales.dtype())) {
    const Value weights = dequantize_weights(node, bytes, scales, zero_points, depth);
    return add_vector(node, matmul(a, transpose(cast(weights, a.dtype()), {1, 0})), -1, 5);
  }
  expect(a.rank() > 0, "A must have an axis");
  Shape shape = a.shape();
  shape.back() = depth;
  const ir::QuantizedMatMul how{static_cast<int>(bits), block_size,
                                node.integer("accuracy_level", 0) == 4};
  return add_vector(
      node, quantized_matmul(expect_shape(a, shape, "A"), bytes, scales, zero_points, how), -1, 5);
}

// Only what is looked up is unpacked. Data in uint8 is packed along its last axis.
Results gather_block_quantized(NodeImporter& node) {
  const Value data = node.input(0);
  const Value scales = expect_float(node.input(2), "scales");
  const int axis = ir::normalize_axis(node.integer("gather_axis", 0), data.rank());
  const int blocked = ir::normalize_axis(node.integer("quantize_axis", 1), data.rank());
  const int64_t block_size = node.integer("block_size", 128);
  const bool is_packed = data.dtype() == DType::UInt8;
  const int64_t bits = is_packed ? field_bits(node) : 8;
  expect(block_size > 0, "block_size must be positive, not {}", block_size);
  expect(!is_packed || (axis != data.rank() - 1 && blocked == data.rank() - 1),
         "uint8 data must be quantised along its last axis, and gathered along another");
  Shape whole = data.shape();
  whole.back() *= 8 / bits;
  Shape blocks = whole;
  blocks[blocked] = ceil_div(whole[blocked], block_size);

  const Value given = cast(expect_integer(node.input(1), "indices"), DType::Int64);
  const auto unpacked = [&](Value x, const Dim& count) {
    return is_packed ? unpack_bits(x, bits, count) : x;
  };
  const Value fields = unpacked(take(data, given, axis), whole.back());
  const Value block = select(given < 0, given + whole[axis], given) / block_size;
  const auto looked_up = [&](Value x) {
    return take(x, axis == blocked ? block : given, axis,
                axis == blocked ? ir::OutOfRange::Skip : ir::OutOfRange::Fail);
  };
  const auto spread = [&](Value x) {
    if (axis == blocked) return x;
    const int at = blocked < axis ? blocked : blocked + given.rank() - 1;
    return take(x, iota(node.graph(), {whole[blocked]}, 0) / block_size, at, ir::OutOfRange::Skip);
  };
  std::optional<Value> zero_points;
  if (node.has_input(3)) {
    Shape stored = blocks;
    stored.back() = ceil_div(blocks.back() * bits, 8);
    const Value points = expect_dtype(node.input(3), data.dtype(), "zero_points");
    zero_points =
        spread(unpacked(looked_up(expect_shape(points, stored, "zero_points")), blocks.back()));
  } else if (is_packed) {
    zero_points = scalar(node.graph(), DType::UInt8, 1 << (bits - 1));
  }
  return cast(
      dequantize(fields, spread(looked_up(expect_shape(scales, blocks, "scales"))), zero_points),
      scales.dtype());
}

constexpr Operator kOperators[] = {
    {"DynamicQuantizeMatMul", dynamic_quantize_matmul, kMicrosoftDomain},
    {"GatherBlockQuantized", gather_block_quantized, kMicrosoftDomain},
    {"MatMulIntegerToFloat", matmul_integer_to_float, kMicrosoftDomain},
    {"MatMulNBits", matmul_n_bits, kMicrosoftDomain},
};

}  // namespace

std::span<const Operator> contrib_quantized_operators() { return kOperators; }

}  // namespace subito::onnx
