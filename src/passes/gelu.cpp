// Exporters bracket GELU's products in many ways, so it is matched by its coefficients.
#include <array>
#include <cmath>
#include <numbers>

#include "base/dtype.h"
#include "passes/passes.h"
#include "passes/patterns.h"

namespace subito::passes {

using namespace ir;

namespace {

constexpr int kDeepest = 6;

/// Coefficients, from the constant to the cube's.
using Cubic = std::array<double, 4>;

std::optional<Cubic> as_cubic(Value value, Value x, int depth = kDeepest) {
  if (value == x) return Cubic{0, 1};
  if (const std::optional<double> number = splat_value(value)) return Cubic{*number};
  const bool adds = is(value, Fn::Add);
  if (depth == 0 || (!adds && !is(value, Fn::Mul) && !match_scaled(value))) return std::nullopt;
  const std::optional<Cubic> a = as_cubic(value.operand(0), x, depth - 1);
  std::optional<Cubic> b = as_cubic(value.operand(1), x, depth - 1);
  if (!a || !b) return std::nullopt;
  if (is(value, Fn::Div)) (*b)[0] = 1 / (*b)[0];
  Cubic result{};
  for (size_t i = 0; i < result.size(); ++i) {
    if (adds) result[i] = (*a)[i] + (*b)[i];
    for (size_t j = 0; j < result.size() && !adds; ++j) {
      const double term = (*a)[i] * (*b)[j];
      if (term == 0) continue;
      if (i + j >= result.size()) return std::nullopt;
      result[i + j] += term;
    }
  }
  return result;
}

/// Whether the coefficients differ by no more than writing them in `dtype` explains.
bool is_close(const Cubic& found, const Cubic& exact, DType dtype) {
  double tolerance = dtype == DType::Float64 ? 1e-15 : 1e-6;
  if (element_size(dtype) == 2) tolerance = dtype == DType::Float16 ? 1e-3 : 8e-3;
  for (size_t i = 0; i < found.size(); ++i) {
    if (!(std::abs(found[i] - exact[i]) <= tolerance * exact[i])) return false;
  }
  return true;
}

struct Product {
  double coefficient = 1;
  std::vector<Value> factors;

  /// A value with other users, as GELU's operand is, stays one factor.
  void multiply(Value value, int depth) {
    const bool opens = depth == kDeepest || (depth > 0 && value.uses() == 1);
    if (const std::optional<WithNumber> scaled = match_scaled(value); scaled && opens) {
      coefficient *= scaled->number;
      multiply(scaled->value, depth - 1);
    } else if (opens && is(value, Fn::Mul)) {
      for (const Value operand : value.operands()) multiply(operand, depth - 1);
    } else {
      factors.push_back(value);
    }
  }
};

/// Which GELU of `x` has `gate` as its `1 + erf(...)` or `1 + tanh(...)`.
std::optional<Fn> match_gate(Value gate, Value x) {
  constexpr double kSlope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const std::optional<WithNumber> sum = match_with_number(gate, Fn::Add);
  if (!sum || sum->number != 1) return std::nullopt;
  const bool is_exact = is(sum->value, Fn::Erf);
  if (!is_exact && !is(sum->value, Fn::Tanh)) return std::nullopt;
  const Cubic expected =
      is_exact ? Cubic{0, 1 / std::numbers::sqrt2} : Cubic{0, kSlope, 0, 0.044715 * kSlope};
  const std::optional<Cubic> found = as_cubic(sum->value.operand(0), x);
  if (!found || !is_close(*found, expected, gate.dtype())) return std::nullopt;
  return is_exact ? Fn::Gelu : Fn::GeluTanh;
}

std::optional<Value> match_gelu(Value value) {
  if (!is_float(value.dtype()) || (!is(value, Fn::Mul) && !is(value, Fn::Div))) return std::nullopt;
  Product product;
  product.multiply(value, kDeepest);
  if (product.coefficient != 0.5 || product.factors.size() != 2) return std::nullopt;
  for (const size_t side : {0, 1}) {
    const Value x = product.factors[side];
    if (const std::optional<Fn> fn = match_gate(product.factors[1 - side], x)) {
      return value.graph().add(Pointwise{*fn, value.dtype()}, {x});
    }
  }
  return std::nullopt;
}

}  // namespace

void recognize_gelu(Graph& graph) { graph.rewrite(match_gelu); }

}  // namespace subito::passes
