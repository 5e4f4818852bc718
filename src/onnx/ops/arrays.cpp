#include "onnx/ops/arrays.h"

#include <cmath>
#include <limits>

namespace subito::onnx {
namespace {

constexpr int64_t kLow32Bits = 0xffffffff;

/// An int32 that is ordered as the float32 `x` is, with both zeros equal and NaN on top.
Value ordered_bits(Value x) {
  constexpr int32_t kLargest = std::numeric_limits<int32_t>::max();
  const Value bits = cast(x, DType::Int32, ir::Cast::Mode::Bits);
  const Value magnitude = bits & kLargest;
  return select(is_nan(x), kLargest, select(bits < 0, -magnitude, magnitude));
}

}  // namespace

Value apply_number(Fn fn, Value x, double number) {
  if (is_integer(x.dtype()) && number == std::trunc(number) && std::abs(number) < 0x1p63) {
    return pointwise(fn, {x, static_cast<int64_t>(number)});
  }
  return cast(pointwise(fn, {widen(x), number}), x.dtype());
}

Value append_axes(Value x, int rank) {
  while (x.rank() < rank) x = unsqueeze(x, x.rank());
  return x;
}

Value drop_axes(Value x, const std::vector<int>& axes) {
  ir::View kept = whole_view(x);
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    kept.axes.erase(kept.axes.begin() + *axis);
  }
  return view(x, std::move(kept));
}

Value extreme_position(Fn fn, Value x, int axis, bool last) {
  const Value position = iota(x.graph(), x.shape(), axis);
  // A second pass that looks for the extreme could miss it, as a float32-family value may be
  // rounded in one kernel and not in another. So value and position are reduced as one key.
  if (ir::in_float32_family(x.dtype()) &&
      x.graph().assumptions().at_most(x.dim(axis), kLow32Bits)) {
    const Value wide = in_register_type(x);
    const Value merit = cast(ordered_bits(fn == Fn::Max ? wide : -wide), DType::Int64);
    const Value key =
        pointwise(Fn::ShiftLeft, {merit, 32}) | (last ? position : position ^ kLow32Bits);
    const Value best = reduce(Fn::Max, key, {axis});
    return (last ? best : ~best) & kLow32Bits;
  }
  Value wins = equal(x, reduce(fn, x, {axis}));
  if (is_float(x.dtype())) wins = wins | is_nan(x);
  if (last) return reduce(Fn::Max, select(wins, position, 0), {axis});
  return reduce(Fn::Min, select(wins, position, x.dim(axis) - 1), {axis});
}

}  // namespace subito::onnx
