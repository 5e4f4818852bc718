// Reductions, and running sums and products.
#include <limits>

#include "onnx/ops/arguments.h"
#include "onnx/ops/arrays.h"
#include "onnx/ops/families.h"

namespace subito::onnx {
namespace {

using Axes = std::vector<int>;

/// Applies `F`, which may give any dtype, over the node's axes. There may be none.
template <Value (*F)(Value, const Axes&)>
Results reduction(NodeImporter& node) {
  const Value x = node.input(0);
  const std::vector<int64_t> named =
      ints_argument(node, "axes", 1).value_or(std::vector<int64_t>{});
  const bool all = named.empty() && !node.flag("noop_with_empty_axes");
  const Axes axes = all ? axis_range(0, x.rank()) : axis_set(named, x.rank());
  const Value result = cast(F(x, axes), x.dtype());
  return node.flag("keepdims", true) ? result : drop_axes(result, axes);
}

template <Fn F>
Value fold(Value x, const Axes& axes) {
  return reduce(F, x, axes);
}

Value average(Value x, const Axes& axes) {
  // The sum of 32-bit integers may not fit where their mean does.
  const bool narrow = is_integer(x.dtype()) && bit_width(x.dtype()) < 64;
  return mean(narrow ? cast(x, DType::Int64) : x, axes);
}

Value sum_of_squares(Value x, const Axes& axes) {
  const Value wide = in_register_type(x);
  return sum(wide * wide, axes);
}

Value l1_norm(Value x, const Axes& axes) { return sum(abs(x), axes); }

Value l2_norm(Value x, const Axes& axes) { return sqrt(sum_of_squares(widen(x), axes)); }

Value log_sum(Value x, const Axes& axes) { return log(sum(widen(x), axes)); }

Value log_sum_exp(Value x, const Axes& axes) {
  const Value real = widen(x);
  const Value peak = reduce(Fn::Max, real, axes);
  const Value shift = select(abs(peak) < std::numeric_limits<double>::infinity(), peak, 0);
  return log(sum(exp(real - shift), axes)) + shift;
}

template <Fn F>
Results arg_extreme(NodeImporter& node) {
  const Value x = node.input(0);
  const int axis = ir::normalize_axis(node.integer("axis", 0), x.rank());
  const Value position = extreme_position(F, x, axis, node.flag("select_last_index"));
  if (node.assume().equal(x.dim(axis), 0) && !node.assume().equal(product(position.shape()), 0)) {
    fail(ErrorCode::InvalidArgument, "axis {} of {} is empty", axis, describe_shape(x));
  }
  return node.flag("keepdims", true) ? position : squeeze(position, axis);
}

/// Moves x one place along an axis, and puts `first` in front.
Value delayed(Value x, int axis, double first) {
  Shape edge = x.shape();
  edge[axis] = 1;
  return slice(ir::concat({full(x.graph(), x.dtype(), edge, first), x}, axis), axis, 0,
               x.dim(axis));
}

template <Fn F>
Results running(NodeImporter& node) {
  Value x = node.input(0);
  const int axis = ir::normalize_axis(node.assume().fix(dim_input(node, 1, "axis")), x.rank());
  const bool reverse = node.flag("reverse");
  if (reverse) x = flip(x, axis);
  if (node.flag("exclusive")) x = delayed(x, axis, F == Fn::Add ? 0 : 1);
  x = scan(F, x, axis);
  return reverse ? flip(x, axis) : x;
}

constexpr Operator kOperators[] = {
    {"ArgMax", arg_extreme<Fn::Max>},        {"ArgMin", arg_extreme<Fn::Min>},
    {"CumProd", running<Fn::Mul>},           {"CumSum", running<Fn::Add>},
    {"ReduceL1", reduction<l1_norm>},        {"ReduceL2", reduction<l2_norm>},
    {"ReduceLogSum", reduction<log_sum>},    {"ReduceLogSumExp", reduction<log_sum_exp>},
    {"ReduceMax", reduction<fold<Fn::Max>>}, {"ReduceMean", reduction<average>},
    {"ReduceMin", reduction<fold<Fn::Min>>}, {"ReduceProd", reduction<fold<Fn::Mul>>},
    {"ReduceSum", reduction<fold<Fn::Add>>}, {"ReduceSumSquare", reduction<sum_of_squares>},
};

}  // namespace

std::span<const Operator> reduction_operators() { return kOperators; }

}  // namespace subito::onnx
