#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace subito::ir {

/// An integer that depends on symbols, each of which stands for a size from 0 to `kLargestSymbol`.
///
/// It is a polynomial in normal form over symbols, floor divisions, minima and maxima. So `==`
/// means "equal for every value of the symbols"; dims that compare unequal may still coincide, and
/// `Assumptions` answers that question. Arithmetic throws on overflow.
class Dim {
 public:
  static constexpr int64_t kLargestSymbol = int64_t{1} << 48;

  Dim(int64_t value = 0) : constant_(value) {}  // NOLINT(*-explicit-*): numbers are dims.
  static Dim symbol(int index);

  bool is_constant() const { return terms_ == nullptr; }
  /// Requires `is_constant()`.
  int64_t constant() const;
  /// The index of the symbol, if the dim is a bare one.
  std::optional<int> as_symbol() const;

  int64_t evaluate(std::span<const int64_t> symbols) const;
  /// Bounds that hold for every value of the symbols, clamped to int64.
  int64_t lower_bound() const;
  int64_t upper_bound() const;
  /// Whether the dim is provably a multiple of `factor`.
  bool is_multiple_of(int64_t factor) const;
  /// Grows with the size of the expression. Of two equal dims, prefer the less complex.
  int complexity() const;
  size_t hash() const;

  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);
  friend Dim operator-(const Dim& a) { return a * -1; }
  friend Dim operator-(const Dim& a, const Dim& b) { return a + -b; }
  Dim& operator+=(const Dim& other) { return *this = *this + other; }
  Dim& operator*=(const Dim& other) { return *this = *this * other; }
  friend bool operator==(const Dim& a, const Dim& b) {
    return a.constant_ == b.constant_ && (a.terms_ == b.terms_ || compare(a, b) == 0);
  }
  /// An arbitrary total order, for sorted containers. It says nothing about which is larger.
  static std::strong_ordering compare(const Dim& a, const Dim& b);

  struct Atom;
  struct Term;
  struct Terms;

 private:
  friend struct Polynomial;
  int64_t constant_;
  std::shared_ptr<const Terms> terms_;
};

/// Rounds towards minus infinity. Where `b` is 0 the value is unspecified, but nothing traps.
Dim floor_div(const Dim& a, const Dim& b);
Dim ceil_div(const Dim& a, const Dim& b);
/// Has the sign of `b`.
Dim mod(const Dim& a, const Dim& b);
Dim min(const Dim& a, const Dim& b);
Dim max(const Dim& a, const Dim& b);
/// The `q` with `a == q * b` as polynomials, if there is one.
std::optional<Dim> exact_div(const Dim& a, const Dim& b);
/// Whether `a <= b` can be proved for every value of the symbols.
bool provably_at_most(const Dim& a, const Dim& b);
/// Symbols print as s0, s1 and so on.
std::string to_string(const Dim& dim);

using Shape = std::vector<Dim>;

Dim product(std::span<const Dim> dims);
/// The strides of a dense, row-major array.
Shape dense_strides(const Shape& shape);
std::vector<int64_t> evaluate(std::span<const Dim> dims, std::span<const int64_t> symbols);
/// The sizes, if all are constant.
std::optional<std::vector<int64_t>> constant_shape(const Shape& shape);
std::string to_string(const Shape& shape);

}  // namespace subito::ir

template <>
struct std::hash<subito::ir::Dim> {
  size_t operator()(const subito::ir::Dim& dim) const { return dim.hash(); }
};
