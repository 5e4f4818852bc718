#include "onnx/ops/quantization.h"

#include "onnx/ops/arguments.h"
#include "onnx/ops/arrays.h"
#include "onnx/ops/families.h"

namespace subito::onnx {
namespace {

Value to_float32(Value x) { return cast(x, DType::Float32); }

Value spread_blocks(Value parameter, Value x, int axis, int64_t block_size) {
  Shape blocks = x.shape();
  blocks[axis] = ceil_div(x.dim(axis), block_size);
  const Value checked = expect_shape(parameter, blocks, "a blocked scale or zero point");
  // Views, unlike a gather, let constant weights be dequantised at load.
  const Dim repeats = min(block_size, x.dim(axis));
  ir::View copies = whole_view(checked);
  copies.axes.insert(copies.axes.begin() + axis + 1, {.size = repeats});
  blocks[axis] *= repeats;
  return slice(reshape(view(checked, std::move(copies)), blocks), axis, 0, x.dim(axis));
}

/// Shapes a parameter of a matrix product's operand: a vector runs along `axis`.
Value matrix_parameter(Value parameter, Value x, int64_t axis) {
  return parameter.rank() <= 1 ? spread_parameter(parameter, x, axis) : parameter;
}

/// Input `index`, spread as the node's attributes say.
std::optional<Value> node_parameter(NodeImporter& node, size_t index) {
  if (!node.has_input(index)) return std::nullopt;
  const Value x = node.input(0);
  // The default axis does not exist in a vector, whose parameters can only run along axis 0.
  const int64_t axis = node.integer("axis", 1);
  return spread_parameter(node.input(index), x, x.rank() == 1 && axis == 1 ? 0 : axis,
                          node.integer("block_size", 0));
}

Value node_scale(NodeImporter& node) {
  const std::optional<Value> scale = node_parameter(node, 1);
  expect(scale.has_value(), "the scale is missing");
  return *scale;
}

/// The type of the arithmetic with a scale: its own, if that has fractions between powers of two.
DType arithmetic_dtype(Value scale) {
  if (is_integer(scale.dtype())) return DType::Float64;
  return scale.dtype() == DType::Float8E8M0 ? DType::Float32 : scale.dtype();
}

/// Long rows go first, so that a norm which produces them finds their extremes too.
Value extreme(Fn fn, Value x) {
  constexpr int64_t kLongRow = 128;
  if (x.rank() > 1 && x.rank() < 4 && x.dim(-1).lower_bound() >= kLongRow)
    x = reduce(fn, x, {x.rank() - 1});
  return reshape(reduce(fn, x, axis_range(0, x.rank())), {});
}

Results quantize_linear(NodeImporter& node) {
  const Value scale = node_scale(node);
  const std::optional<Value> zero_point = node_parameter(node, 2);
  const DType dtype =
      dtype_argument(node, "output_dtype", zero_point ? zero_point->dtype() : DType::UInt8);
  const DType precision = dtype_argument(node, "precision", arithmetic_dtype(scale));
  const auto rounded = [&](Value x) { return widen(cast(x, precision)); };
  const Value steps = rounded(rounded(node.input(0)) / rounded(scale));
  return encode_steps(steps, zero_point, dtype, node.flag("saturate", true));
}

Results dequantize_linear(NodeImporter& node) {
  const Value scale = node_scale(node);
  return cast(dequantize(node.input(0), scale, node_parameter(node, 2)),
              dtype_argument(node, "output_dtype", arithmetic_dtype(scale)));
}

// TensorRT's forms, as ModelOpt exports them. The values between the two are declared uint8.
Results fp8_quantize_linear(NodeImporter& node) {
  const Value quantized =
      quantize(node.input(0), node_scale(node), std::nullopt, DType::Float8E4M3FN);
  return cast(quantized, DType::UInt8, ir::Cast::Mode::Bits);
}

Results fp8_dequantize_linear(NodeImporter& node) {
  const Value given = node.input(0);
  expect(bit_width(given.dtype()) == 8, "the input must be bytes, not {}",
         to_string(given.dtype()));
  const Value scale = node_scale(node);
  return cast(
      dequantize(cast(given, DType::Float8E4M3FN, ir::Cast::Mode::Bits), scale, std::nullopt),
      arithmetic_dtype(scale));
}

Results dynamic_quantize_linear(NodeImporter& node) {
  const auto [quantized, scale, zero_point] = quantize_dynamically(node.input(0));
  return {quantized, scale, zero_point};
}

Results matmul_integer(NodeImporter& node) {
  return integer_matmul(node.input(0), node.optional_input(2), node.input(1),
                        node.optional_input(3));
}

Results qlinear_matmul(NodeImporter& node) {
  const Value a = node.input(0);
  const Value b = node.input(3);
  const Value sums = integer_matmul(a, node.optional_input(2), b, node.optional_input(5));
  const Value a_scale = to_float32(matrix_parameter(node.input(1), a, -2));
  const Value b_scale = to_float32(matrix_parameter(node.input(4), b, -1));
  const Value y_scale = to_float32(matrix_parameter(node.input(6), sums, -2));
  const Value y_zero_point = matrix_parameter(node.input(7), sums, -2);
  return encode_steps(to_float32(sums) * (a_scale * b_scale / y_scale), y_zero_point,
                      y_zero_point.dtype());
}

constexpr Operator kOperators[] = {
    {"DequantizeLinear", dequantize_linear},
    {"DynamicQuantizeLinear", dynamic_quantize_linear},
    {"MatMulInteger", matmul_integer},
    {"QLinearMatMul", qlinear_matmul},
    {"QuantizeLinear", quantize_linear},
    {"TRT_FP8DequantizeLinear", fp8_dequantize_linear, "trt"},
    {"TRT_FP8QuantizeLinear", fp8_quantize_linear, "trt"},
};

}  // namespace

Value spread_parameter(Value parameter, Value x, int64_t axis, int64_t block_size) {
  if (block_size < 0)
    fail(ErrorCode::InvalidModel, "block_size is {}, but must not be negative", block_size);
  if (product(parameter.shape()) == 1) return reshape(parameter, {});
  if (block_size > 0) {
    return spread_blocks(parameter, x, ir::normalize_axis(axis, x.rank()), block_size);
  }
  // Equal sizes are asked about first, so that an axis of size 1 costs no variant.
  ir::Assumptions& assume = x.graph().assumptions();
  const bool has_axis = axis >= -x.rank() && axis < x.rank();
  const bool per_axis =
      has_axis && parameter.rank() == 1 && assume.equal(parameter.dim(0), x.dim(axis));
  if (!per_axis && assume.equal(product(parameter.shape()), 1)) return reshape(parameter, {});
  const Value checked = expect_shape(parameter, {x.dim(axis)}, "a per-axis scale or zero point");
  return append_axes(checked, x.rank() - ir::normalize_axis(axis, x.rank()));
}

Value subtract_zero_point(Value quantized, std::optional<Value> zero_point) {
  const DType wide = is_float(quantized.dtype()) ? DType::Float32 : DType::Int32;
  return zero_point ? cast(quantized, wide) - cast(*zero_point, wide) : cast(quantized, wide);
}

Value dequantize(Value quantized, Value scale, std::optional<Value> zero_point) {
  if (bit_width(quantized.dtype()) > 16) {
    return to_float32(subtract_zero_point(quantized, zero_point)) * to_float32(scale);
  }
  const Value steps = to_float32(quantized);
  return (zero_point ? steps - to_float32(*zero_point) : steps) * to_float32(scale);
}

Value encode_steps(Value steps, std::optional<Value> zero_point, DType dtype, bool saturate) {
  if (zero_point && zero_point->dtype() != dtype) {
    fail(ErrorCode::InvalidModel, "the zero point is {}, but the output is {}",
         to_string(zero_point->dtype()), to_string(dtype));
  }
  const int width = bit_width(dtype);
  if (dtype == DType::Bool || width > 32) {
    fail(ErrorCode::InvalidModel, "cannot quantize to {}", to_string(dtype));
  }
  if (ir::is_byte_integer(dtype) && ir::in_float32_family(steps.dtype())) {
    const bool is_shifted = zero_point && splat_value(*zero_point) != 0;
    return cast(is_shifted ? round(widen(steps)) + to_float32(*zero_point) : steps, dtype,
                ir::Cast::Mode::Round);
  }
  // Float32 cannot hold the bounds of a 32-bit integer.
  Value quantized = width == 32 ? cast(steps, DType::Float64) : widen(steps);
  if (is_integer(dtype)) quantized = round(quantized);
  if (zero_point) quantized = quantized + cast(*zero_point, quantized.dtype());
  if (is_float(dtype)) {
    return cast(quantized, dtype, saturate ? ir::Cast::Mode::Saturate : ir::Cast::Mode::Convert);
  }
  const int64_t lowest = is_signed(dtype) ? -(int64_t{1} << (width - 1)) : 0;
  return cast(clamp(quantized, lowest, lowest + (int64_t{1} << width) - 1), dtype);
}

Value quantize(Value x, Value scale, std::optional<Value> zero_point, DType dtype) {
  return encode_steps(to_float32(x) / to_float32(scale), zero_point, dtype);
}

Quantized quantize_dynamically(Value x) {
  const Value low = minimum(extreme(Fn::Min, to_float32(x)), 0);
  const Value high = maximum(extreme(Fn::Max, to_float32(x)), 0);
  // The definition divides by zero where all is zero. ONNX's reference takes a range of 1.
  const Value scale = select(equal(low, high), 1, high - low) / 255;
  const Value zero_point = quantize(-low, scale, std::nullopt, DType::UInt8);
  return {quantize(x, scale, zero_point, DType::UInt8), scale, zero_point};
}

Value integer_matmul(Value a, std::optional<Value> a_zero_point, Value b,
                     std::optional<Value> b_zero_point) {
  const auto centered = [](Value x, std::optional<Value> zero_point, int64_t axis) {
    if (zero_point) zero_point = broadcast_to(matrix_parameter(*zero_point, x, axis), x.shape());
    return subtract_zero_point(x, zero_point);
  };
  Value left = centered(a, a_zero_point, -2);
  Value right = centered(b, b_zero_point, -1);
  // Float8 quantised values, which QLinearMatMul takes, are multiplied in float32.
  if (left.dtype() != right.dtype()) {
    left = to_float32(left);
    right = to_float32(right);
  }
  return matmul(left, right, {.exact = true});
}

std::span<const Operator> quantization_operators() { return kOperators; }

}  // namespace subito::onnx
