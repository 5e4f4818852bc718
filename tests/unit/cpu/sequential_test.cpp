// Sort, Scan, Nms and Recurrent.
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/checked.h"
#include "cpu/harness.h"

namespace subito::cpu {
namespace {

using enum DType;

Numbers run(Harness& h, ir::Step::Anchor anchor, std::vector<ir::Strided> operands, DType dtype,
            const Sizes& shape) {
  h.schedule.steps = {{.anchor = std::move(anchor),
                       .operands = std::move(operands),
                       .result = h.strided(h.output(dtype, checked_product(shape)), shape)}};
  return h.run().back();
}

Numbers run_on_rows(ir::Step::Anchor anchor, DType dtype, const Numbers& x, int64_t rows,
                    DType result, int64_t count) {
  Harness h;
  return run(h, std::move(anchor), {h.strided(h.input(dtype, x), {rows, std::ssize(x) / rows})},
             result, {rows, count});
}

TEST(Sort, NanIsLargestAndZerosTie) {
  const Numbers x{0, NAN, -HUGE_VAL, -0.0, 2, -1, -NAN};
  for (const DType dtype : {Float32, Float16, Float64}) {
    EXPECT_EQ(run_on_rows(ir::Sort{7, false}, dtype, x, 1, Int64, 7),
              (Numbers{2, 5, 0, 3, 4, 1, 6}));
    EXPECT_EQ(run_on_rows(ir::Sort{7, true}, dtype, x, 1, Int64, 7),
              (Numbers{1, 6, 4, 0, 3, 5, 2}));
  }
}

TEST(Sort, TheFewBestOfALongRowMayBeNanOrFollowIt) {
  Numbers x(100, 1);
  x[0] = x[1] = x[50] = x[70] = NAN;
  x[80] = -0.0;
  x[90] = x[99] = 0;
  EXPECT_EQ(run_on_rows(ir::Sort{3, true}, Float32, x, 1, Int64, 3), (Numbers{0, 1, 50}));
  EXPECT_EQ(run_on_rows(ir::Sort{2, false}, Float32, x, 1, Int64, 2), (Numbers{80, 90}));
}

TEST(Sort, AnyCountIsThePrefixOfAStableSort) {
  constexpr int64_t kLength = 300;
  const Numbers x = small_integers(20 * kLength);
  for (const int64_t count : {0, 1, 5, 100, 300}) {
    Numbers expected;
    for (int64_t row = 0; row < 20; ++row) {
      Sizes order(kLength);
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, std::greater(),
                               [&](int64_t i) { return x[row * kLength + i]; });
      expected.insert(expected.end(), order.begin(), order.begin() + count);
    }
    EXPECT_EQ(run_on_rows(ir::Sort{count, true}, Int8, x, 20, Int64, count), expected);
  }
}

TEST(Scan, RunsAlongEachRow) {
  for (const DType dtype : {Float32, BFloat16, Int64}) {
    EXPECT_EQ(run_on_rows(ir::Scan{ir::Fn::Add}, dtype, {1, 2, 3, 4, -5, 6}, 2, dtype, 3),
              (Numbers{1, 3, 6, 4, -1, 5}));
    EXPECT_EQ(run_on_rows(ir::Scan{ir::Fn::Mul}, dtype, {1, 2, 3, 4, -5, 6}, 2, dtype, 3),
              (Numbers{1, 2, 6, 4, -20, -120}));
  }
  EXPECT_EQ(run_on_rows(ir::Scan{}, Float16, Numbers(3000, 1), 1, Float16, 3000).back(), 3000);
}

TEST(Nms, KeepsTheBestOfEachCluster) {
  const Numbers boxes{0, 0, 2, 2, 0, 0, 2, 2.1, 5, 5, 6, 6, 1, 1, 3, 3, 8, 8, 9, 9};
  const auto kept = [&](const Numbers& scores, double limit) {
    Harness h;
    return run(
        h, ir::Nms{5},
        {h.strided(h.input(Float32, boxes), {1, 5, 4}),
         h.strided(h.input(Float32, scores), {1, 1, 5}), h.strided(h.constant(Float32, {0.5}), {}),
         h.strided(h.constant(Int64, {limit}), {}), h.strided(h.constant(Float32, {0}), {})},
        Int64, {1, 1, 5});
  };
  EXPECT_EQ(kept({1, 1, 1, 2, 1}, 9), (Numbers{3, 0, 2, 4, -1}));
  EXPECT_EQ(kept({0, 1, 0, 1, 1}, 2), (Numbers{1, 3, -1, -1, -1}));
}

constexpr int64_t kSteps = 4;
constexpr int64_t kBatch = 3;
constexpr int64_t kHidden = 19;

/// One step of ONNX's equations with the default activations.
void reference_step(ir::Cell::Kind kind, const double* x, const double* r, const double* extra,
                    Numbers& hidden, Numbers& state) {
  const auto sigmoid = [](double v) { return 1 / (1 + std::exp(-v)); };
  const Numbers old = hidden;
  const auto product = [&](int64_t gate, int64_t i, const Numbers& by) {
    return std::inner_product(by.begin(), by.end(), r + (gate * kHidden + i) * kHidden, 0.0);
  };
  const auto gate = [&](int64_t g, int64_t i) { return x[g * kHidden + i] + product(g, i, old); };
  Numbers reset = old;
  for (int64_t i = 0; i < kHidden && kind == ir::Cell::Gru; ++i) reset[i] *= sigmoid(gate(1, i));
  for (int64_t i = 0; i < kHidden; ++i) {
    if (kind == ir::Cell::Rnn) {
      hidden[i] = std::tanh(gate(0, i));
    } else if (kind == ir::Cell::Lstm) {
      state[i] = sigmoid(gate(2, i) + extra[2 * kHidden + i] * state[i]) * state[i] +
                 sigmoid(gate(0, i) + extra[i] * state[i]) * std::tanh(gate(3, i));
      hidden[i] = sigmoid(gate(1, i) + extra[kHidden + i] * state[i]) * std::tanh(state[i]);
    } else {
      const double memory = kind == ir::Cell::Gru
                                ? product(2, i, reset)
                                : sigmoid(gate(1, i)) * (product(2, i, old) + extra[i]);
      hidden[i] = std::lerp(std::tanh(x[2 * kHidden + i] + memory), old[i], sigmoid(gate(0, i)));
    }
  }
}

Numbers eighths(int64_t count, unsigned seed) {
  Numbers values = small_integers(count, seed);
  for (double& value : values) value /= 8;
  return values;
}

void check_recurrent(ir::Cell::Kind kind, DType dtype) {
  SCOPED_TRACE(kind);
  std::vector<ir::Cell> cells(
      2, {.kind = kind,
          .f = {kind == ir::Cell::Rnn ? ir::Activation::Tanh : ir::Activation::Sigmoid}});
  cells[1].reverse = true;
  const int64_t width = cells[0].gates() * kHidden;
  const Numbers gates = eighths(kSteps * 2 * kBatch * width, 1);
  const Numbers weights = eighths(2 * width * kHidden, 2);
  const Numbers extra = eighths(2 * 3 * kHidden, 3);
  const Numbers start = eighths(2 * 2 * kBatch * kHidden, 4);
  const Numbers lengths{9, 2, 0};

  Numbers expected((kSteps + 2) * 2 * kBatch * kHidden);
  for_each_index({2, kBatch}, [&](const Sizes& i) {
    const auto at = [&](int64_t outer) { return (outer * 2 + i[0]) * kBatch + i[1]; };
    Numbers hidden(start.begin() + at(0) * kHidden, start.begin() + (at(0) + 1) * kHidden);
    Numbers state(start.begin() + at(1) * kHidden, start.begin() + (at(1) + 1) * kHidden);
    const int64_t length = std::min(static_cast<int64_t>(lengths[i[1]]), kSteps);
    for (int64_t step = 0; step < length; ++step) {
      const int64_t time = i[0] == 1 ? length - 1 - step : step;
      reference_step(kind, &gates[at(time) * width], &weights[i[0] * width * kHidden],
                     &extra[i[0] * 3 * kHidden], hidden, state);
      std::ranges::copy(hidden, &expected[at(time) * kHidden]);
    }
    std::ranges::copy(hidden, &expected[at(kSteps) * kHidden]);
    std::ranges::copy(state, &expected[at(kSteps + 1) * kHidden]);
  });

  for_each_instruction_set([&] {
    Harness h;
    const int r = dtype == Float32 ? h.constant(dtype, weights) : h.input(dtype, weights);
    const Numbers got = run(
        h, ir::Recurrent{cells},
        {h.strided(h.input(dtype, gates), {kSteps, 2, kBatch, width}),
         h.strided(r, {2, width, kHidden}), h.strided(h.constant(dtype, extra), {2, 3, kHidden}),
         h.strided(h.input(dtype, start), {2, 2, kBatch, kHidden}),
         h.strided(h.input(Int32, lengths), {kBatch})},
        dtype, {kSteps + 2, 2, kBatch, kHidden});
    EXPECT_THAT(got,
                testing::Pointwise(testing::DoubleNear(dtype == Float32 ? 2e-6 : 1e-13), expected));
  });
}

TEST(Recurrent, EveryCellInBothDirectionsWithRaggedLengths) {
  for (const auto kind : {ir::Cell::Rnn, ir::Cell::Gru, ir::Cell::GruResetAfter, ir::Cell::Lstm}) {
    check_recurrent(kind, Float32);
    check_recurrent(kind, Float64);
  }
}

}  // namespace
}  // namespace subito::cpu
