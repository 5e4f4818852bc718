// Linear quantisation: a real number is `(code - zero_point) * scale`. Scales and zero points
// broadcast as in NumPy, and a missing zero point is 0.
#pragma once

#include <cstdint>
#include <optional>

#include "onnx/node_importer.h"

namespace subito::onnx {

/// Shapes a scale or zero point to broadcast against x. It has one element; or one for each
/// position along `axis`; or, with a `block_size`, x's shape with one element for each block along
/// `axis`.
Value spread_parameter(Value parameter, Value x, int64_t axis, int64_t block_size = 0);

/// `quantized - zero_point`, exactly: in int32 for integers, else in float32.
Value subtract_zero_point(Value quantized, std::optional<Value> zero_point);

/// The real numbers, in float32.
Value dequantize(Value quantized, Value scale, std::optional<Value> zero_point);

/// The quantised values of `steps`, which is real numbers over their scale: rounded to even, moved
/// by the zero point and clamped. Only a float8 type can do without `saturate`.
Value encode_steps(Value steps, std::optional<Value> zero_point, DType dtype, bool saturate = true);

/// The quantised values of x, dividing in float32.
Value quantize(Value x, Value scale, std::optional<Value> zero_point, DType dtype);

struct Quantized {
  Value quantized;
  Value scale;
  Value zero_point;
};
/// DynamicQuantizeLinear: uint8 quantised values over x's own range, with a scalar scale and zero
/// point.
Quantized quantize_dynamically(Value x);

/// MatMulInteger, in int32. A vector of zero points has one for each row of a, or column of b.
Value integer_matmul(Value a, std::optional<Value> a_zero_point, Value b,
                     std::optional<Value> b_zero_point);

}  // namespace subito::onnx
