#include "engine/compile/shape_arithmetic.h"

#include <bit>
#include <cmath>
#include <limits>

#include "base/dtype.h"

namespace subito::engine {
namespace {

using ir::Dim;
using ir::Fn;

constexpr int64_t kLargestDenominator = int64_t{1} << 40;
/// Products of sums grow exponentially. No real size comes near this.
constexpr int kLargestComplexity = 2000;

void require(bool holds) {
  if (!holds) throw NotSymbolic{};
}

bool is_power_of_two(const Dim& dim) {
  return dim.is_constant() && dim.constant() > 0 &&
         std::has_single_bit(static_cast<uint64_t>(dim.constant()));
}

Dim logic(Fn fn, const Dim& a, const Dim& b) {
  switch (fn) {
    case Fn::Not: return 1 - a;
    case Fn::And:
    case Fn::Min: return min(a, b);
    case Fn::Or:
    case Fn::Max: return max(a, b);
    case Fn::Xor: return max(a - b, b - a);
    default: throw NotSymbolic{};
  }
}

}  // namespace

Number ShapeArithmetic::from_float(double number) {
  require(std::fabs(number) <= 0x1p53);
  int64_t over = 1;
  for (; number != std::floor(number); number *= 2, over *= 2) require(over < kLargestDenominator);
  return {static_cast<int64_t>(number), over};
}

Number ShapeArithmetic::from_integer(const Dim& value, DType dtype) const {
  require(value.complexity() <= kLargestComplexity);
  if (dtype == DType::Int64 || dtype == DType::Bool) return {value};
  const int bits = std::min(bit_width(dtype) - (is_signed(dtype) ? 1 : 0), 63);
  const auto largest = static_cast<int64_t>((uint64_t{1} << bits) - 1);
  require_within(value, is_signed(dtype) ? -1 - largest : 0, largest);
  return {value};
}

Number ShapeArithmetic::apply(Fn fn, DType dtype, std::span<const Number> operands) const {
  if (fn == Fn::Select) return select(operands[0].value, operands[1], operands[2]);
  const Number& a = operands.front();
  const Number& b = operands.back();
  if (fn == Fn::Floor) return {floor_div(a.value, a.over)};
  if (fn == Fn::Ceil) return {-floor_div(-a.value, a.over)};
  require(!a.inexact && !b.inexact);
  if (ir::info(fn).gives_bool) return {compare(fn, a.value * b.over, b.value * a.over)};
  if (dtype == DType::Bool) return {logic(fn, a.value, b.value)};
  if (is_float(dtype)) return real(fn, dtype, a, b);
  return from_integer(integer(fn, a.value, b.value), dtype);
}

Number ShapeArithmetic::cast(const Number& x, DType from, DType to) const {
  if (to == DType::Bool) return {1 - compare(Fn::Equal, x.value, 0)};
  if (!is_float(to)) return from_integer(is_float(from) ? truncate(x.value, x.over) : x.value, to);
  return fit_float(x, to);
}

Dim ShapeArithmetic::integer(Fn fn, const Dim& a, const Dim& b) const {
  switch (fn) {
    case Fn::Neg: return -a;
    case Fn::Abs: return max(a, -a);
    case Fn::Add: return a + b;
    case Fn::Sub: return a - b;
    case Fn::Mul: return a * b;
    case Fn::Min: return min(a, b);
    case Fn::Max: return max(a, b);
    case Fn::Div: return truncate(a, b);
    case Fn::Rem: require(at_most(1, b)); return a - truncate(a, b) * b;
    case Fn::Mod: require(at_most(1, b)); return mod(a, b);
    case Fn::Pow: require(b == 2); return a * a;
    default: throw NotSymbolic{};
  }
}

Number ShapeArithmetic::real(Fn fn, DType dtype, const Number& a, const Number& b) const {
  if (fn == Fn::Mul) return fit_float({a.value * b.value, a.over * b.over}, dtype);
  if (fn == Fn::Div) return quotient(dtype, a.value * b.over, b.value * a.over);
  require(fn == Fn::Neg || fn == Fn::Abs || fn == Fn::Add || fn == Fn::Sub || fn == Fn::Min ||
          fn == Fn::Max);
  // Both denominators are powers of two, so the larger is a common one.
  const Dim over = max(a.over, b.over);
  const auto numerator = [&](const Number& x) { return x.value * floor_div(over, x.over); };
  return fit_float({integer(fn, numerator(a), numerator(b)), over}, dtype);
}

Number ShapeArithmetic::quotient(DType dtype, const Dim& a, const Dim& b) const {
  require(at_most(1, b));
  if (const std::optional<Dim> whole = exact_div(a, b)) return fit_float({*whole}, dtype);
  return fit_float({a, b, !is_power_of_two(b)}, dtype);
}

/// With a numerator below half the significand's range, a fraction over a power of two is exact,
/// and any other is further from the next integer than rounding can carry it.
Number ShapeArithmetic::fit_float(Number x, DType dtype) const {
  require(dtype == DType::Float32 || dtype == DType::Float64);
  require(x.value.complexity() <= kLargestComplexity);
  require(!x.over.is_constant() || x.over.constant() <= kLargestDenominator);
  const int64_t limit = int64_t{1} << (dtype == DType::Float32 ? 23 : 52);
  require_within(x.value, -limit, limit);
  return x;
}

Dim ShapeArithmetic::compare(Fn fn, const Dim& a, const Dim& b) const {
  if (may_guess_) {
    if (fn == Fn::Equal) return assume_.equal(a, b) ? 1 : 0;
    return (fn == Fn::Less ? assume_.less(a, b) : assume_.at_most(a, b)) ? 1 : 0;
  }
  if (fn == Fn::Equal) return 1 - min(max(a - b, b - a), 1);
  return min(max(fn == Fn::Less ? b - a : b - a + 1, 0), 1);
}

Dim ShapeArithmetic::truncate(const Dim& a, const Dim& b) const {
  if (b == 1) return a;
  if (at_most(1, b)) return at_most(0, a) ? floor_div(a, b) : -floor_div(-a, b);
  require(at_most(b, -1));
  return -truncate(a, -b);
}

Number ShapeArithmetic::select(const Dim& condition, const Number& a, const Number& b) const {
  if (may_guess_ || condition.is_constant()) return assume_.equal(condition, 0) ? b : a;
  require(a.over == 1 && b.over == 1);
  return from_integer(b.value + condition * (a.value - b.value), DType::Int64);
}

bool ShapeArithmetic::at_most(const Dim& a, const Dim& b) const {
  require(may_guess_ || provably_at_most(a, b) || provably_at_most(b + 1, a));
  return assume_.at_most(a, b);
}

void ShapeArithmetic::require_within(const Dim& value, int64_t low, int64_t high) const {
  const int64_t example = assume_.example(value);
  require(low <= example && example <= high);
  if (value.lower_bound() < low) assume_.at_most(low, value);
  if (value.upper_bound() > high) assume_.at_most(value, high);
}

}  // namespace subito::engine
