#include <algorithm>

#include "ir/harness.h"

namespace subito::ir {
namespace {

const Dim x = Dim::symbol(0);
const Dim y = Dim::symbol(1);
const Dim z = Dim::symbol(2);

TEST(Dim, SimplifyingKeepsEveryValue) {
  Formulas formulas;
  for (int round = 0; round < 10000; ++round) {
    const Formula formula = formulas.next(1 + round % 5);
    for (size_t at = 0; at < formula.values.size(); ++at) {
      const std::vector<int64_t>& point = formulas.points()[at];
      if (!formula.values[at]) continue;
      try {
        ASSERT_EQ(formula.dim.evaluate(point), *formula.values[at])
            << formula.text << " became " << to_string(formula.dim) << ", at point " << at;
      } catch (const Error&) {
        // A term of the normal form may overflow where the formula as written did not.
        ASSERT_EQ(std::ranges::max(point), Dim::kLargestSymbol) << formula.text;
      }
    }
  }
}

TEST(Dim, BoundsAndMultiplesHoldEverywhere) {
  Formulas formulas;
  for (int round = 0; round < 10000; ++round) {
    const Formula formula = formulas.next(1 + round % 5);
    const int64_t factor = 2 + round % 3;
    for (const std::optional<int64_t> value : formula.values) {
      if (!value) continue;
      ASSERT_LE(formula.dim.lower_bound(), *value) << formula.text;
      ASSERT_GE(formula.dim.upper_bound(), *value) << formula.text;
      ASSERT_TRUE(!formula.dim.is_multiple_of(factor) || *value % factor == 0) << formula.text;
    }
  }
}

TEST(Dim, WhatIsProvedHoldsEverywhere) {
  Formulas formulas;
  int beyond_bounds = 0;
  for (int round = 0; round < 20000; ++round) {
    const Formula a = formulas.next(1 + round % 3);
    const Formula b = formulas.next(round / 3 % 4);
    if (!provably_at_most(a.dim, b.dim)) continue;
    beyond_bounds += a.dim != b.dim && a.dim.upper_bound() > b.dim.lower_bound() ? 1 : 0;
    for (size_t at = 0; at < a.values.size(); ++at) {
      if (!a.values[at] || !b.values[at]) continue;
      ASSERT_LE(*a.values[at], *b.values[at]) << a.text << " <= " << b.text << " at point " << at;
    }
  }
  EXPECT_GT(beyond_bounds, 200);
}

TEST(Dim, ProvesWhatWindowsAndSlicesNeed) {
  EXPECT_TRUE(provably_at_most(floor_div(x, 2), x));
  EXPECT_TRUE(provably_at_most(floor_div(x, 4) * 4, x));
  EXPECT_TRUE(provably_at_most(x, ceil_div(x, 4) * 4));
  EXPECT_TRUE(provably_at_most(mod(x, 8), 7));
  EXPECT_TRUE(provably_at_most(min(x, y), max(y, z)));
  EXPECT_TRUE(provably_at_most(0, x - min(x, 512)));

  EXPECT_FALSE(provably_at_most(mod(x, 8), 6));
  EXPECT_FALSE(provably_at_most(x, x * y));
  EXPECT_FALSE(provably_at_most(1, x));
}

TEST(Dim, EqualPolynomialsHaveOneForm) {
  Formulas formulas;
  for (int round = 0; round < 1000; ++round) {
    const Dim a = formulas.next(2).dim;
    const Dim b = formulas.next(2).dim;
    const Dim c = formulas.next(1).dim;
    ASSERT_EQ((a + b) * c, c * b + a * c);
    ASSERT_EQ(((a + b) * c).hash(), (c * b + a * c).hash());
    ASSERT_EQ(a + b - a, b);
    ASSERT_EQ(Dim::compare(a, b) < 0, Dim::compare(b, a) > 0);
  }
}

TEST(Dim, DivisionsSimplify) {
  EXPECT_EQ(floor_div(floor_div(x, 2), 3), floor_div(x, 6));
  EXPECT_EQ(ceil_div(ceil_div(x, 2), 2), ceil_div(x, 4));
  EXPECT_EQ(floor_div(x * 6 + 7, 3), x * 2 + 2);
  EXPECT_EQ(floor_div(x * y * 4, y * 2), x * 2);
  EXPECT_EQ(mod(x * 8 + 3, 4), 3);
  EXPECT_EQ(floor_div(Dim(-7), 2), -4);
  EXPECT_EQ(mod(Dim(7), -2), -1);
}

TEST(Dim, ExactDivisionUndoesAProductAndNothingElse) {
  Formulas formulas;
  for (int round = 0; round < 2000; ++round) {
    const Dim a = formulas.next(3).dim;
    const Dim b = formulas.next(2).dim;
    if (b == 0) continue;
    ASSERT_EQ(exact_div(a * b, b), a) << to_string(b);
    const std::optional<Dim> quotient = exact_div(a, b);
    ASSERT_TRUE(!quotient || *quotient * b == a) << to_string(a) << " / " << to_string(b);
  }
  EXPECT_EQ(exact_div(x * x - y * y, x + y), x - y);
  EXPECT_EQ(exact_div(x * y + 1, y), std::nullopt);
  EXPECT_EQ(exact_div(x, 2), std::nullopt);
  EXPECT_EQ(exact_div(x, 0), std::nullopt);
}

TEST(Dim, OverflowIsAnError) {
  const auto overflows = Fails(ErrorCode::InvalidArgument, "does not fit in 64 bits");
  const std::vector<int64_t> huge(2, Dim::kLargestSymbol);
  EXPECT_THAT([] { return Dim(INT64_MAX) + 1; }, overflows);
  EXPECT_THAT([] { return -Dim(INT64_MIN); }, overflows);
  EXPECT_THAT([] { return x * INT64_MAX + x; }, overflows);
  EXPECT_THAT([] { return floor_div(Dim(INT64_MIN), -1); }, overflows);
  EXPECT_THAT([] { return exact_div(INT64_MIN, -1); }, overflows);
  EXPECT_THAT([&] { return (x * y).evaluate(huge); }, overflows);
  EXPECT_EQ((x * y).upper_bound(), INT64_MAX);
  EXPECT_EQ((-x * y).lower_bound(), INT64_MIN);
}

// Exporters write "to the end" as the largest int64, and "to the start" as the smallest.
TEST(Dim, ExtremeNumbersClampWithoutOverflow) {
  for (const Dim& size : {x, x * y, floor_div(x - 3, 2), min(x, y) - z}) {
    EXPECT_EQ(min(size, INT64_MAX), size);
    EXPECT_EQ(max(size, INT64_MIN), size);
  }
}

TEST(Dim, DividingByZeroDoesNotTrap) {
  const std::vector<int64_t> zeros(2, 0);
  EXPECT_NO_THROW(floor_div(x + 1, y).evaluate(zeros));
  EXPECT_NO_THROW(mod(x + 1, 0).evaluate(zeros));
}

TEST(Dim, AFormulaCannotGrowWithoutBound) {
  const auto grow = [] {
    Dim size = x;
    for (int round = 0; round < 100; ++round) size = floor_div(size, y) + max(size, z);
  };
  EXPECT_THAT(grow, Fails(ErrorCode::NotImplemented, "a size is a formula of more than"));
}

}  // namespace
}  // namespace subito::ir
