// What depends on the order of dims: bounds, proofs of inequalities, rounding, minima and maxima.
#include <algorithm>
#include <array>
#include <numeric>

#include "base/checked.h"
#include "ir/polynomial.h"

namespace subito::ir {
namespace {

using Atom = Dim::Atom;
using Term = Dim::Term;

/// An interval whose ends stay at int64's extremes once they reach them.
struct Bounds {
  int64_t low;
  int64_t high;
};

bool is_extreme(int64_t value) { return value == INT64_MIN || value == INT64_MAX; }

int64_t saturating_mul(int64_t a, int64_t b) {
  if (a == 0 || b == 0) return 0;
  int64_t product = 0;
  if (!is_extreme(a) && !is_extreme(b) && !mul_overflows(a, b, product)) return product;
  return (a < 0) != (b < 0) ? INT64_MIN : INT64_MAX;
}

/// `unbounded` is the extreme that wins.
int64_t saturating_add(int64_t a, int64_t b, int64_t unbounded) {
  if (a == unbounded || b == unbounded) return unbounded;
  int64_t sum = 0;
  if (!add_overflows(a, b, sum)) return sum;
  return a < 0 ? INT64_MIN : INT64_MAX;
}

Bounds bounds(const Dim& dim) {
  Bounds total{Polynomial::constant(dim), Polynomial::constant(dim)};
  for (const Term& term : Polynomial::terms(dim)) {
    Bounds part{term.coefficient, term.coefficient};
    for (const auto& atom : term.factors) {
      const auto [low, high] = std::ranges::minmax(
          std::array{saturating_mul(part.low, atom->low), saturating_mul(part.low, atom->high),
                     saturating_mul(part.high, atom->low), saturating_mul(part.high, atom->high)});
      part = {low, high};
    }
    total = {saturating_add(total.low, part.low, INT64_MIN),
             saturating_add(total.high, part.high, INT64_MAX)};
  }
  return total;
}

/// Whether a proof can add and scale the dim's numbers without overflow.
bool has_modest_numbers(const Dim& dim) {
  const auto modest = [](int64_t value) { return value > INT32_MIN && value < INT32_MAX; };
  return modest(Polynomial::constant(dim)) &&
         std::ranges::all_of(Polynomial::terms(dim),
                             [&](const Term& term) { return modest(term.coefficient); });
}

/// Tries intervals, and then opens up to `depth` atoms, each replaced by what bounds it.
bool provably_non_negative(const Dim& dim, int depth) {
  if (bounds(dim).low >= 0) return true;
  if (depth == 0 || !has_modest_numbers(dim)) return false;
  for (const Term& term : Polynomial::terms(dim)) {
    const Atom* atom = Polynomial::linear_atom(term);
    if (atom == nullptr || atom->kind == Atom::Kind::Symbol) continue;
    const Dim rest = dim - Polynomial::sum({term});
    const int64_t scale = term.coefficient;
    if (atom->kind == Atom::Kind::FloorDiv) {
      if (!atom->b.is_constant() || !has_modest_numbers(atom->a) || !has_modest_numbers(atom->b)) {
        continue;
      }
      const Dim slack = atom->b - 1;
      const Dim bound = scale > 0 ? atom->a - slack : atom->a;
      return provably_non_negative(rest * atom->b + bound * scale + slack, depth - 1);
    }
    const auto holds_with = [&](const Dim& side) {
      return has_modest_numbers(side) && provably_non_negative(rest + side * scale, depth - 1);
    };
    const bool either_will_do = (atom->kind == Atom::Kind::Max) == (scale > 0);
    return either_will_do ? holds_with(atom->a) || holds_with(atom->b)
                          : holds_with(atom->a) && holds_with(atom->b);
  }
  return false;
}

Dim extreme(Atom::Kind kind, const Dim& a, const Dim& b) {
  const bool smallest = kind == Atom::Kind::Min;
  if (provably_at_most(a, b)) return smallest ? a : b;
  if (provably_at_most(b, a)) return smallest ? b : a;
  const auto pick = [&](int64_t x, int64_t y) {
    return smallest ? std::min(x, y) : std::max(x, y);
  };
  const bool ordered = Dim::compare(a, b) < 0;
  return Polynomial::from({.kind = kind,
                           .a = ordered ? a : b,
                           .b = ordered ? b : a,
                           .low = pick(a.lower_bound(), b.lower_bound()),
                           .high = pick(a.upper_bound(), b.upper_bound())});
}

Dim floor_div_by_constant(const Dim& a, int64_t divisor) {
  // a = divisor * whole + rest, with every number of rest in [0, divisor).
  std::vector<Term> whole;
  std::vector<Term> rest;
  int64_t common = divisor;
  const auto remainder = [&](int64_t value) {
    return value % divisor + (value % divisor < 0 ? divisor : 0);
  };
  for (const Term& term : Polynomial::terms(a)) {
    whole.push_back({subito::floor_div(term.coefficient, divisor), term.factors});
    rest.push_back({remainder(term.coefficient), term.factors});
    common = std::gcd(common, rest.back().coefficient);
  }
  const int64_t constant = Polynomial::constant(a);
  const Dim quotient = Polynomial::sum(std::move(whole), subito::floor_div(constant, divisor));
  if (common == divisor) return quotient;
  for (Term& term : rest) term.coefficient /= common;
  const Dim numerator = Polynomial::sum(std::move(rest), remainder(constant) / common);
  divisor /= common;

  // floor((floor(x / c) + y) / d) = floor((x + c * y) / (c * d))
  for (const Term& term : Polynomial::terms(numerator)) {
    const Atom* inner = Polynomial::linear_atom(term);
    if (inner != nullptr && term.coefficient == 1 && inner->kind == Atom::Kind::FloorDiv &&
        inner->b.is_constant() && has_modest_numbers(inner->b) && has_modest_numbers(divisor)) {
      const Dim others = numerator - Polynomial::sum({term});
      return quotient + floor_div(inner->a + others * inner->b, inner->b * divisor);
    }
  }
  const auto divide = [&](int64_t end) {
    return is_extreme(end) ? end : subito::floor_div(end, divisor);
  };
  return quotient + Polynomial::from({.kind = Atom::Kind::FloorDiv,
                                      .a = numerator,
                                      .b = divisor,
                                      .low = divide(numerator.lower_bound()),
                                      .high = divide(numerator.upper_bound())});
}

}  // namespace

int64_t Dim::lower_bound() const { return bounds(*this).low; }
int64_t Dim::upper_bound() const { return bounds(*this).high; }

bool provably_at_most(const Dim& a, const Dim& b) {
  if (a == b || a.upper_bound() <= b.lower_bound()) return true;
  constexpr int kDepth = 4;
  return has_modest_numbers(a) && has_modest_numbers(b) && provably_non_negative(b - a, kDepth);
}

Dim floor_div(const Dim& a, const Dim& b) {
  if (b == 0) return 0;
  if (b.is_constant()) {
    return b.constant() < 0 ? floor_div(-a, -b) : floor_div_by_constant(a, b.constant());
  }
  if (const std::optional<Dim> quotient = exact_div(a, b)) return *quotient;
  const bool natural = a.lower_bound() >= 0 && b.lower_bound() >= 0;
  return Polynomial::from({.kind = Atom::Kind::FloorDiv,
                           .a = a,
                           .b = b,
                           .low = natural ? 0 : INT64_MIN,
                           .high = natural ? a.upper_bound() : INT64_MAX});
}

Dim ceil_div(const Dim& a, const Dim& b) {
  if (!a.is_constant() && b.is_constant() && b.constant() > 0) return floor_div(a - 1, b) + 1;
  return -floor_div(-a, b);
}

Dim mod(const Dim& a, const Dim& b) { return a - b * floor_div(a, b); }
Dim min(const Dim& a, const Dim& b) { return extreme(Atom::Kind::Min, a, b); }
Dim max(const Dim& a, const Dim& b) { return extreme(Atom::Kind::Max, a, b); }

}  // namespace subito::ir
