#include "ir/assumptions.h"

#include <algorithm>

#include "ir/harness.h"

namespace subito::ir {
namespace {

bool admits(const Assumptions& assume, const std::vector<int64_t>& symbols) {
  return std::ranges::all_of(assume.guards(),
                             [&](const Guard& guard) { return guard.holds(symbols); });
}

TEST(Assumptions, GuardsAdmitJustTheSizesWithTheSameAnswer) {
  struct Question {
    int64_t (*of_dims)(Assumptions&, const Dim&, const Dim&);
    int64_t (*of_numbers)(int64_t, int64_t);
  };
  const Question questions[] = {
      {[](Assumptions& it, const Dim& a, const Dim& b) -> int64_t { return it.equal(a, b); },
       [](int64_t a, int64_t b) -> int64_t { return a == b; }},
      {[](Assumptions& it, const Dim& a, const Dim& b) -> int64_t { return it.at_most(a, b); },
       [](int64_t a, int64_t b) -> int64_t { return a <= b; }},
      {[](Assumptions& it, const Dim& a, const Dim& b) -> int64_t { return it.less(a, b); },
       [](int64_t a, int64_t b) -> int64_t { return a < b; }},
      {[](Assumptions& it, const Dim& a, const Dim&) { return it.fix(a); },
       [](int64_t a, int64_t) { return a; }}};

  Formulas formulas;
  for (size_t round = 0; round < 8000; ++round) {
    const Question& question = questions[round % 4];
    const Formula a = formulas.next(3);
    const Formula b = formulas.next(2);
    std::vector<size_t> points;
    for (size_t at = 0; at < a.values.size(); ++at) {
      const bool is_small = std::ranges::max(formulas.points()[at]) < Dim::kLargestSymbol;
      if (is_small && a.values[at] && b.values[at]) points.push_back(at);
    }
    if (points.empty()) continue;

    Assumptions assume;
    const std::vector<int64_t>& examples = formulas.points()[points[round / 4 % points.size()]];
    for (const int64_t example : examples) assume.add_symbol(example);
    const int64_t answer = question.of_dims(assume, a.dim, b.dim);
    ASSERT_TRUE(admits(assume, examples)) << a.text << " and " << b.text;
    for (const size_t at : points) {
      ASSERT_EQ(admits(assume, formulas.points()[at]),
                question.of_numbers(*a.values[at], *b.values[at]) == answer)
          << "question " << round % 4 << " of " << a.text << " and " << b.text;
    }
  }
}

TEST(Assumptions, WhatIsProvedCostsNoGuard) {
  Assumptions assume;
  const Dim n = assume.add_symbol(5);
  EXPECT_TRUE(assume.equal(n * 2, n + n));
  EXPECT_FALSE(assume.equal(n, n + 1));
  EXPECT_FALSE(assume.equal(n + 2, 1));
  EXPECT_TRUE(assume.at_most(floor_div(n, 2), n));
  EXPECT_FALSE(assume.less(n, 0));
  EXPECT_EQ(assume.fix(7), 7);
  EXPECT_EQ(assume.describe({n, n * 3}), "[5,15]");
  EXPECT_TRUE(assume.guards().empty());
}

TEST(Assumptions, ARepeatedQuestionIsGuardedOnce) {
  Assumptions assume;
  const Dim n = assume.add_symbol(5);
  EXPECT_TRUE(assume.at_most(n, 512));
  EXPECT_TRUE(assume.less(n, 513));
  EXPECT_TRUE(assume.at_most(n + 1, 513));
  EXPECT_EQ(assume.guards().size(), 1);
}

TEST(Assumptions, AnExampleIsASize) {
  for (const int64_t example : {int64_t{-1}, Dim::kLargestSymbol + 1}) {
    EXPECT_THAT([&] { Assumptions().add_symbol(example); },
                Fails(ErrorCode::InvalidArgument, "is outside [0, 2^48]"));
  }
}

}  // namespace
}  // namespace subito::ir
