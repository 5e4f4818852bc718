#include "onnx/ops/arrays.h"

#include <cmath>
#include <limits>

namespace subito::onnx {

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
  constexpr int64_t kLongRow = 256;
  if (ir::in_float32_family(x.dtype()) &&
      x.graph().assumptions().at_most(x.dim(axis), UINT32_MAX)) {
    const Value merit = fn == Fn::Max ? x : -x;
    const bool is_long_row = !last && axis + 1 == x.rank() && x.dim(axis).lower_bound() >= kLongRow;
    return is_long_row ? sorted_positions(merit, axis, 1, true)
                       : position_of_largest(merit, axis, last);
  }
  const Value position = iota(x.graph(), x.shape(), axis);
  Value wins = equal(x, reduce(fn, x, {axis}));
  if (is_float(x.dtype())) wins = wins | is_nan(x);
  if (last) return reduce(Fn::Max, select(wins, position, 0), {axis});
  return reduce(Fn::Min, select(wins, position, x.dim(axis) - 1), {axis});
}

}  // namespace subito::onnx
