// Conversions between numeric types.
#include "onnx/ops/arguments.h"
#include "onnx/ops/families.h"

namespace subito::onnx {
namespace {

using Mode = ir::Cast::Mode;

/// The low bits of a number's whole part, as an integer type narrower than a byte. ONNX leaves a
/// float outside the type's range undefined, and ONNX Runtime wraps it too.
Value wrap_to(Value x, DType dtype) {
  const int spare = 8 - bit_width(dtype);
  const Value raised = pointwise(Fn::ShiftLeft, {cast(x, register_type(dtype)), spare});
  return cast(pointwise(Fn::ShiftRight, {raised, spare}), dtype);
}

/// Float8E8M0 is float32's exponent field, so rounding is a carry out of the mantissa.
Value to_power_of_two(NodeImporter& node, Value x) {
  constexpr int kSmallest = 0x00400000;  // 2^-127, a subnormal, has code 0.
  constexpr int kLargest = 0x7f000000;
  constexpr int kInfinity = 0x7f800000;
  constexpr int kNanCode = 255;
  struct Rounding {
    int carry;
    int first_with_code_1;
  };
  const auto rounding = choice<Rounding>(node, "round_mode",
                                         {{"up", {0x7fffff, kSmallest + 1}},
                                          {"down", {0, 0x800000}},
                                          {"nearest", {0x400000, 0x600000}}});
  const Value bits = cast(cast(x, DType::Float32), DType::Int32, Mode::Bits) & 0x7fffffff;
  const Value rounded = pointwise(Fn::ShiftRight, {minimum(bits, kLargest) + rounding.carry, 23});
  const Value code = select(bits < rounding.first_with_code_1, 0, rounded);
  const Value invalid =
      node.flag("saturate", true) ? bits > kInfinity : (bits < kSmallest) | (bits > kLargest);
  return cast(cast(select(invalid, kNanCode, code), DType::UInt8), DType::Float8E8M0, Mode::Bits);
}

Value convert_to(NodeImporter& node, DType dtype) {
  const Value x = node.input(0);
  const bool is_float8 = is_float(dtype) && bit_width(dtype) == 8;
  const bool saturates = is_float8 && node.flag("saturate", true);
  if (dtype == x.dtype()) return x;
  if (dtype == DType::Float8E8M0) return to_power_of_two(node, x);
  if (is_integer(dtype) && bit_width(dtype) < 8) return wrap_to(x, dtype);
  return cast(x, dtype, saturates ? Mode::Saturate : Mode::Convert);
}

Results cast_to(NodeImporter& node) { return convert_to(node, dtype_argument(node, "to")); }

Results cast_like(NodeImporter& node) { return convert_to(node, node.input(1).dtype()); }

Results bit_cast(NodeImporter& node) {
  const Value x = node.input(0);
  const DType dtype = dtype_argument(node, "to");
  const int width = bit_width(dtype);
  if (width != bit_width(x.dtype())) {
    fail(ErrorCode::InvalidModel, "{} has {} bits, but {} has {}", to_string(x.dtype()),
         bit_width(x.dtype()), to_string(dtype), width);
  }
  if (width >= 8 && dtype != DType::Bool) return cast(x, dtype, Mode::Bits);
  // The rest of the byte must be as the new type expects it.
  const Value byte = cast(x, DType::UInt8, Mode::Bits);
  if (dtype == DType::Bool) return cast(byte, dtype);
  if (is_integer(dtype)) return wrap_to(byte, dtype);
  return cast(byte & ((1 << width) - 1), dtype, Mode::Bits);
}

constexpr Operator kOperators[] = {
    {"BitCast", bit_cast},
    {"Cast", cast_to},
    {"CastLike", cast_like},
};

}  // namespace

std::span<const Operator> cast_operators() { return kOperators; }

}  // namespace subito::onnx
