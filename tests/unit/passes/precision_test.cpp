#include "base/dtype.h"
#include "base/text.h"
#include "passes/harness.h"

namespace subito::passes {
namespace {

std::string temporary_dtypes(const Compiled& compiled) {
  std::vector<Buffer> buffers = compiled.schedule.buffers;
  std::erase_if(buffers, [](const Buffer& b) { return b.kind != Buffer::Kind::Temporary; });
  return join(buffers, " ", [](const Buffer& b) { return std::string(to_string(b.dtype)); });
}

/// The dtype of the last `op` in the graph.
std::string dtype_of_last(const Compiled& compiled, const std::string& op) {
  const size_t start = compiled.graph.find(" : ", compiled.graph.rfind(" = " + op)) + 3;
  return compiled.graph.substr(start, compiled.graph.find('[', start) - start);
}

/// Checks `function` between two products, in float16.
Compiled check_between(const std::function<Value(Net&, Value)>& function) {
  return check(
      [&](Net& net) {
        const Value x = net.linear(net.input({net.symbol(3), 8}), 8);
        return Values{matmul(function(net, x), net.weights({8, 8}))};
      },
      {.precision = Precision::Fp16});
}

Values two_layers(Net& net) {
  const Value x = relu(net.conv(net.input({1, 2, net.symbol(6)}), 4));
  const Value y = net.conv(concat({x, net.conv(x, 4) + x}, 1), 4);
  return {y + net.per_channel(y), x};
}

TEST(Precision, StoresActivationsNarrowAndKeepsTheBoundary) {
  const Compiled half = check(two_layers, {.precision = Precision::Fp16});
  EXPECT_EQ(half.steps(), "map conv conv conv");
  EXPECT_EQ(temporary_dtypes(half), "float16 float16");
  EXPECT_EQ(temporary_dtypes(check(two_layers, {.precision = Precision::Bf16})),
            "bfloat16 bfloat16");
}

TEST(Precision, AppliesAtEveryLevel) {
  const Settings settings{.level = Optimization::None, .precision = Precision::Fp16};
  EXPECT_EQ(dtype_of_last(check(two_layers, settings), "conv"), "float16");
}

TEST(Precision, LeavesExactProducts) {
  const Compiled compiled = check(
      [](Net& net) {
        return Values{matmul(net.input({2, 3}), net.weights({3, 4}), {.exact = true})};
      },
      {.precision = Precision::Fp16});
  EXPECT_THAT(compiled.graph, Not(HasSubstr("float16")));
}

TEST(Precision, KeepsWideWhatCouldOverflow) {
  const Compiled masked = check_between(
      [](Net& net, Value x) { return softmax(x + select(net.input({8}) < 0, -1e9, 0.0), 1); });
  EXPECT_EQ(dtype_of_last(masked, "add"), "float32");
  const Compiled powers = check_between([](Net&, Value x) {
    const Value power = exp(x + 14);
    return power / sum(power, {1});
  });
  EXPECT_EQ(dtype_of_last(powers, "exp"), "float32");
  EXPECT_EQ(dtype_of_last(powers, "reduce"), "float32");
}

TEST(Precision, KeepsTheDigitsOfIndexArithmetic) {
  const Compiled compiled = check_between([](Net&, Value x) { return floor(x * 500) / 500; });
  EXPECT_EQ(dtype_of_last(compiled, "mul"), "float32");
}

TEST(Precision, KeepsWideWhatFollowsTheLastProduct) {
  const Compiled compiled =
      check([](Net& net) { return Values{softmax(net.linear(net.input({2, 3}), 4), 1)}; },
            {.precision = Precision::Fp16});
  EXPECT_EQ(dtype_of_last(compiled, "softmax"), "float32");
}

TEST(Precision, ACastOfBitsStillSeesFloat32) {
  const Compiled compiled = check_between([](Net&, Value x) {
    const Value bits = cast(x, DType::Int32, Cast::Mode::Bits) & INT32_MAX;
    return cast(bits, DType::Float32, Cast::Mode::Bits);
  });
  EXPECT_EQ(compiled.steps(), "map matmul matmul");
}

TEST(Precision, CastsACacheWhileItIsCopied) {
  const Compiled compiled = check(
      [](Net& net) {
        const Value x = net.input({2, 8});
        const Value cache = concat({net.input({net.symbol(3), 8}), net.linear(x, 8)}, 0);
        return Values{matmul(cache, net.weights({8, 2})), cache};
      },
      {.precision = Precision::Fp16});
  EXPECT_EQ(compiled.steps(), "map matmul map matmul");
}

TEST(Precision, StillNarrowsAroundCommonActivations) {
  const std::function<Value(Value)> activations[] = {
      [](Value x) { return select(x > 0, x, expm1(x)); },
      [](Value x) { return x / (1 + exp(-x)); },
      [](Value x) { return x * tanh(log(1 + exp(x))); },
      [](Value x) { return x * sigmoid(mean(x, {1})); },
      [](Value x) { return x / sqrt(sum(x * x, {0}) + 1); },
      [](Value x) { return cast(cast(clamp(round(x), -128, 127), DType::Int8), x.dtype()); },
  };
  for (const auto& activation : activations) {
    const Compiled compiled = check_between([&](Net&, Value x) { return activation(x); });
    const std::string& graph = compiled.graph;
    for (size_t at = graph.find("matmul"); at != std::string::npos;
         at = graph.find("matmul", at + 1)) {
      EXPECT_THAT(graph.substr(graph.find(':', at)), Not(testing::StartsWith(": float32")));
    }
  }
}

TEST(Precision, NarrowsEmbeddingTables) {
  const Compiled compiled = check(
      [](Net& net) {
        const Value tokens = take(net.weights({8192, 8}), net.input({3}, DType::Int64), 0);
        return Values{net.linear(normalize(tokens, {1}, 1e-5), 4)};
      },
      {.precision = Precision::Fp16});
  EXPECT_THAT(compiled.graph, HasSubstr("constant() : float16[8192,8]"));
  EXPECT_EQ(compiled.steps(), "fold matmul");
}

}  // namespace
}  // namespace subito::passes
