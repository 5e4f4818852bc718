#include <algorithm>

#include "base/dtype.h"
#include "passes/passes.h"
#include "passes/patterns.h"

namespace subito::passes {

using namespace ir;

namespace {

Value without_widening(Value value) {
  const bool widens = value.dtype() == DType::Float32 && without_float_casts(value) != value;
  return widens ? value.operand(0) : value;
}

/// The statistic that `value` repeats, if each of its elements stays over the data it came from.
std::optional<Value> match_broadcast(Value value) {
  value = without_float_casts(value);
  const auto* view = value.as<View>();
  if (!view || value.operand(0).rank() != value.rank()) return std::nullopt;
  const Value statistic = value.operand(0);
  for (int axis = 0; axis < value.rank(); ++axis) {
    const bool stays = view->axes[axis] == View::Axis{statistic.dim(axis), axis};
    if (!stays && statistic.dim(axis) != 1) return std::nullopt;
  }
  return without_float_casts(statistic);
}

bool is_count(Value value, const Dim& count) {
  if (count.is_constant()) return is_number(value, static_cast<double>(count.constant()));
  const Value size = source_of(value);
  const auto* index = size.as<Cast>() ? size.operand(0).as<Index>() : nullptr;
  return index && *index == Index{index->shape, count, Shape(index->shape.size())};
}

struct Mean {
  Value of;
  std::vector<int> axes;
};

std::optional<Mean> match_mean(Value value) {
  value = without_float_casts(value);
  const auto* sum = is(value, Fn::Div) ? value.operand(0).as<Reduce>() : nullptr;
  if (!sum || sum->fn != Fn::Add) return std::nullopt;
  const Value terms = value.operand(0).operand(0);
  Dim count = 1;
  for (const int axis : sum->axes) count *= terms.dim(axis);
  if (!is_count(value.operand(1), count)) return std::nullopt;
  return Mean{without_widening(terms), sum->axes};
}

/// The `v` of `sqrt(v)`, or of `1 / sqrt(v)` if `inverted`.
std::optional<Value> match_root(Value value, bool inverted) {
  if (inverted && is(value, Fn::Div) && is_number(value.operand(0), 1)) {
    value = without_float_casts(value.operand(1));
    inverted = false;
  }
  const bool is_power = is(value, Fn::Pow) && is_number(value.operand(1), inverted ? -0.5 : 0.5);
  if (!is_power && (inverted || !is(value, Fn::Sqrt))) return std::nullopt;
  return without_float_casts(value.operand(0));
}

/// The norm that divides `y` by its root mean square, if `factor` is that or its inverse.
std::optional<Norm> match_root_mean_square(Value y, Value factor, bool inverted) {
  const std::optional<Value> root = match_broadcast(factor);
  const std::optional<Value> padded = root ? match_root(*root, inverted) : std::nullopt;
  const auto variance = padded ? match_with_number(*padded, Fn::Add) : std::nullopt;
  const std::optional<Mean> mean = variance ? match_mean(variance->value) : std::nullopt;
  if (!mean || !is(mean->of, Fn::Mul)) return std::nullopt;
  for (const Value operand : mean->of.operands()) {
    if (without_widening(operand) != without_widening(y)) return std::nullopt;
  }
  return Norm{mean->axes, variance->number, false};
}

/// The `x` of `x - mean(x)`.
std::optional<Value> match_centered(Value y, const std::vector<int>& axes) {
  y = without_widening(y);
  const std::optional<Value> center = is(y, Fn::Sub) ? match_broadcast(y.operand(1)) : std::nullopt;
  const std::optional<Mean> mean = center ? match_mean(*center) : std::nullopt;
  if (!mean || mean->axes != axes || mean->of != without_widening(y.operand(0)))
    return std::nullopt;
  return y.operand(0);
}

std::optional<Value> match_norm(Value value) {
  const bool multiplies = is(value, Fn::Mul);
  if (!is_float(value.dtype()) || (!multiplies && !is(value, Fn::Div))) return std::nullopt;
  for (size_t side = 0; side < (multiplies ? 2U : 1U); ++side) {
    const Value y = value.operand(side);
    std::optional<Norm> norm = match_root_mean_square(y, value.operand(1 - side), multiplies);
    if (!norm) continue;
    const std::optional<Value> x = match_centered(y, norm->axes);
    norm->center = x.has_value();
    return value.graph().add(*norm, {cast(x.value_or(y), value.dtype())});
  }
  return std::nullopt;
}

/// Exporters flatten each group to one axis, which channels-last data cannot be. This keeps the
/// spatial axes: [N, G, C / G, spatial...].
std::optional<Value> unflatten_group_norm(Value value) {
  constexpr int kGroups = 1;
  if (!value.as<Reshape>() || value.rank() < 3 || value.operand(0).rank() != 3) return std::nullopt;
  std::vector<std::pair<Op, Value>> affine;  // The per-group shift and scale, last first.
  Value y = value.operand(0);
  while (affine.size() < 2 && (is(y, Fn::Add) || is(y, Fn::Mul))) {
    const std::optional<Value> per_group = keep_axes(y.operand(1), {kGroups});
    if (!per_group) return std::nullopt;
    affine.emplace_back(y.op(), *per_group);
    y = y.operand(0);
  }
  if (!y.as<Norm>() || y.as<Norm>()->axes != std::vector{2} || !y.operand(0).as<Reshape>()) {
    return std::nullopt;
  }
  const Value x = y.operand(0).operand(0);
  if (x.shape() != value.shape() || x.dim(0) != y.dim(0)) return std::nullopt;
  const std::optional<Dim> channels = exact_div(x.dim(1), y.dim(kGroups));
  if (!channels) return std::nullopt;

  Shape shape = x.shape();
  shape[kGroups] = *channels;
  shape.insert(shape.begin() + kGroups, y.dim(kGroups));
  Norm norm = *y.as<Norm>();
  for (int axis = 3; axis < std::ssize(shape); ++axis) norm.axes.push_back(axis);
  Graph& graph = value.graph();
  y = graph.add(std::move(norm), {reshaped(x, shape)});
  for (auto step = affine.rbegin(); step != affine.rend(); ++step) {
    y = graph.add(step->first, {y, spread(step->second, {kGroups}, shape)});
  }
  return reshaped(y, value.shape());
}

}  // namespace

void recognize_norms(Graph& graph) {
  graph.rewrite([](Value value) {
    return value.as<Reshape>() ? unflatten_group_norm(value) : match_norm(value);
  });
}

}  // namespace subito::passes
