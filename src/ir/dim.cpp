// The ring of dims: sums, products, exact division, evaluation and text.
#include "ir/dim.h"

#include <algorithm>

#include "base/checked.h"
#include "base/hash.h"
#include "base/text.h"
#include "ir/polynomial.h"

namespace subito::ir {
namespace {

using Atom = Dim::Atom;
using Term = Dim::Term;
using AtomPointer = std::shared_ptr<const Atom>;

/// Bounds the time and the stack that one size can cost. Real models stay under a hundred.
constexpr size_t kLargestComplexity = 4000;

void check_complexity(size_t parts) {
  if (parts <= kLargestComplexity) return;
  fail(ErrorCode::NotImplemented, "a size is a formula of more than {} parts", kLargestComplexity);
}

std::strong_ordering compare_atoms(const AtomPointer& x, const AtomPointer& y) {
  if (x == y) return std::strong_ordering::equal;
  if (x->kind != y->kind) return x->kind <=> y->kind;
  if (x->kind == Atom::Kind::Symbol) return x->symbol <=> y->symbol;
  const auto order = Dim::compare(x->a, y->a);
  return order != 0 ? order : Dim::compare(x->b, y->b);
}

bool atom_before(const AtomPointer& x, const AtomPointer& y) { return compare_atoms(x, y) < 0; }

/// Graded lexicographic, leading term first: the order that long division needs.
std::strong_ordering compare_monomials(const Term& x, const Term& y) {
  if (x.factors.size() != y.factors.size()) return y.factors.size() <=> x.factors.size();
  return std::lexicographical_compare_three_way(x.factors.begin(), x.factors.end(),
                                                y.factors.begin(), y.factors.end(), compare_atoms);
}

bool term_before(const Term& x, const Term& y) { return compare_monomials(x, y) < 0; }

std::vector<Term> all_terms(const Dim& dim) {
  std::vector<Term> terms(Polynomial::terms(dim).begin(), Polynomial::terms(dim).end());
  if (Polynomial::constant(dim) != 0) terms.push_back({Polynomial::constant(dim), {}});
  return terms;
}

std::optional<Term> divide(const Term& x, const Term& y) {
  if (y.coefficient != -1 && x.coefficient % y.coefficient != 0) return std::nullopt;
  if (!std::ranges::includes(x.factors, y.factors, atom_before)) return std::nullopt;
  Term quotient{
      y.coefficient == -1 ? checked_mul(x.coefficient, -1) : x.coefficient / y.coefficient, {}};
  std::ranges::set_difference(x.factors, y.factors, std::back_inserter(quotient.factors),
                              atom_before);
  return quotient;
}

int64_t evaluate_atom(const Atom& atom, std::span<const int64_t> symbols) {
  if (atom.kind == Atom::Kind::Symbol) {
    ensure(static_cast<size_t>(atom.symbol) < symbols.size(), "every symbol has a value");
    return symbols[static_cast<size_t>(atom.symbol)];
  }
  const int64_t a = atom.a.evaluate(symbols);
  const int64_t b = atom.b.evaluate(symbols);
  if (atom.kind == Atom::Kind::Min) return std::min(a, b);
  if (atom.kind == Atom::Kind::Max) return std::max(a, b);
  return b == 0 || b == -1 ? checked_mul(a, b) : subito::floor_div(a, b);
}

Dim::Terms summarize(std::vector<Term> terms) {
  Hash hash(terms.size());
  int complexity = 0;
  for (const Term& term : terms) {
    hash.add(static_cast<size_t>(term.coefficient));
    complexity += term.coefficient != 1 ? 1 : 0;
    for (const AtomPointer& atom : term.factors) {
      hash.add(static_cast<size_t>(atom->symbol) * 4 + static_cast<size_t>(atom->kind));
      hash.add(atom->a.hash());
      hash.add(atom->b.hash());
      complexity += atom->complexity;
    }
  }
  return {std::move(terms), hash.get(), complexity};
}

Dim scaled(const Dim& dim, int64_t factor) {
  std::vector<Term> terms(Polynomial::terms(dim).begin(), Polynomial::terms(dim).end());
  for (Term& term : terms) term.coefficient = checked_mul(term.coefficient, factor);
  return Polynomial::sum(std::move(terms), checked_mul(Polynomial::constant(dim), factor));
}

std::string atom_text(const AtomPointer& atom) {
  if (atom->kind == Atom::Kind::Symbol) return fmt::format("s{}", atom->symbol);
  const char* name = atom->kind == Atom::Kind::Min ? "min" : "max";
  return fmt::format("{}({},{})", atom->kind == Atom::Kind::FloorDiv ? "div" : name,
                     to_string(atom->a), to_string(atom->b));
}

}  // namespace

Dim Polynomial::sum(std::vector<Term> terms, int64_t constant) {
  if (!std::ranges::is_sorted(terms, term_before)) std::ranges::sort(terms, term_before);
  auto end = terms.begin();  // Of those that are merged.
  for (Term& term : terms) {
    if (term.factors.empty()) {
      constant = checked_add(constant, term.coefficient);
    } else if (end != terms.begin() && compare_monomials(end[-1], term) == 0) {
      end[-1].coefficient = checked_add(end[-1].coefficient, term.coefficient);
    } else {
      std::swap(*end++, term);
    }
  }
  terms.erase(end, terms.end());
  std::erase_if(terms, [](const Term& term) { return term.coefficient == 0; });
  Dim dim(constant);
  if (!terms.empty()) dim.terms_ = std::make_shared<const Dim::Terms>(summarize(std::move(terms)));
  check_complexity(dim.complexity());
  return dim;
}

Dim Polynomial::from(Atom atom) {
  if (atom.low == atom.high) return atom.low;
  atom.complexity = 1 + atom.a.complexity() + atom.b.complexity();
  return sum({Term{1, {std::make_shared<const Atom>(std::move(atom))}}});
}

Dim Dim::symbol(int index) { return Polynomial::from({.symbol = index, .high = kLargestSymbol}); }

int64_t Dim::constant() const {
  ensure(is_constant(), "a size is constant");
  return constant_;
}

std::optional<int> Dim::as_symbol() const {
  if (is_constant() || constant_ != 0 || terms_->list.size() != 1) return std::nullopt;
  const Atom* atom = Polynomial::linear_atom(terms_->list.front());
  if (atom == nullptr || atom->kind != Atom::Kind::Symbol ||
      terms_->list.front().coefficient != 1) {
    return std::nullopt;
  }
  return atom->symbol;
}

int64_t Dim::evaluate(std::span<const int64_t> symbols) const {
  int64_t total = constant_;
  for (const Term& term : Polynomial::terms(*this)) {
    int64_t value = term.coefficient;
    for (const AtomPointer& atom : term.factors) {
      value = checked_mul(value, evaluate_atom(*atom, symbols));
    }
    total = checked_add(total, value);
  }
  return total;
}

bool Dim::is_multiple_of(int64_t factor) const {
  return constant_ % factor == 0 &&
         std::ranges::all_of(Polynomial::terms(*this),
                             [&](const Term& term) { return term.coefficient % factor == 0; });
}

int Dim::complexity() const {
  return is_constant() ? 0 : terms_->complexity + (constant_ != 0 ? 1 : 0);
}

size_t Dim::hash() const {
  return static_cast<size_t>(constant_) + (is_constant() ? 0 : terms_->hash);
}

std::strong_ordering Dim::compare(const Dim& a, const Dim& b) {
  if (a.constant_ != b.constant_ || a.terms_ == b.terms_) return a.constant_ <=> b.constant_;
  const auto x = Polynomial::terms(a);
  const auto y = Polynomial::terms(b);
  return std::lexicographical_compare_three_way(
      x.begin(), x.end(), y.begin(), y.end(), [](const Term& p, const Term& q) {
        return p.coefficient != q.coefficient ? p.coefficient <=> q.coefficient
                                              : compare_monomials(p, q);
      });
}

Dim operator+(const Dim& a, const Dim& b) {
  const int64_t constant = checked_add(a.constant_, b.constant_);
  if (a.is_constant() || b.is_constant()) {
    Dim sum = a.is_constant() ? b : a;
    sum.constant_ = constant;
    return sum;
  }
  std::vector<Term> terms;
  terms.reserve(a.terms_->list.size() + b.terms_->list.size());
  std::ranges::merge(a.terms_->list, b.terms_->list, std::back_inserter(terms), term_before);
  return Polynomial::sum(std::move(terms), constant);
}

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return checked_mul(a.constant_, b.constant_);
  if (a == 1 || b == 0) return b;
  if (b == 1 || a == 0) return a;
  if (a.is_constant()) return scaled(b, a.constant_);
  if (b.is_constant()) return scaled(a, b.constant_);
  check_complexity(Polynomial::terms(a).size() * Polynomial::terms(b).size());
  std::vector<Term> terms;
  const std::vector<Term> right = all_terms(b);
  for (const Term& x : all_terms(a)) {
    for (const Term& y : right) {
      terms.push_back({checked_mul(x.coefficient, y.coefficient), {}});
      std::ranges::merge(x.factors, y.factors, std::back_inserter(terms.back().factors),
                         atom_before);
    }
  }
  return Polynomial::sum(std::move(terms));
}

