#include <algorithm>
#include <cmath>

#include "base/dtype.h"
#include "passes/passes.h"
#include "passes/patterns.h"

namespace subito::passes {

using namespace ir;

namespace {

/// Whether every value of `from` is one of `to`.
bool holds_all(DType to, DType from) {
  if (bit_width(to) < 8 || (bit_width(from) < 8 && from != DType::Bool)) return false;
  if (from == DType::Bool) return is_integer(to) || in_float32_family(to) || to == DType::Float64;
  if (bit_width(to) <= bit_width(from)) return false;
  if (is_float(from)) return in_float32_family(from) && is_float(to);
  return is_integer(to) && (is_signed(to) || !is_signed(from));
}

std::optional<Value> shorten_casts(Value value) {
  const auto converts = [](Value x) {
    return x.as<Cast>() && x.as<Cast>()->mode == Cast::Mode::Convert;
  };
  const Value middle = value.operand(0);
  if (value.as<Cast>()->mode == Cast::Mode::Bits && middle.as<Cast>() &&
      middle.as<Cast>()->mode == Cast::Mode::Bits && middle.operand(0).dtype() == value.dtype() &&
      is_integer(middle.dtype())) {
    return middle.operand(0);
  }
  // A zero point that turned out to be zero.
  if (value.as<Cast>()->mode == Cast::Mode::Round) {
    const std::optional<WithNumber> sum = match_with_number(middle, Fn::Add);
    if (!sum || sum->number != 0) return std::nullopt;
    const Value steps = is(sum->value, Fn::Round) ? sum->value.operand(0) : sum->value;
    return value.graph().add(value.op(), {steps});
  }
  if (!converts(value) || !converts(middle)) return std::nullopt;
  const Value x = middle.operand(0);
  if (!holds_all(middle.dtype(), x.dtype())) return std::nullopt;
  return cast(x, value.dtype());
}

/// Adding +0 would turn -0 into +0, and so would subtracting -0.
bool is_neutral(Fn fn, Value operand, bool is_second) {
  const std::optional<double> number = splat_value(operand);
  if (!number) return false;
  const bool is_real = is_float(operand.dtype());
  switch (fn) {
    case Fn::Add: return *number == 0 && (!is_real || std::signbit(*number));
    case Fn::Sub: return is_second && *number == 0 && !std::signbit(*number);
    case Fn::Mul: return *number == 1;
    case Fn::Div:
    case Fn::Pow: return is_second && *number == 1;
    case Fn::And: return operand.dtype() == DType::Bool && *number == 1;
    case Fn::Or:
    case Fn::Xor: return *number == 0;
    default: return false;
  }
}

/// The operand that is the result, if one provably is.
std::optional<Value> deciding_operand(Fn fn, const Operands& operands) {
  if (fn == Fn::Not && is(operands[0], Fn::Not)) return operands[0].operand(0);
  if (fn == Fn::Select) {
    if (const auto condition = splat_value(operands[0])) return operands[*condition != 0 ? 1 : 2];
    if (operands[1] == operands[2]) return operands[1];
  }
  if (operands.size() != 2) return std::nullopt;
  for (const size_t side : {0, 1}) {
    const Value operand = operands[side];
    if (is_neutral(fn, operand, side == 1)) return operands[1 - side];
    if (fn == Fn::And && is_number(operand, 0)) return operand;
    if (fn == Fn::Or && operand.dtype() == DType::Bool && is_number(operand, 1)) return operand;
  }
  return std::nullopt;
}

std::optional<Value> simplify_function(Value value) {
  Graph& graph = value.graph();
  const Pointwise& op = *value.as<Pointwise>();
  const Value x = value.operand(0);
  const std::optional<Value> decided = deciding_operand(op.fn, value.operands());
  if (decided && decided->dtype() == op.dtype) return decided;
  if (op.fn == Fn::Not && op.dtype == DType::Bool && splat_value(x)) {
    return full(graph, DType::Bool, value.shape(), is_number(x, 0) ? 1 : 0);
  }
  if (op.fn == Fn::Select && is(x, Fn::Not)) {
    return graph.add(op, {x.operand(0), value.operand(2), value.operand(1)});
  }
  if (op.fn == Fn::Pow && is_number(value.operand(1), 2)) {
    return graph.add(Pointwise{Fn::Mul, op.dtype}, {x, x});
  }
  if (op.fn == Fn::Pow && is_number(value.operand(1), 3)) {
    return graph.add(Pointwise{Fn::Mul, op.dtype}, {x * x, x});
  }
  return std::nullopt;
}

/// Computes once what a broadcast would repeat.
std::optional<Value> hoist_above_broadcast(Value value) {
  std::vector<int> varying;
  bool repeats = false;
  for (int axis = 0; axis < value.rank(); ++axis) {
    const auto is_uniform = [&](Value operand) { return is_uniform_along(operand, axis); };
    if (std::ranges::all_of(value.operands(), is_uniform)) {
      repeats |= value.dim(axis) != 1;
    } else {
      varying.push_back(axis);
    }
  }
  if (!repeats) return std::nullopt;
  std::vector<Value> operands;
  for (const Value operand : value.operands()) {
    operands.push_back(keep_axes(operand, varying).value());
  }
  return spread(value.graph().add(value.op(), operands), varying, value.shape());
}

/// A softmax does not see the sign of zero, so a mask of zeros changes nothing.
std::optional<Value> drop_zero_mask(Value softmax) {
  const std::optional<WithNumber> sum = match_with_number(softmax.operand(0), Fn::Add);
  if (!sum || sum->number != 0 || sum->value.dtype() != softmax.dtype()) return std::nullopt;
  return softmax.graph().add(softmax.op(), {sum->value});
}

}  // namespace

std::optional<Value> simplify_arithmetic(Value value) {
  if (value.as<Softmax>()) return drop_zero_mask(value);
  if (!value.as<Cast>() && !value.as<Pointwise>()) return std::nullopt;
  const auto simpler = value.as<Cast>() ? shorten_casts(value) : simplify_function(value);
  return simpler ? simpler : hoist_above_broadcast(value);
}

}  // namespace subito::passes
