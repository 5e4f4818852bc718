#include "passes/harness.h"
#include "passes/schedule/scheduler.h"
#include "subito/error.h"

namespace subito::passes {
namespace {

Value leaky(Value x) { return select(x < 0, x * 0.1, x); }

Value max_pool(Value x) {
  Pool op;
  for (int axis = 2; axis < x.rank(); ++axis) {
    op.window.push_back({.taps = 3, .pad_before = 1, .pad_after = 1, .output = x.dim(axis)});
  }
  return x.graph().add(op, {x});
}

Values residual_block(Net& net) {
  const Value x = relu(net.conv(net.input({net.symbol(2), 3, 5, 4}), 8));
  const Value y = net.conv(relu(net.conv(x, 8)), 8);
  return {net.linear(reshape(mean(relu(y + net.per_channel(y) + x), {2, 3}), {x.dim(0), 8}), 4)};
}

TEST(Schedule, PrintsOneRegionForAChainOfPointwiseOps) {
  const Compiled compiled =
      check([](Net& net) { return Values{exp(net.input({net.symbol(2), 3}) * 2)}; });
  EXPECT_EQ(to_string(compiled.schedule), R"(b0 = input float32[3*s0]
b1 = output float32[3*s0]
region over [3*s0]
  r0 = b0@[1] : float32
  r1 = 2 : float32
  r2 = mul(r0, r1) : float32
  r3 = exp(r2) : float32
  b1@[1] = r3
)");
}

TEST(Schedule, EachLevelFusesMore) {
  EXPECT_EQ(check(residual_block, {.level = Optimization::None}).steps(),
            "map conv map conv map conv map map map fold map matmul map");
  EXPECT_EQ(check(residual_block, {.level = Optimization::Basic}).steps(),
            "map conv map conv map conv fold matmul map");
  EXPECT_EQ(check(residual_block).steps(), "map conv conv conv fold matmul");
}

TEST(Schedule, GlobalPoolingKeepsChannelsLast) {
  const Region region = check(residual_block).schedule.steps.at(4).region;
  EXPECT_EQ(to_string(region.shape), "[s0,20,8]");
  EXPECT_EQ(region.reduced, 0b010);
}

TEST(Schedule, AnActivationBeforeAConvolutionIsASecondStore) {
  const Compiled compiled = check([](Net& net) {
    const Value x = net.conv(net.input({1, 1, net.symbol(9)}), 4);
    const auto branch = [&] { return net.conv(leaky(x), 4) + x; };
    return Values{tanh(net.conv(leaky((branch() + branch() + branch()) / 3), 1))};
  });
  EXPECT_EQ(compiled.steps(), "conv conv conv conv conv");
  EXPECT_EQ(compiled.schedule.steps[0].region.stores.size(), 2);
}

TEST(Schedule, AConcatenationIsWrittenInPlace) {
  const Compiled compiled = check([](Net& net) {
    const Value skip = relu(net.conv(net.input({net.symbol(1), 1, net.symbol(4), 6}), 4));
    return Values{net.conv(concat({skip, net.conv(max_pool(skip), 2)}, 1), 2)};
  });
  EXPECT_EQ(compiled.steps(), "conv pool conv conv");
  EXPECT_EQ(compiled.temporaries(), 2);
}

TEST(Schedule, TransposesBetweenConvolutionAndNormCostNothing) {
  const Compiled compiled = check([](Net& net) {
    const Value x = transpose(net.conv(net.input({2, 1, net.symbol(7)}), 4), {0, 2, 1});
    return Values{net.conv(transpose(tanh(normalize(x, {2}, 1e-5)), {0, 2, 1}), 4)};
  });
  EXPECT_EQ(compiled.steps(), "conv fold conv");
}

TEST(Schedule, AReshapeAfterATransposeChangesTheProducersStore) {
  const Compiled compiled = check([](Net& net) {
    const Value x = relu(net.conv(net.input({net.symbol(2), 1, 3, 5}), 4));
    return Values{net.linear(reshape(x, {x.dim(0), 60}), 2)};
  });
  EXPECT_EQ(compiled.steps(), "conv matmul");
}

TEST(Schedule, WorkAroundARowReductionJoinsIt) {
  const Compiled compiled = check([](Net& net) {
    const Value x = exp(net.input({net.symbol(3), net.symbol(5)}));
    const Value length = sqrt(sum(x * x, {1}));
    return Values{softmax(x / length, 1) * 2, length};
  });
  EXPECT_EQ(compiled.steps(), "fold");
  EXPECT_EQ(compiled.temporaries(), 0);
}

TEST(Schedule, ReductionsOfOneValueShareAStep) {
  const Compiled compiled = check([](Net& net) {
    const Value x = net.linear(net.input({net.symbol(3), 2}), 5);
    return Values{reduce(Fn::Min, x, {1}), reduce(Fn::Max, x, {1})};
  });
  EXPECT_EQ(compiled.steps(), "matmul fold");
}

TEST(Schedule, UnrelatedRegionsOfOneShapeShareAStep) {
  const Compiled compiled = check([](Net& net) {
    const Shape shape{net.symbol(3), 2};
    return Values{concat({net.input(shape), exp(net.input(shape))}, 1)};
  });
  EXPECT_EQ(compiled.steps(), "map");
}

TEST(Schedule, CheapWorkOnBroadcastsIsRepeated) {
  const Compiled compiled = check([](Net& net) {
    const Value x = net.input({3, 2});
    return Values{net.linear(x, 5) * (reduce(Fn::Max, x, {0, 1}) * net.weights({5}))};
  });
  EXPECT_EQ(compiled.steps(), "fold matmul");
}

TEST(Schedule, ReductionsOverOtherAxesStayApart) {
  const Compiled compiled =
      check([](Net& net) { return Values{softmax(softmax(net.input({4, 4}), 0), 1)}; });
  EXPECT_EQ(compiled.steps(), "fold fold");
}

TEST(Schedule, AStepNeverReadsItsOwnResultElsewhere) {
  const Compiled compiled = check([](Net& net) {
    const Value x = net.linear(net.input({4, 3}), 4);
    return Values{x + transpose(x, {1, 0}), x * flip(x, 0)};
  });
  EXPECT_THAT(compiled.steps(), testing::StartsWith("matmul map"));
}

TEST(Schedule, AnAnchorWaitsForTheOtherOperandOfItsEpilogue) {
  const Compiled compiled = check([](Net& net) {
    const Value x = net.conv(net.input({2, 1, 6}), 4);
    return Values{x + unsqueeze(net.linear(net.input({2, 3}), 4), 2)};
  });
  EXPECT_EQ(compiled.steps(), "matmul conv");
}

TEST(Schedule, ABatchWithSharedWeightsIsOneProduct) {
  const auto shape = [](bool adds_positions) {
    return to_string(check([=](Net& net) {
                       const Value y = net.linear(net.input({net.symbol(2), 5, 3}), 4);
                       return Values{adds_positions ? y + net.weights({5, 4}) : y};
                     })
                         .schedule.steps.at(0)
                         .region.shape);
  };
  EXPECT_EQ(shape(false), "[5*s0,4]");
  EXPECT_EQ(shape(true), "[s0,5,4]");
}

TEST(Schedule, AScatterCopiesAndThenWrites) {
  const Compiled compiled = check([](Net& net) {
    const Value data = net.linear(net.input({2, 3}), 4);
    const Value indices = net.input({5, 4}, DType::Int64);
    const Scatter how{.follows = {kIndexed, 1}, .combine = Fn::Add};
    return Values{scatter(data, net.input({5, 4}), {indices}, how) * data};
  });
  EXPECT_EQ(compiled.steps(), "matmul map map");
}

TEST(Schedule, AReaderOfAScatterNeverJoinsItsCopy) {
  const Compiled compiled = check([](Net& net) {
    const Value data = net.linear(net.input({2, 3}), 4);
    const Value y =
        scatter(data, net.input({1, 4}), {net.input({1, 4}, DType::Int64)}, {{kIndexed, 1}});
    return Values{y, relu(data), -y};
  });
  EXPECT_EQ(compiled.steps(), "matmul map map");
}

TEST(Schedule, EachOutputHasItsOwnBuffer) {
  const Compiled compiled = check([](Net& net) {
    const Value x = net.input({3, 2});
    const Value y = net.linear(x, 4);
    return Values{y, y, transpose(y, {1, 0}), x};
  });
  EXPECT_EQ(compiled.steps(), "matmul map");
}

TEST(Schedule, AnchorsWithoutAnEpilogueGetDenseOperands) {
  const Compiled compiled =
      check([](Net& net) { return Values{scan(Fn::Add, net.input({net.symbol(3), 4}), 0)}; });
  EXPECT_EQ(compiled.steps(), "map scan map");
}

TEST(Schedule, EmptyValuesLaunchNothing) {
  const Compiled compiled = check([](Net& net) {
    const Value x = exp(net.input({0, 3}));
    return Values{net.linear(x, 2), sum(x, {0})};
  });
  EXPECT_EQ(compiled.steps(), "fold");
}

TEST(Schedule, LongChainsAreCutIntoBoundedRegions) {
  const Compiled compiled = check([](Net& net) {
    Value x = net.input({3});
    for (int i = 0; i < 1000; ++i) x = tanh(i % 2 == 0 ? leaky(x) : x) + net.weights({3});
    return Values{x};
  });
  EXPECT_LT(compiled.schedule.steps.size(), 100);
  for (const Step& step : compiled.schedule.steps) {
    EXPECT_LE(step.region.code.size(), kMostInstructions);
    EXPECT_LE(buffers_read(step).size() + buffers_written(step).size(), kMostBuffers);
  }
}

TEST(Schedule, TheVerifierFindsBrokenContracts) {
  const Schedule good = check(residual_block).schedule;
  const auto expect_refused = [&](const std::function<void(std::vector<Step>&)>& damage) {
    Schedule schedule = good;
    damage(schedule.steps);
    EXPECT_THROW(verify(schedule), Error);
  };
  expect_refused([](auto& steps) { std::swap(steps[1], steps[2]); });
  expect_refused([](auto& steps) { steps[1].operands[0].at.strides[1] = 0; });
  expect_refused([](auto& steps) { steps[1].region.stores[0].to.at.offset = 1; });
  expect_refused([](auto& steps) { steps[1].region.stores[0].to.at.strides[1] = 0; });
  expect_refused([](auto& steps) { steps[4].region.reduced = 0b101; });
  expect_refused([](auto& steps) { steps.pop_back(); });
}

}  // namespace
}  // namespace subito::passes
