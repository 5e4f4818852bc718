#include "ir/assumptions.h"

#include "base/dtype.h"
#include "base/error.h"

namespace subito::ir {
namespace {

bool provably_less(const Dim& a, const Dim& b) {
  if (a.upper_bound() < b.lower_bound()) return true;
  return !a.is_constant() && !b.is_constant() && provably_at_most(a + 1, b);
}

}  // namespace

bool Guard::holds(std::span<const int64_t> symbols) const {
  const int64_t number = value.evaluate(symbols);
  if (test == Test::NonNegative) return number >= 0;
  return (number == 0) == (test == Test::Zero);
}

Dim Assumptions::add_symbol(int64_t example) {
  if (example < 0 || example > Dim::kLargestSymbol) {
    fail(ErrorCode::InvalidArgument, "the size {} is outside [0, 2^48]", example);
  }
  examples_.push_back(example);
  return Dim::symbol(static_cast<int>(examples_.size()) - 1);
}

bool Assumptions::equal(const Dim& a, const Dim& b) {
  if (a == b) return true;
  if (provably_less(a, b) || provably_less(b, a)) return false;
  const bool answer = example(a) == example(b);
  record(a - b, answer ? Guard::Test::Zero : Guard::Test::NonZero);
  return answer;
}

bool Assumptions::at_most(const Dim& a, const Dim& b) {
  if (provably_at_most(a, b)) return true;
  if (provably_less(b, a)) return false;
  const bool answer = example(a) <= example(b);
  record(answer ? b - a : a - b - 1, Guard::Test::NonNegative);
  return answer;
}

int64_t Assumptions::fix(const Dim& dim) {
  if (dim.is_constant()) return dim.constant();
  const int64_t value = example(dim);
  record(dim - value, Guard::Test::Zero);
  return value;
}

Dim Assumptions::shorten(const Dim& dim) {
  constexpr int kLongestUnnamed = 100;
  if (dim.complexity() <= kLongestUnnamed) return dim;
  if (const auto named = names_.find(dim); named != names_.end()) return named->second;
  if (!at_most(0, dim)) return -shorten(-dim);
  if (!at_most(dim, Dim::kLargestSymbol)) return dim;
  definitions_.push_back({static_cast<int>(examples_.size()), dim});
  return names_[dim] = add_symbol(example(dim));
}

std::string Assumptions::describe(const Shape& shape) const {
  return subito::to_string(evaluate(shape, examples_));
}

void Assumptions::record(const Dim& value, Guard::Test test) {
  if (!value.is_constant() && recorded_[static_cast<size_t>(test)].insert(value).second) {
    guards_.push_back({value, test});
  }
}

}  // namespace subito::ir
