#include "passes/dequantized.h"

#include <algorithm>
#include <cmath>

#include "base/dtype.h"
#include "ir/subgraph.h"
#include "passes/patterns.h"
#include "passes/schedule/strides.h"

namespace subito::passes {
namespace {

using namespace ir;
using Match = std::optional<Dequantized>;

/// These keep matching linear.
constexpr int kDeepest = 16;
constexpr size_t kMostParts = 16;

Match match(Value value, int depth, bool may_split);

bool is_code(DType dtype) {
  return dtype != DType::Bool && bit_width(dtype) <= (is_integer(dtype) ? 16 : 8);
}

bool converts(Value value) {
  return value.as<Cast>() && value.as<Cast>()->mode == Cast::Mode::Convert;
}

/// What a parameter was before it was widened and spread.
Value given_as(Value parameter) {
  const auto widens = [](Value x) {
    return converts(x) && (x.dtype() == DType::Float32 || x.dtype() == DType::Int32) &&
           element_size(x.operand(0).dtype()) < 4 &&
           (is_float(x.dtype()) || is_integer(x.operand(0).dtype()));
  };
  while (is_alias(parameter) || widens(parameter)) parameter = parameter.operand(0);
  return parameter;
}

std::optional<std::vector<double>> numbers_of(Value parameter) {
  const auto* constant = given_as(parameter).as<Constant>();
  return constant ? std::optional(to_doubles(constant->tensor)) : std::nullopt;
}

/// Nothing if the reshape mixes axes that the parameter varies along with others.
std::optional<Value> reshape_parameter(Value parameter, const Shape& shape) {
  Shape kept(shape.size(), 1);
  for (const AxisGroup& group : reshape_groups(parameter.shape(), shape)) {
    const auto uniform = std::ranges::count_if(
        group.from, [&](int axis) { return is_uniform_along(parameter, axis); });
    if (uniform == std::ssize(group.from)) continue;
    if (uniform > 0) return std::nullopt;
    for (const int axis : group.to) kept[axis] = shape[axis];
  }
  return broadcast_to(reshaped(compact(parameter), kept), shape);
}

Match moved(Dequantized x, Value alias) {
  const auto move = [&](Value& parameter) {
    const std::optional<Value> result = alias.as<View>()
                                            ? view(parameter, *alias.as<View>())
                                            : reshape_parameter(parameter, alias.shape());
    parameter = result.value_or(parameter);
    return result.has_value();
  };
  if (!move(x.zero_point) || (x.scale && !move(*x.scale))) return std::nullopt;
  x.quantized = alias.as<View>() ? view(x.quantized, *alias.as<View>())
                                 : reshaped(x.quantized, alias.shape());
  return x;
}

Match shifted(Dequantized x, Value zero_point) {
  if (x.scale || x.known_zero != 0) return std::nullopt;
  const DType dtype = x.quantized.dtype();
  x.known_zero.reset();
  x.zero_is_code = given_as(zero_point).dtype() == dtype;
  if (const auto numbers = numbers_of(zero_point); numbers && !numbers->empty()) {
    const double span = is_integer(dtype) ? std::ldexp(1, bit_width(dtype)) : 1;
    const double lowest = is_integer(dtype) && is_signed(dtype) ? -span / 2 : 0;
    x.zero_is_code = std::ranges::all_of(*numbers, [&](double number) {
      return number >= lowest && number < lowest + span && number == std::rint(number);
    });
    if (x.zero_is_code && std::ranges::count(*numbers, numbers->front()) == std::ssize(*numbers)) {
      x.known_zero = static_cast<int64_t>(numbers->front());
      x.zero_point = full(zero_point.graph(), DType::Int32, zero_point.shape(), numbers->front());
      return x;
    }
  }
  if (is_float(zero_point.dtype()) && !x.zero_is_code) return std::nullopt;
  x.zero_point = broadcast_to(cast(compact(zero_point), DType::Int32), zero_point.shape());
  return x;
}

Dequantized scaled(Dequantized x, Value factor) {
  const std::vector<double> numbers = numbers_of(factor).value();
  x.has_moderate_scale &= std::ranges::all_of(numbers, [](double number) {
    return number == 0 || (std::abs(number) > 1e-15 && std::abs(number) < 1e7);
  });
  const Value wide = cast(compact(factor), DType::Float32);
  x.scale = broadcast_to(x.scale ? compact(*x.scale) * wide : wide, factor.shape());
  return x;
}

/// As the weights of sibling products are.
Match joined(Value whole, int depth) {
  const int axis = whole.as<Concat>()->axis;
  Match all;
  std::vector<Value> quantized;
  std::vector<Value> zero_points;
  std::vector<Value> scales;
  for (const Value operand : whole.operands()) {
    const Match part = match(operand, depth, false);
    if (!all) all = part;
    if (!part || part->scale.has_value() != all->scale.has_value()) return std::nullopt;
    const std::optional<Value> zero_point = keep_axes(part->zero_point, {axis});
    const std::optional<Value> scale = part->scale ? keep_axes(*part->scale, {axis}) : zero_point;
    if (!zero_point || !scale || part->quantized.dtype() != all->quantized.dtype())
      return std::nullopt;
    quantized.push_back(part->quantized);
    zero_points.push_back(*zero_point);
    scales.push_back(*scale);
    if (all->known_zero != part->known_zero) all->known_zero.reset();
    all->zero_is_code &= part->zero_is_code;
    all->has_moderate_scale &= part->has_moderate_scale;
  }
  if (!all) return std::nullopt;
  all->quantized = whole.graph().add(whole.op(), quantized);
  all->zero_point = all->known_zero ? full(whole.graph(), DType::Int32, whole.shape(),
                                           static_cast<double>(*all->known_zero))
                                    : spread(concat(zero_points, 0), {axis}, whole.shape());
  if (all->scale) all->scale = spread(concat(scales, 0), {axis}, whole.shape());
  return all;
}

Match match(Value value, int depth, bool may_split) {
  const bool is_real = in_float32_family(value.dtype());
  if (++depth > kDeepest || (!is_real && value.dtype() != DType::Int32)) return std::nullopt;
  if (value.as<Concat>() && may_split && value.operands().size() <= kMostParts)
    return joined(value, depth);
  if (is(value, Fn::Mul) && is_real) {
    const size_t side =
        given_as(value.operand(1)).as<Constant>() && !is_code(given_as(value.operand(1)).dtype())
            ? 1
            : 0;
    if (!given_as(value.operand(side)).as<Constant>()) return std::nullopt;
    const Match x = match(value.operand(1 - side), depth, may_split);
    return x ? std::optional(scaled(*x, value.operand(side))) : std::nullopt;
  }
  if (!is_alias(value) && !converts(value) && !is(value, Fn::Sub)) return std::nullopt;
  const Value operand = value.operand(0);
  if (converts(value) && !is_real && is_float(operand.dtype())) return std::nullopt;
  if (converts(value) && is_code(operand.dtype())) {
    return Dequantized{operand, full(value.graph(), DType::Int32, value.shape(), 0), 0};
  }
  const Match x = match(operand, depth, may_split);
  if (!x || converts(value)) return x;
  return is_alias(value) ? moved(*x, value) : shifted(*x, value.operand(1));
}

}  // namespace

std::optional<Dequantized> match_dequantized(Value value) { return match(value, 0, true); }

bool is_zero_point(double number) { return std::abs(number) < 256 && number == std::rint(number); }

Quantizer split_zero_point(Value quantized) {
  const auto sum = match_with_number(quantized.operand(0), Fn::Add);
  if (!sum || !is(sum->value, Fn::Round) || !is_zero_point(sum->number))
    return {quantized.operand(0)};
  return {sum->value.operand(0), 1, static_cast<int64_t>(sum->number)};
}

std::optional<Quantizer> match_quantizer(Value value) {
  if (!quantizes(value) || !is_byte_integer(value.dtype())) return std::nullopt;
  Quantizer quantizer = split_zero_point(value);
  for (int depth = 0; depth < kDeepest && quantizer.real.uses() == 1; ++depth) {
    const std::optional<WithNumber> scaled = match_scaled(quantizer.real);
    if (scaled) quantizer.factor *= scaled->number;
    if (!scaled && without_float_casts(quantizer.real) == quantizer.real) break;
    quantizer.real = scaled ? scaled->value : quantizer.real.operand(0);
  }
  return quantizer;
}

Value compact(Value value, int axes) {
  View kept = whole_view(value);
  for (int axis = 0; axis < axes; ++axis) {
    if (is_uniform_along(value, axis)) kept.axes[axis].size = 1;
  }
  return view(value, std::move(kept));
}

}  // namespace subito::passes
