#include "passes/value_ranges.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/dtype.h"
#include "ir/subgraph.h"
#include "passes/patterns.h"

namespace subito::passes {

using namespace ir;

namespace {

/// A larger factor, such as the 32,768 of 16-bit audio, takes an activation out of float16's range.
constexpr double kLargestFactor = 1024;

/// `x > 0 ? x : a * expm1(x)`, where the exponential is taken only of negative numbers.
bool is_elu(Value select) {
  const Value condition = select.operand(0);
  return is(condition, Fn::Less) && is_number(condition.operand(0), 0) &&
         condition.operand(1) == select.operand(1);
}

}  // namespace

bool may_be_rounded(Value value) {
  if (value.dtype() != DType::Float32) return false;
  if (const auto* product = value.as<MatMul>()) return !product->exact;
  if (const auto* conv = value.as<Conv>()) return !conv->exact;
  return value.as<Attention>() || value.as<QuantizedMatMul>();
}

size_t rounded_operands(Value value) {
  if (value.as<QuantizedMatMul>()) return 1;
  return value.as<Attention>() ? 3 : value.operands().size();
}

bool only_moves(Value value) {
  return is_alias(value) || value.as<Pad>() || value.as<Gather>() || value.as<Pool>();
}

bool is_bounded(Value value) {
  if (const auto* softmax = value.as<Softmax>()) return !softmax->log;
  return value.as<Norm>() ||
         std::ranges::any_of(std::array{Fn::Sigmoid, Fn::Tanh, Fn::Erf, Fn::Sin, Fn::Cos},
                             [&](Fn fn) { return is(value, fn); });
}

bool needs_digits(Value value) {
  if (const auto* cast = value.as<Cast>()) {
    return is_integer(cast->dtype) && cast->mode != Cast::Mode::Bits;
  }
  return std::ranges::any_of(std::array{Fn::Floor, Fn::Ceil, Fn::Round, Fn::Rem, Fn::Mod},
                             [&](Fn fn) { return is(value, fn); });
}

float largest_magnitude(const Tensor& tensor) {
  if (tensor.dtype() != DType::Float32) return 0;
  const auto* bytes = static_cast<const char*>(tensor.data());
  // Magnitudes have the order of their bits, which the compiler can compare in vectors.
  int32_t largest = 0;
  for (size_t at = 0; at < tensor.byte_size(); at += sizeof(float)) {
    int32_t bits = 0;
    std::memcpy(&bits, bytes + at, sizeof bits);
    largest = std::max(largest, bits & INT32_MAX);
  }
  return std::bit_cast<float>(largest);
}

ValueRanges::ValueRanges(const Graph& graph) {
  for (const Value value : graph.values()) {
    const bool is_data = (value.as<Input>() && is_float(value.dtype())) || value.as<MatMul>() ||
                         value.as<QuantizedMatMul>() || value.as<Conv>() ||
                         (value.as<Gather>() && is_float(value.dtype()));
    from_data_.push_back(is_data || std::ranges::any_of(value.operands(), [&](Value operand) {
                           return from_data_[operand.id()];
                         }));
    growth_.push_back(is_float(value.dtype()) && from_data_.back() ? growth(value) : Growth::None);
  }
}

ValueRanges::Growth ValueRanges::widest_operand(Value value) const {
  Growth widest = value.operands().empty() ? Growth::None : Growth::Unit;
  for (const Value operand : value.operands()) widest = std::max(widest, of(operand));
  return widest;
}

ValueRanges::Growth ValueRanges::growth(Value value) const {
  if (is_bounded(value)) return Growth::Unit;
  if (value.dtype() == DType::Float8E4M3FN) return Growth::None;
  if (only_moves(value)) return of(value.operand(0));
  if (const auto* op = value.as<Pointwise>()) return pointwise_growth(value, op->fn);
  const Growth widest = widest_operand(value);
  if (value.as<Attention>()) return std::max(of(value.operand(2)), Growth::None);
  if (value.as<MatMul>() || value.as<QuantizedMatMul>() || value.as<Conv>())
    return widest >= Growth::Sum ? widest : Growth::None;
  const auto* reduce = value.as<Reduce>();
  const auto* scan = value.as<Scan>();
  if (!reduce && !scan) return widest;
  const Fn fn = reduce ? reduce->fn : scan->fn;
  if (fn == Fn::Mul) return Growth::Power;
  return fn == Fn::Add && widest != Growth::Unit ? std::max(widest, Growth::Sum) : widest;
}

ValueRanges::Growth ValueRanges::pointwise_growth(Value value, Fn fn) const {
  const Growth widest = widest_operand(value);
  const Growth raised = of(value.operand(0)) == Growth::Unit ? Growth::Unit : Growth::Power;
  const Growth root = widest >= Growth::Sum ? Growth::Root : widest;
  switch (fn) {
    case Fn::Exp:
    case Fn::Expm1:
    case Fn::Sinh:
    case Fn::Cosh: return std::max(raised, Growth::None);
    case Fn::Tan: return Growth::Power;
    case Fn::Log:
    case Fn::Log1p:
    case Fn::Asinh:
    case Fn::Atan: return Growth::None;
    case Fn::Sqrt: return root;
    case Fn::Pow: {
      const double exponent = splat_value(value.operand(1)).value_or(2);
      return exponent > 1 ? raised : exponent > 0.5 ? widest : root;
    }
    case Fn::Select: return is_elu(value) ? of(value.operand(1)) : widest;
    case Fn::Div: return quotient_growth(value);
    case Fn::Mul:
      if (value.operand(0) == value.operand(1)) return raised;
      if (const auto scaled = match_scaled(value)) {
        if (std::abs(scaled->number) > kLargestFactor) return Growth::Power;
        if (std::abs(scaled->number) < 1 && widest == Growth::Sum) return Growth::None;
      }
      return widest;
    default: return widest;
  }
}

ValueRanges::Growth ValueRanges::quotient_growth(Value value) const {
  const Growth above = of(value.operand(0));
  const Value below = value.operand(1);
  if (std::abs(splat_value(below).value_or(1)) < 1 / kLargestFactor) return Growth::Power;
  // A mean, or a change of units.
  if (!from_data_[below.id()]) return above == Growth::Power ? above : Growth::None;
  // Dividing by a sum or a magnitude normalises.
  return of(below) >= Growth::Root ? Growth::None : Growth::Power;
}

}  // namespace subito::passes