std::optional<Dim> exact_div(const Dim& a, const Dim& b) {
  if (b == 0) return std::nullopt;
  if (a == b) return 1;
  const Term leading = all_terms(b).front();
  Dim quotient = 0;
  for (Dim rest = a; rest != 0;) {
    const std::optional<Term> next = divide(all_terms(rest).front(), leading);
    if (!next) return std::nullopt;
    const Dim part = Polynomial::sum({*next});
    quotient += part;
    rest = rest - part * b;
  }
  return quotient;
}

std::string to_string(const Dim& dim) {
  std::string text;
  for (const Term& term : all_terms(dim)) {
    if (!text.empty() && term.coefficient > 0) text += '+';
    if (term.factors.empty()) {
      text += std::to_string(term.coefficient);
    } else if (term.coefficient != 1) {
      text += term.coefficient == -1 ? "-" : fmt::format("{}*", term.coefficient);
    }
    text += join(term.factors, "*", atom_text);
  }
  return text.empty() ? "0" : text;
}

Dim product(std::span<const Dim> dims) {
  Dim total = 1;
  for (const Dim& dim : dims) total *= dim;
  return total;
}

Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

std::vector<int64_t> evaluate(std::span<const Dim> dims, std::span<const int64_t> symbols) {
  std::vector<int64_t> values;
  values.reserve(dims.size());
  for (const Dim& dim : dims) values.push_back(dim.evaluate(symbols));
  return values;
}

std::optional<std::vector<int64_t>> constant_shape(const Shape& shape) {
  if (!std::ranges::all_of(shape, &Dim::is_constant)) return std::nullopt;
  return evaluate(shape, {});
}

std::string to_string(const Shape& shape) {
  return "[" + join(shape, ",", [](const Dim& dim) { return to_string(dim); }) + "]";
}

}  // namespace subito::ir
