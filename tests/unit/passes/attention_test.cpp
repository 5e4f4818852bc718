#include <limits>

#include "base/dtype.h"
#include "passes/harness.h"

namespace subito::passes {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

Value scores_of(Value q, Value k) { return matmul(q, move_axis(k, -1, -2)); }

/// Attention on [s0, 2, s1, 4] inputs, with `weigh` between the products.
Compiled check_weights(const std::function<Value(Net&, Value)>& weigh) {
  return check([&](Net& net) {
    const Shape shape{net.symbol(2), 2, net.symbol(3), 4};
    const Value scores = scores_of(net.input(shape), net.input(shape));
    return Values{matmul(weigh(net, scores), net.input(shape))};
  });
}

Value rows(Value scores) { return iota(scores.graph(), scores.shape(), -2); }
Value columns(Value scores) { return iota(scores.graph(), scores.shape(), -1); }
size_t operand_count(const Compiled& compiled) {
  return compiled.schedule.steps.back().operands.size();
}

Values encoder_layer(Net& net) {
  const Value x = net.input({net.symbol(2), net.symbol(5), 8});
  const auto heads = [&] {
    return transpose(reshape(net.linear(x, 8), {x.dim(0), x.dim(1), 2, 4}), {0, 2, 1, 3});
  };
  const auto norm = [&](Value y) { return normalize(y, {2}, 1e-5) * net.weights({8}); };
  const Value scores = scores_of(heads() * 0.5, heads() * 0.5);
  const Value p = softmax(scores + select(rows(scores) >= 0, 0.0, kHidden), -1);
  const Value mixed = transpose(matmul(select(is_nan(p), 0, p), heads()), {0, 2, 1, 3});
  const Value y = norm(net.linear(reshape(mixed, x.shape()), 8) + x);
  return {norm(net.linear(pointwise(Fn::Gelu, {net.linear(y, 16)}), 8) + y)};
}

TEST(Attention, AnEncoderLayerIsSevenSteps) {
  const Compiled compiled = check(encoder_layer);
  EXPECT_EQ(compiled.steps(), "matmul attention matmul fold matmul matmul fold");
  EXPECT_THAT(compiled.graph, HasSubstr("attention{0.25}"));
  EXPECT_EQ(compiled.schedule.steps[1].operands.size(), 3);
  EXPECT_EQ(check(encoder_layer, {.precision = Precision::Fp16}).steps(),
            "map " + compiled.steps());
}

TEST(Attention, TakesAddedMasks) {
  const Compiled compiled = check_weights([](Net& net, Value scores) {
    return softmax((scores + net.input({scores.dim(0), 1, 1, scores.dim(3)})) / 2, -1);
  });
  EXPECT_EQ(compiled.steps(), "map attention");
  EXPECT_EQ(operand_count(compiled), 4);
}

TEST(Attention, KeepsRowsThatAreWhollyMasked) {
  for (const double fill : {kHidden, -3e38, -1e9}) {
    const Compiled compiled = check_weights([=](Net& net, Value scores) {
      const Value hide = net.input({scores.dim(2), 1}, DType::Bool);
      const Value p = softmax(select(hide, fill, scores * 100), -1);
      return select(is_nan(p), 0, p);
    });
    EXPECT_EQ(compiled.count("attention"), 1) << fill;
  }
}

TEST(Attention, FindsCausalMasks) {
  const auto expect_causal = [](const std::function<Value(Net&, Value)>& mask) {
    const Compiled compiled =
        check_weights([&](Net& net, Value scores) { return softmax(mask(net, scores), -1); });
    EXPECT_THAT(compiled.graph, HasSubstr("causal"));
    EXPECT_EQ(operand_count(compiled), 3);
  };
  expect_causal([](Net&, Value s) { return select(columns(s) <= rows(s), s, kHidden); });
  expect_causal([](Net&, Value s) { return s + select(columns(s) > rows(s) + 1, -3e38, 0.0); });
  expect_causal([](Net& net, Value s) {
    std::vector<int64_t> triangle;
    for (int i = 0; i < 64; ++i) triangle.push_back(i % 8 <= i / 8 ? 1 : 0);
    const Value all = constant(net.graph, make_tensor(DType::Bool, {8, 8}, triangle));
    return select(slice(slice(all, 0, 0, s.dim(2)), 1, 0, s.dim(3)), s, -1e9);
  });
}

TEST(Attention, SeparatesPaddingFromCausality) {
  const auto with_fill = [](double fill) {
    return check_weights([=](Net& net, Value s) {
      const Value is_token = net.input({s.dim(0), 1, 1, s.dim(3)}, DType::Bool);
      const Value p = softmax(s + select((columns(s) <= rows(s)) & is_token, 0.0, fill), -1);
      return select(is_nan(p), 0, p);
    });
  };
  EXPECT_THAT(with_fill(kHidden).graph, HasSubstr("causal"));
  EXPECT_THAT(with_fill(-3e38).graph, Not(HasSubstr("causal")));
}

TEST(Attention, OtherTrianglesAreOrdinaryMasks) {
  const auto expect_masked = [](const std::function<Value(Value)>& visible) {
    const Compiled compiled = check_weights(
        [&](Net&, Value scores) { return softmax(select(visible(scores), scores, -1e9), -1); });
    EXPECT_THAT(compiled.graph, Not(HasSubstr("causal")));
    EXPECT_EQ(operand_count(compiled), 4);
  };
  expect_masked([](Value s) { return columns(s) >= rows(s); });
  expect_masked([](Value s) { return columns(s) < rows(s); });
  expect_masked([](Value s) { return columns(s) <= rows(s) * 2; });
}

TEST(Attention, NearMissesAreLeftAlone) {
  const auto expect_decomposed = [](const std::function<Value(Value)>& weigh) {
    EXPECT_EQ(check_weights([&](Net&, Value scores) { return weigh(scores); }).count("attention"),
              0);
  };
  expect_decomposed([](Value s) { return softmax(s, 2); });
  expect_decomposed([](Value s) { return softmax(s, 3, true); });
  expect_decomposed([](Value s) { return softmax(tanh(s), 3); });
  expect_decomposed([](Value s) { return move_axis(softmax(s, 3), 2, 3); });
  expect_decomposed([](Value s) { return softmax(select(columns(s) <= rows(s), s, 2), 3); });
}

TEST(Attention, SeesThroughFlattenedHeads) {
  const Compiled compiled = check([](Net& net) {
    const Dim batch = net.symbol(2);
    const auto heads = [&] {
      return reshape(transpose(net.input({batch, 5, 2, 4}), {0, 2, 1, 3}), {batch * 2, 5, 4});
    };
    const Value scores = reshape(scores_of(heads(), heads()), {batch, 2, 5, 5});
    const Value masked = reshape(scores + net.input({batch, 1, 5, 5}), {batch * 2, 5, 5});
    return Values{matmul(softmax(masked, -1), heads())};
  });
  EXPECT_EQ(compiled.steps(), "attention");
}

TEST(Attention, SharesRepeatedKeyHeads) {
  const Compiled compiled = check([](Net& net) {
    const auto repeated = [&] {
      return reshape(broadcast_to(net.input({1, 2, 1, 5, 4}), {1, 2, 3, 5, 4}), {1, 6, 5, 4});
    };
    return Values{matmul(softmax(scores_of(net.input({1, 6, 3, 4}), repeated()), -1), repeated())};
  });
  EXPECT_EQ(compiled.steps(), "attention");
}

TEST(Attention, IsDecomposedForABackEndWithoutIt) {
  const auto build = [](Net& net) {
    const Dim length = net.symbol(3);
    const Attention op{.scale = 0.5, .causal_offset = -1, .zero_if_all_masked = true};
    return Values{
        net.graph.add(op, {net.input({2, 4, length, 3}), net.input({2, 2, length, 3}),
                           net.input({2, 2, length, 5}), net.input({2, 4, length, length})})};
  };
  const auto never = [](DType, int64_t, int64_t) { return false; };
  EXPECT_EQ(check(build, {.has_attention = never}).steps(), "matmul fold matmul");
  EXPECT_EQ(check(build, {.level = Optimization::None, .has_attention = never}).count("attention"),
            0);
}

}  // namespace
}  // namespace subito::passes
