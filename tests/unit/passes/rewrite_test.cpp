#include <numbers>

#include "base/dtype.h"
#include "passes/harness.h"

namespace subito::passes {
namespace {

/// Checks a function of one float32 input of shape [s0, 4].
Compiled check_function(const std::function<Value(Value)>& function) {
  return check([&](Net& net) { return Values{function(net.input({net.symbol(4), 4}))}; });
}

TEST(Simplify, MergesCommonSubexpressions) {
  EXPECT_EQ(check_function([](Value x) { return exp(x * 2) + exp(x * 2); }).count("exp"), 1);
  EXPECT_EQ(check_function([](Value x) { return exp(x * 2) + exp(x * 3); }).count("exp"), 2);
}

TEST(Simplify, DropsNeutralOperands) {
  EXPECT_EQ(check_function([](Value x) { return pow((x * 1 - 0) / 1, 2); }).graph,
            "%0 = input() : float32[s0,4]\n%1 = mul(%0, %0) : float32[s0,4]\nreturn %1\n");
}

TEST(Simplify, KeepsWhatChangesZerosOrInfinities) {
  EXPECT_EQ(check_function([](Value x) { return 1 / (x * 0 + 0); }).count("add"), 1);
  EXPECT_EQ(check_function([](Value x) { return softmax(x + 0, 1); }).count("add"), 0);
}

TEST(Simplify, ShortensOnlyLosslessCasts) {
  const auto casts = [](DType from, DType middle, DType to) {
    return check([=](Net& net) { return Values{cast(cast(net.input({9}, from), middle), to)}; })
        .count("cast");
  };
  EXPECT_EQ(casts(DType::Float16, DType::Float32, DType::Float16), 0);
  EXPECT_EQ(casts(DType::UInt8, DType::Int32, DType::Float32), 1);
  EXPECT_EQ(casts(DType::Float32, DType::Float16, DType::Float32), 2);
  EXPECT_EQ(casts(DType::Float32, DType::Int64, DType::Float32), 2);
  EXPECT_EQ(casts(DType::Int8, DType::UInt32, DType::Int64), 2);
}

TEST(Simplify, ComputesBeforeABroadcast) {
  const Compiled compiled = check_function(
      [](Value x) { return exp(broadcast_to(slice(x, 0, 0, 1), x.shape()) * 2) + x; });
  EXPECT_THAT(compiled.graph, testing::ContainsRegex("exp\\(%..?\\) : float32\\[4\\]"));
}

TEST(Simplify, DecidesProvableComparisons) {
  const auto selects = [](int64_t bound) {
    return check_function(
               [=](Value x) { return select(iota(x.graph(), x.shape(), 0) + 1 > bound, x, -x); })
        .count("select");
  };
  EXPECT_EQ(selects(0), 0);
  EXPECT_EQ(selects(1), 1);
}

TEST(Simplify, FoldsArithmeticOnSizes) {
  const Compiled compiled = check_function([](Value x) {
    const Value sizes = size_vector(x.graph(), x.shape());
    return (take(sizes, size_value(x.graph(), 0), 0) * 3 + 1) / 2;
  });
  EXPECT_EQ(compiled.count("index"), 1);
  EXPECT_EQ(compiled.count("concat") + compiled.count("gather") + compiled.count("div"), 0);
}

TEST(Simplify, LeavesArithmeticThatWraps) {
  const Compiled compiled = check_function(
      [](Value x) { return iota(x.graph(), x.shape(), 0) * (INT64_MAX / 3) * (INT64_MAX / 5); });
  EXPECT_EQ(compiled.count("mul"), 2);
}

TEST(Simplify, AGatherInRangeIsAView) {
  const auto gathers = [](int64_t start) {
    return check_function([=](Value x) {
             return take(x, x.graph().add(Index{{2}, start, {2}}), 1, OutOfRange::Skip);
           })
        .count("gather");
  };
  EXPECT_EQ(gathers(1), 0);
  EXPECT_EQ(gathers(2), 1);
}

TEST(Lookups, ReadAnInputBeforeItsCast) {
  const auto steps = [](DType dtype, Cast::Mode mode) {
    return check([=](Net& net) {
             return Values{pad(cast(net.input({net.symbol(3), 2}), dtype, mode), {1, 0}, {0, 2})};
           })
        .steps();
  };
  EXPECT_EQ(steps(DType::Float16, Cast::Mode::Convert), "map");
  EXPECT_EQ(steps(DType::Int32, Cast::Mode::Bits), "map map");
}

TEST(Convolutions, AbsorbPadsAndCrops) {
  const Compiled compiled = check([](Net& net) {
    const Value y = net.conv(pad(net.input({1, 1, net.symbol(5)}), {0, 0, 2}, {0, 0, 1}), 4);
    return Values{relu(slice(y + net.per_channel(y), 2, 1, y.dim(2) - 2))};
  });
  EXPECT_EQ(compiled.steps(), "conv");
}

TEST(Convolutions, KeepPadsOfChannels) {
  const Compiled compiled = check([](Net& net) {
    return Values{net.conv(pad(net.input({1, 2, 5}), {0, 1, 0}, {0, 0, 0}), 4)};
  });
  EXPECT_EQ(compiled.count("pad"), 1);
}

TEST(Convolutions, AbsorbScalesOfChannelsOnly) {
  const auto with_scale = [](std::vector<int64_t> shape) {
    return check([=](Net& net) {
      const Value y = net.conv(net.input({net.symbol(2), 2, 4}), 4);
      return Values{(y + net.per_channel(y)) * net.weights(shape) + net.per_channel(y)};
    });
  };
  const Compiled folded = with_scale({4, 1});
  EXPECT_EQ(folded.count("mul"), 0);
  EXPECT_EQ(folded.count("add"), 1);
  EXPECT_EQ(with_scale({1, 4}).count("mul"), 1);
}

TEST(FoldConstants, DequantisesWeightsAndLeavesTheirTranspose) {
  const Compiled compiled = check([](Net& net) {
    const Value weights = cast(net.weights({100, 80}, DType::Int8), DType::Float32) * 0.5;
    return Values{matmul(net.input({net.symbol(2), 3, 80}), transpose(weights, {1, 0}))};
  });
  EXPECT_EQ(compiled.steps(), "matmul");
  EXPECT_THAT(compiled.graph, HasSubstr("constant() : float32[100,80]"));
}

TEST(FoldConstants, DequantisesWeightsWithAScaleForEachBlock) {
  const Compiled compiled = check([](Net& net) {
    const Value scales =
        reshape(broadcast_to(net.weights({35, 1, 1000}), {35, 32, 1000}), {1120, 1000});
    const Value weights = cast(net.weights({1120, 1000}, DType::Int8), DType::Float32) * scales;
    return Values{matmul(net.input({net.symbol(2), 1120}), weights)};
  });
  EXPECT_EQ(compiled.steps(), "matmul");
}

TEST(FoldConstants, DoesNotExpandABroadcast) {
  const Compiled compiled = check(
      [](Net& net) { return Values{sum(net.weights({1100, 1}) * net.weights({1000}), {0})}; });
  EXPECT_EQ(compiled.count("mul"), 1);
}

TEST(FoldConstants, DoesNotSumALargeBroadcast) {
  const Compiled compiled = check(
      [](Net& net) { return Values{sum(broadcast_to(net.weights({1000}), {1100, 1000}), {0})}; });
  EXPECT_NE(compiled.steps(), "");
  EXPECT_THAT(compiled.graph, HasSubstr("[1100,1000]"));
}

TEST(SiblingMatMuls, MergeWithTheirBiases) {
  const Compiled compiled = check([](Net& net) {
    const Value x = net.input({net.symbol(2), 3, 4});
    const Value keys = transpose(matmul(x, net.weights({4, 5})), {0, 2, 1});
    return Values{matmul(matmul(net.linear(x, 5), keys), net.linear(x, 2))};
  });
  EXPECT_EQ(compiled.steps(), "matmul matmul matmul");
}

TEST(SiblingMatMuls, KeepTheirOwnEpilogues) {
  const Compiled compiled = check([](Net& net) {
    const Value x = net.input({3, 4});
    return Values{sigmoid(net.linear(x, 5)) * net.linear(x, 5)};
  });
  EXPECT_EQ(compiled.steps(), "matmul matmul");
}

TEST(Gelu, IsRecognisedHoweverBracketed) {
  const auto gate = [](Value x) { return pointwise(Fn::Erf, {x / std::numbers::sqrt2}) + 1; };
  EXPECT_EQ(check_function([&](Value x) { return x * gate(x) * 0.5; }).count("gelu"), 1);
  EXPECT_EQ(check_function([&](Value x) { return 0.5 * x * gate(x); }).count("gelu"), 1);
  EXPECT_EQ(check_function([&](Value x) { return x * (gate(x) / 2); }).count("gelu"), 1);
  EXPECT_EQ(check_function([&](Value x) { return x * gate(-x) * 0.5; }).count("gelu"), 0);
  EXPECT_EQ(check_function([&](Value x) { return x * gate(x) * 0.6; }).count("gelu"), 0);
}

TEST(Gelu, TheTanhFormNeedsItsOwnCoefficients) {
  const auto found = [](double cubic) {
    return check_function([=](Value x) {
             return 0.5 * x * (1 + tanh(0.7978845608 * (x + cubic * pow(x, 3))));
           })
        .count("gelu_tanh");
  };
  EXPECT_EQ(found(0.044715), 1);
  EXPECT_EQ(found(0.0447), 0);
}

TEST(Norms, AreRecognisedFromTheirDefinitions) {
  const auto layer_norm = [](int mean_axis) {
    return check_function([=](Value x) {
             const Value centered = x - mean(x, {mean_axis});
             return centered / sqrt(mean(pow(centered, 2), {1}) + 1e-5);
           })
        .graph;
  };
  EXPECT_THAT(layer_norm(1), HasSubstr("norm{1}(%0)"));
  EXPECT_THAT(layer_norm(0), HasSubstr("norm{1 rms}"));
  EXPECT_THAT(check_function([](Value x) { return x * (1 / sqrt(mean(x * x, {1}) + 1e-5)); }).graph,
              HasSubstr("norm{1 rms}(%0)"));
}

TEST(Norms, NearMissesAreLeftAlone) {
  const auto norms = [](const std::function<Value(Value)>& divisor) {
    return check([&](Net& net) {
             const Value x = net.input({4, 4});
             return Values{x / divisor(x)};
           })
        .count("norm");
  };
  EXPECT_EQ(norms([](Value x) { return sqrt(mean(x * x, {1})) + 0.1; }), 0);
  EXPECT_EQ(norms([](Value x) { return sqrt(sum(x * x, {1}) / 3 + 0.1); }), 0);
  EXPECT_EQ(norms([](Value x) { return sqrt(mean(x * abs(x), {1}) + 2); }), 0);
  EXPECT_EQ(norms([](Value x) { return squeeze(sqrt(mean(x * x, {1}) + 0.1), 1); }), 0);
}

TEST(Norms, AFlattenedGroupNormStaysChannelsLast) {
  const Compiled compiled = check([](Net& net) {
    const Value x = net.conv(net.input({net.symbol(2), 1, 3, 5}), 6);
    const Value y = normalize(reshape(x, {x.dim(0), 2, 45}), {2}, 1e-5);
    const Value z = reshape(y * net.per_channel(y) + net.per_channel(y), x.shape());
    return Values{net.conv(relu(z * net.per_channel(z)), 1)};
  });
  EXPECT_EQ(compiled.steps(), "conv fold conv");
  EXPECT_THAT(compiled.graph, HasSubstr("norm{2,3,4}"));
}

TEST(Halves, ARotaryEmbeddingIsOneStep) {
  const auto rotated = [](int64_t cut) {
    return check([=](Net& net) {
      const Value x = net.linear(net.input({2, net.symbol(3), 4}), 8);
      const Value turned = concat({-slice(x, 2, cut, 8 - cut), slice(x, 2, 0, cut)}, 2);
      return Values{x * net.input({x.dim(1), 8}) + turned * net.input({x.dim(1), 8})};
    });
  };
  EXPECT_EQ(rotated(4).steps(), "matmul map");
  EXPECT_EQ(rotated(3).count("concat"), 1);
}

TEST(SplitReductions, ALongOneWithFewResultsTakesTwoStages) {
  const auto steps = [](int64_t rows, int64_t length) {
    return check([=](Net& net) {
             const Value x = net.input({net.symbol(1), rows, length});
             return Values{sum(abs(x), {2}), reduce(Fn::Min, x, {2}), reduce(Fn::Max, x, {2})};
           })
        .steps();
  };
  EXPECT_EQ(steps(2, 70001), "fold fold");
  EXPECT_EQ(steps(2, 1000), "fold");
}

TEST(SplitReductions, HoldsForEverySymbolicLength) {
  for (const int64_t length : {0, 1, 510, 1022, 2047}) {
    const Compiled compiled = check([=](Net& net) {
      const Value x = net.input({2, net.symbol(length)});
      return Values{sum(abs(x), {1}), reduce(Fn::Max, x, {1}), normalize(x, {1}, 1e-5)};
    });
    EXPECT_EQ(compiled.steps(), "fold fold map");
  }
}

TEST(SplitReductions, ANormCombinesItsPartsStatistics) {
  for (const bool center : {true, false}) {
    const Compiled compiled = check([=](Net& net) {
      const Value x = net.conv(net.input({1, 1, net.symbol(70), 75}), 16) + 10;
      return Values{net.conv(relu(normalize(x, {2, 3}, 1e-5, center)), 1)};
    });
    EXPECT_EQ(compiled.steps(), "conv fold fold map conv");
  }
}

TEST(SplitReductions, AGroupsChannelsAreFoldedLast) {
  const Compiled compiled = check([](Net& net) {
    const Value x = net.conv(net.input({1, 1, net.symbol(70), 75}), 16) + 10;
    const Value groups = net.graph.add(Reshape{{1, 4, 4, x.dim(2) * 75}}, {x});
    const Value y = net.graph.add(Reshape{x.shape()}, {normalize(groups, {2, 3}, 1e-5)});
    return Values{net.conv(relu(y), 1)};
  });
  ASSERT_EQ(compiled.steps(), "conv fold fold map conv");
  const Region& parts = compiled.schedule.steps[1].region;
  EXPECT_EQ(parts.reduced >> (parts.shape.size() - 1), 0) << "it folds along the channels";
}

}  // namespace
}  // namespace subito::passes
