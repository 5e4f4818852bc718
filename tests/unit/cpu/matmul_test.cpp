// MatMul and Attention against naive loops.
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "cpu/gemm.h"
#include "cpu/harness.h"

namespace subito::cpu {
namespace {

struct Product {
  int64_t batch, m, k, n;
  DType dtype = DType::Float32;  ///< With int8, A is uint8 over its whole range.
  bool constant = true;
  bool transposed = false;  ///< B is stored as [N, K].
  bool shared = false;      ///< One B serves the whole batch.
  double scale = 32;        ///< Of an int8 B.
};

void check(const Product& p) {
  SCOPED_TRACE(testing::PrintToString(Sizes{p.batch, p.m, p.k, p.n}));
  // The rows of A have gaps between them, and the matrices wider ones.
  const int64_t row = p.k + 3;
  const int64_t matrix = p.m * row + 1;
  Numbers a = small_integers(p.batch * matrix, 1);
  Numbers b = small_integers((p.shared ? 1 : p.batch) * p.k * p.n, 2);
  const bool of_bytes = p.dtype == DType::Int8;
  if (of_bytes) {
    for (double& x : a) x = std::min(32 * x + 128, 255.0);
    for (double& x : b) x = std::min(p.scale * x, 127.0);
  }
  const Sizes strides{p.shared ? 0 : p.k * p.n, p.transposed ? 1 : p.n, p.transposed ? p.k : 1};
  Numbers expected;
  for_each_index({p.batch, p.m, p.n}, [&](const Sizes& i) {
    const double* left = a.data() + i[0] * matrix + i[1] * row;
    const double* right = b.data() + i[0] * strides[0] + i[2] * strides[2];
    const int64_t step = strides[1];
    double sum = 0;
    for (int64_t k = 0; k < p.k; ++k) sum += left[k] * right[k * step];
    expected.push_back(sum);
  });

  Harness h;
  const int right = p.constant ? h.constant(p.dtype, b) : h.input(p.dtype, b);
  h.add_anchor(
      ir::MatMul{},
      {{h.input(of_bytes ? DType::UInt8 : p.dtype, a), {p.batch, p.m, p.k}, {0, {matrix, row, 1}}},
       {right, {p.batch, p.k, p.n}, {0, dims(strides)}}},
      of_bytes ? DType::Int32 : p.dtype, {p.batch, p.m, p.n});
  for_each_instruction_set([&] { EXPECT_EQ(h.run()[0], plus_positions(expected)); });
}

TEST(MatMul, RaggedSizes) {
  for (const int64_t m : {1, 2, 3, 4, 5, 6, 7, 8, 13}) {
    for (const int64_t n : {1, 8, 9, 17, 33})
      check({.batch = 2,
             .m = m,
             .k = m + n,
             .n = n,
             .constant = m % 2 == 0,
             .transposed = n % 3 == 0,
             .shared = m > 5});
  }
}

TEST(MatMul, SeveralBlocksAlongEachAxis) {
  check({.batch = 1, .m = 15, .k = 2100, .n = 150});
  check({.batch = 3, .m = 290, .k = 5, .n = 70, .shared = true});
  check({.batch = 1, .m = 1, .k = 70, .n = 1100, .constant = false});
  check({.batch = 2, .m = 2, .k = 1100, .n = 70, .constant = false, .transposed = true});
}

TEST(MatMul, FewRowsTakeSeveralPanelsAtOnce) {
  for (const int64_t n : {32, 63, 100, 250, 1001}) {
    check({.batch = 1, .m = 1, .k = 531, .n = n});
    check({.batch = 2, .m = 2, .k = 9, .n = n});
    check({.batch = 1, .m = 1, .k = 7, .n = n, .dtype = DType::Int32});
  }
}

TEST(MatMul, RoundsAlikeInEveryPlaceOfABlockAndWithAnyThreads) {
  constexpr int64_t kDepth = 700;
  constexpr int64_t kColumns = 247;
  for_each_instruction_set([] {
    std::set<double> sums;
    for (const int64_t rows : {1, 2, 3, 21}) {
      Numbers a;
      Numbers b;
      for (int64_t i = 0; i < rows * kDepth; ++i) a.push_back(1e9 * std::sin(i % kDepth));
      for (int64_t i = 0; i < kDepth * kColumns; ++i) b.push_back(1e9 * std::cos(i / kColumns % 9));
      Harness h;
      h.add_anchor(ir::MatMul{},
                   {h.strided(h.input(DType::Float32, a), {rows, kDepth}),
                    h.strided(h.constant(DType::Float32, b), {kDepth, kColumns})},
                   DType::Float32, {rows, kColumns});
      // The sums are so large that their positions, which the harness adds, are rounded away.
      for (const int threads : {1, 5}) {
        const Numbers result = h.run(threads)[0];
        sums.insert(result.begin(), result.end());
      }
    }
    EXPECT_EQ(sums.size(), 1);
  });
}

TEST(MatMul, FewColumns) {
  for (const int64_t n : {1, 2, 3}) {
    check({.batch = 2, .m = 23, .k = 37, .n = n});
    check({.batch = 2, .m = n, .k = 1030, .n = n, .constant = false});
    check({.batch = 1, .m = 5, .k = 64, .n = n, .dtype = DType::Float16, .transposed = true});
  }
}

TEST(MatMul, OtherTypes) {
  for (const DType dtype :
       {DType::Float16, DType::BFloat16, DType::Float64, DType::Int32, DType::Int64}) {
    check({.batch = 2, .m = 11, .k = 37, .n = 21, .dtype = dtype});
    check({.batch = 2,
           .m = 3,
           .k = 600,
           .n = 5,
           .dtype = dtype,
           .constant = false,
           .transposed = true});
  }
}

TEST(MatMul, Bytes) {
  for (const int64_t m : {1, 2, 3, 4, 5, 6, 7, 8, 27}) {
    for (const int64_t n : {1, 16, 35})
      check({.batch = 2,
             .m = m,
             .k = m + n,
             .n = n,
             .dtype = DType::Int8,
             .constant = m % 2 == 0,
             .transposed = m % 3 == 0,
             .shared = m > 5});
  }
  check({.batch = 1, .m = 15, .k = 1029, .n = 530, .dtype = DType::Int8});
  // Seven bits, and a little more.
  for (const int64_t m : {1, 2, 3, 4, 5, 23}) {
    for (const double scale : {16, 17})
      check({.batch = 1, .m = m, .k = 519, .n = 19, .dtype = DType::Int8, .scale = scale});
  }
  check({.batch = 1, .m = 3, .k = 0, .n = 5, .dtype = DType::Int8});
}

TEST(MatMul, TheLargestBytesDoNotSaturate) {
  constexpr int64_t kRows = 9;
  constexpr int64_t kDepth = 600;
  constexpr int64_t kColumns = 33;
  // Two of these in the last column end weights that are otherwise at the limit of seven bits.
  for (const double last : {-128, -65, -64, 64, 65, 127}) {
    const double rest = last < 0 ? -64 : 64;
    Numbers b(kDepth * kColumns, rest);
    b.back() = b.end()[-1 - kColumns] = last;
    Numbers expected(kRows * kColumns, 255 * rest * kDepth);
    for (int64_t r = 1; r <= kRows; ++r) expected[r * kColumns - 1] += 2 * 255 * (last - rest);

    Harness h;
    const int a = h.input(DType::UInt8, Numbers(kRows * kDepth, 255));
    h.add_anchor(
        ir::MatMul{},
        {h.strided(a, {kRows, kDepth}), h.strided(h.constant(DType::Int8, b), {kDepth, kColumns})},
        DType::Int32, {kRows, kColumns});
    for_each_instruction_set([&] { EXPECT_EQ(h.run()[0], plus_positions(expected)) << last; });
  }
}

TEST(MatMul, SixteenThreadsEachGetAFairShareOfTheBlocks) {
  constexpr int kThreads = 16;
  for_each_instruction_set([&] {
    for (const auto [rows, depth, columns] : {std::array<int64_t, 3>{1, 768, 3072},
                                              {49, 4608, 512},
                                              {128, 3072, 768},
                                              {197, 768, 768},
                                              {784, 1152, 128},
                                              {3136, 64, 64}}) {
      const Blocking cut(gemm_kernel(DType::Float32), 1, rows, depth, columns, kThreads);
      const int64_t busiest = ceil_div(cut.row_blocks * cut.column_blocks, kThreads) *
                              std::min(cut.block_rows, rows) * cut.block_columns;
      EXPECT_LE(busiest * kThreads, rows * columns * 6 / 5) << rows << " by " << columns;
    }
  });
}

TEST(MatMul, EmptySizes) {
  check({.batch = 2, .m = 7, .k = 0, .n = 19});
  check({.batch = 2, .m = 1, .k = 0, .n = 19, .constant = false});
  check({.batch = 0, .m = 7, .k = 3, .n = 19});
  check({.batch = 2, .m = 0, .k = 3, .n = 19});
  check({.batch = 2, .m = 7, .k = 3, .n = 0});
}

struct Attend {
  int64_t queries, keys;
  std::optional<int64_t> causal{};
  bool masked = false;
  bool zero_if_all_masked = false;
  DType dtype = DType::Float32;
};

/// Appends the weighted mean of the rows of `values`.
void append_softmax_mean(const Numbers& scores, const double* values, int64_t width,
                         bool zero_if_all_masked, Numbers& out) {
  const double largest = scores.empty() ? 0 : std::ranges::max(scores);
  double total = 0;
  for (const double score : scores) total += std::exp(score - largest);
  for (int64_t e = 0; e < width; ++e) {
    double sum = 0;
    for (size_t t = 0; t < scores.size(); ++t)
      sum += std::exp(scores[t] - largest) / total * values[t * width + e];
    out.push_back(zero_if_all_masked && largest == -HUGE_VAL ? 0 : sum);
  }
}

void check(const Attend& p) {
  SCOPED_TRACE(testing::PrintToString(Sizes{p.queries, p.keys}));
  constexpr int64_t kDepth = 5;
  constexpr int64_t kWidth = 3;
  const Numbers q = small_integers(2 * 4 * p.queries * kDepth, 1);
  const Numbers k = small_integers(2 * 2 * p.keys * kDepth, 2);
  const Numbers v = small_integers(2 * 2 * p.keys * kWidth, 3);
  // Stored as [keys, queries]. It hides everything from the first query, and all but the last keys
  // from the second.
  Numbers mask = small_integers(p.keys * p.queries, 4);
  for (int64_t t = 0; t < p.keys && p.masked; ++t) {
    std::fill_n(&mask[t * p.queries], t + 9 < p.keys ? 2 : 1, -HUGE_VAL);
  }
  Numbers expected;
  for_each_index({2 * 4, p.queries}, [&](const Sizes& i) {
    Numbers scores;
    for (int64_t t = 0; t < p.keys; ++t) {
      double score = p.masked ? mask[t * p.queries + i[1]] : 0;
      for (int64_t d = 0; d < kDepth; ++d) {
        score += 0.25 * q[(i[0] * p.queries + i[1]) * kDepth + d] *
                 k[(i[0] / 2 * p.keys + t) * kDepth + d];
      }
      scores.push_back(p.causal && t > i[1] + *p.causal ? -HUGE_VAL : score);
    }
    append_softmax_mean(scores, v.data() + i[0] / 2 * p.keys * kWidth, kWidth, p.zero_if_all_masked,
                        expected);
  });

  Harness h;
  std::vector<ir::Strided> operands{h.strided(h.input(p.dtype, q), {2, 4, p.queries, kDepth}),
                                    h.strided(h.constant(p.dtype, k), {2, 2, p.keys, kDepth}),
                                    h.strided(h.input(p.dtype, v), {2, 2, p.keys, kWidth})};
  if (p.masked)
    operands.push_back(
        {h.input(p.dtype, mask), {2, 4, p.queries, p.keys}, {0, {0, 0, 1, p.queries}}});
  h.add_anchor(ir::Attention{0.25, p.causal, p.zero_if_all_masked}, operands, p.dtype,
               {2, 4, p.queries, kWidth});
  // Half a unit in the last place of the largest position.
  const auto near = testing::NanSensitiveDoubleNear(1e-4);
  for_each_instruction_set(
      [&] { EXPECT_THAT(h.run()[0], testing::Pointwise(near, plus_positions(expected))); });
}

TEST(Attention, RaggedSizes) {
  check(Attend{.queries = 1, .keys = 1});
  check(Attend{.queries = 1, .keys = 601});
  check(Attend{.queries = 53, .keys = 19});
  check(Attend{.queries = 7, .keys = 1030});
  check(Attend{.queries = 3, .keys = 0});
  check(Attend{.queries = 0, .keys = 3});
}

TEST(Attention, Masks) {
  check(Attend{.queries = 5, .keys = 530, .masked = true});
  check(Attend{.queries = 2, .keys = 530, .masked = true, .zero_if_all_masked = true});
  check(Attend{.queries = 5, .keys = 30, .masked = true, .dtype = DType::Float16});
}

TEST(Attention, Causal) {
  check(Attend{.queries = 55, .keys = 55, .causal = 0});
  check(Attend{.queries = 7, .keys = 516, .causal = 509});
  check(Attend{.queries = 55, .keys = 5, .causal = -50});
  check(Attend{.queries = 55, .keys = 5, .causal = -50, .zero_if_all_masked = true});
}

}  // namespace
}  // namespace subito::cpu
