#include <algorithm>
#include <optional>

#include "base/dtype.h"
#include "cpu/passes/rewrites.h"
#include "ir/build.h"

namespace subito::cpu {
namespace {

using ir::Value;

/// An int32 operand that is `quantized - zero_point`. The quantised values have its shape.
struct Centered {
  Value quantized;
  Value zero_point;
};

Value source_of(Value x) {
  while (x.as<ir::View>() != nullptr || x.as<ir::Reshape>() != nullptr) x = x.operand(0);
  return x;
}

bool is_difference(Value x) {
  return x.as<ir::Pointwise>() != nullptr && x.as<ir::Pointwise>()->fn == ir::Fn::Sub;
}

std::optional<Value> bytes_under(Value x) {
  const auto* view = x.as<ir::View>();
  const Value wide = view != nullptr ? x.operand(0) : x;
  if (wide.as<ir::Cast>() == nullptr) return std::nullopt;
  const Value bytes = wide.operand(0);
  if (bytes.dtype() != DType::UInt8 && bytes.dtype() != DType::Int8) return std::nullopt;
  return view != nullptr ? ir::view(bytes, *view) : bytes;
}

/// `x` with its broadcasts along the first `axes` axes cut to size 1.
Value compact(Value x, int axes) {
  if (x.as<ir::View>() == nullptr) return x;
  ir::View view = *x.as<ir::View>();
  for (int a = 0; a < axes; ++a) {
    if (view.axes[a].source == ir::View::kBroadcast) view.axes[a].size = 1;
  }
  return ir::view(x.operand(0), std::move(view));
}

/// The zero point comes back compact, and is the same all along `depth_axis`.
std::optional<Centered> match_centered(Value x, int depth_axis) {
  if (const std::optional<Value> quantized = bytes_under(x))
    return Centered{*quantized, ir::scalar(x.graph(), DType::Int32, 0)};
  const auto* view = x.as<ir::View>();
  const Value difference = view != nullptr ? x.operand(0) : x;
  if (!is_difference(difference)) return std::nullopt;
  const auto term = [&](size_t side) {
    return view != nullptr ? ir::view(difference.operand(side), *view) : difference.operand(side);
  };
  const std::optional<Value> quantized = bytes_under(term(0));
  const Value zero_point = compact(term(1), x.rank());
  if (!quantized || zero_point.dim(depth_axis) != 1) return std::nullopt;
  return Centered{*quantized, zero_point};
}

/// Whether `x` is a constant whose every element is in this range.
bool is_within(Value x, double low, double high) {
  const auto* constant = source_of(bytes_under(x).value_or(x)).as<ir::Constant>();
  return constant != nullptr && std::ranges::all_of(to_doubles(constant->tensor), [&](double held) {
           return held >= low && held <= high;
         });
}

/// The same differences, from quantised values of `dtype`. A zero point that is then zero is left
/// out.
struct Recoded {
  Recoded(const Centered& given, DType dtype)
      : quantized(compact(given.quantized, given.quantized.rank() - 2)) {
    const int shift = quantized.dtype() == dtype ? 0 : (dtype == DType::UInt8 ? 128 : -128);
    if (shift != 0) quantized = cast(cast(quantized, DType::UInt8, kBits) ^ 128, dtype, kBits);
    if (!is_within(given.zero_point, -shift, -shift)) zero_point = given.zero_point + shift;
  }

  Value sums(int axis) const { return sum(cast(quantized, DType::Int32), {axis}); }

  static constexpr auto kBits = ir::Cast::Mode::Bits;
  Value quantized;
  std::optional<Value> zero_point;
};

/// Whether `x` is bytes, or a difference of bytes, and so within 255 of zero.
bool is_small(Value x) {
  x = source_of(x);
  if (!is_difference(x)) return bytes_under(x) || is_within(x, -255, 255);
  const std::optional<Value> quantized = bytes_under(x.operand(0));
  if (!quantized) return false;
  const double lowest = quantized->dtype() == DType::Int8 ? -128 : 0;
  const std::optional<Value> zero_point = bytes_under(x.operand(1));
  return zero_point ? zero_point->dtype() == quantized->dtype()
                    : is_within(x.operand(1), lowest, lowest + 255);
}

}  // namespace

std::optional<Value> as_integer_gemm(Value value) {
  if (value.as<ir::MatMul>() == nullptr || value.dtype() != DType::Int32) return std::nullopt;
  const std::optional<Centered> left = match_centered(value.operand(0), -1);
  const std::optional<Centered> right = match_centered(value.operand(1), -2);
  if (!left || !right) return std::nullopt;
  const Recoded a(*left, DType::UInt8);
  const Recoded b(*right, DType::Int8);
  Value result =
      value.graph().add(value.op(), {broadcast_to(a.quantized, left->quantized.shape()),
                                     broadcast_to(b.quantized, right->quantized.shape())});
  // sum((a - za) (b - zb)) = sum(a b) - za sum(b - zb) - zb sum(a), also where int32 wraps.
  if (a.zero_point) {
    const Value sums = b.zero_point ? b.sums(-2) - *b.zero_point * b.quantized.dim(-2) : b.sums(-2);
    result = result - *a.zero_point * sums;
  }
  return b.zero_point ? result - *b.zero_point * a.sums(-1) : result;
}

std::optional<Value> as_float_convolution(Value value) {
  constexpr int64_t kMostTerms = (1 << 24) / (255 * 255);
  if (value.as<ir::Conv>() == nullptr || value.dtype() != DType::Int32) return std::nullopt;
  const Value x = value.operand(0);
  const Value weights = value.operand(1);
  const int64_t terms = product(std::span(weights.shape()).subspan(2)).constant();
  if (terms > kMostTerms || !is_small(x) || !is_small(weights)) return std::nullopt;
  const Value sums =
      value.graph().add(value.op(), {cast(x, DType::Float32), cast(weights, DType::Float32)});
  return cast(sums, DType::Int32);
}

std::optional<ir::Value> with_float32_scales(ir::Value value) {
  if (!value.as<ir::QuantizedMatMul>() || value.operand(2).dtype() == DType::Float32) {
    return std::nullopt;
  }
  ir::Operands operands = value.operands();
  operands[2] = cast(operands[2], DType::Float32);
  return value.graph().add(value.op(), operands);
}

}  // namespace subito::cpu
