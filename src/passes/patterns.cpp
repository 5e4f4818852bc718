#include "passes/patterns.h"

#include <algorithm>

#include "base/dtype.h"
#include "ir/subgraph.h"
#include "passes/schedule/strides.h"

namespace subito::passes {

using namespace ir;

bool is(Value value, Fn fn) {
  const auto* pointwise = value.as<Pointwise>();
  return pointwise != nullptr && pointwise->fn == fn;
}

bool is_number(Value value, double number) { return splat_value(value) == number; }

Value source_of(Value value) {
  while (is_alias(value)) value = value.operand(0);
  return value;
}

Value without_float_casts(Value value) {
  while (value.as<Cast>() && value.as<Cast>()->mode == Cast::Mode::Convert &&
         in_float32_family(value.dtype()) && in_float32_family(value.operand(0).dtype())) {
    value = value.operand(0);
  }
  return value;
}

Value with_other_sign(Value bytes) {
  const bool is_int8 = bytes.dtype() == DType::Int8;
  return cast(bytes ^ (is_int8 ? -128 : 128), is_int8 ? DType::UInt8 : DType::Int8,
              Cast::Mode::Bits);
}

std::optional<WithNumber> match_with_number(Value value, Fn fn) {
  if (!is(value, fn)) return std::nullopt;
  for (const size_t side : {1, 0}) {
    if (const auto number = splat_value(value.operand(side))) {
      return WithNumber{value.operand(1 - side), *number};
    }
  }
  return std::nullopt;
}

std::optional<WithNumber> match_scaled(Value value) {
  if (!is_float(value.dtype())) return std::nullopt;
  if (!is(value, Fn::Div)) return match_with_number(value, Fn::Mul);
  const std::optional<double> divisor = splat_value(value.operand(1));
  if (!divisor || *divisor == 0) return std::nullopt;
  return WithNumber{value.operand(0), 1 / *divisor};
}

bool is_uniform_along(Value value, int axis) {
  if (const auto* view = value.as<View>(); view && view->axes[axis].source == View::kBroadcast) {
    return true;
  }
  const auto* index = value.as<Index>();
  return value.dim(axis) == 1 || (index && index->steps[axis] == 0);
}

std::optional<Value> keep_axes(Value value, const std::vector<int>& axes) {
  for (int axis = 0; axis < value.rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0 && !is_uniform_along(value, axis)) return std::nullopt;
  }
  return view(value, permutation(value.shape(), axes));
}

Value spread(Value value, const std::vector<int>& axes, const Shape& shape) {
  View result{Shape(axes.size()), {}};
  for (const Dim& size : shape) result.axes.push_back({size});
  for (int axis = 0; axis < std::ssize(axes); ++axis) result.axes[axes[axis]].source = axis;
  return view(value, std::move(result));
}

Value reshaped(Value value, const Shape& shape) {
  if (value.as<Reshape>()) value = value.operand(0);
  std::vector<int> from;
  std::vector<int> to;
  for (const AxisGroup& group : reshape_groups(value.shape(), shape)) {
    if (group.from.size() != 1 || group.to.size() != 1 ||
        value.dim(group.from[0]) != shape[group.to[0]]) {
      return value.graph().add(Reshape{shape}, {value});
    }
    from.push_back(group.from[0]);
    to.push_back(group.to[0]);
  }
  return spread(view(value, permutation(value.shape(), from)), to, shape);
}

Value swap_last_axes(Value value) { return move_axis(value, -1, -2); }

}  // namespace subito::passes
