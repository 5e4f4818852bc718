// What the CPU's products become. `check` compares each result with that of the plain graph.
#include "cpu/backend.h"
#include "passes/harness.h"

namespace subito::passes {
namespace {

using enum DType;

constexpr int64_t kColumns = 700;

/// The last product or convolution that the CPU is left with.
struct Adapted {
  explicit Adapted(const std::function<Value(Net&)>& build) {
    const std::unique_ptr<Backend> backend = cpu::make_backend(1, nullptr);
    const Compiled compiled = check([&](Net& net) { return Values{build(net)}; },
                                    {.adapt = std::bind_front(&Backend::adapt, backend.get()),
                                     .bytes = backend->byte_support()});
    for (const Step& step : compiled.schedule.steps) {
      if (step.operands.size() != 2) continue;
      weights = compiled.schedule.buffers[step.operands[1].buffer].dtype;
      const auto* conv = std::get_if<Conv>(&step.anchor);
      transposed = conv != nullptr && conv->transposed;
    }
    folds = compiled.count("reduce");
  }

  std::optional<DType> weights;
  bool transposed = false;
  int folds = 0;
};

Value wide(Value x) { return cast(x, Int32); }

/// Of quantised values [s0, 6] and [6, kColumns], less zero points of these shapes.
Adapted product(DType a, const Shape& a_zero, DType b, const Shape& b_zero) {
  return Adapted([&](Net& net) {
    return matmul(wide(net.input({net.symbol(3), 6}, a)) - wide(net.input(a_zero, a)),
                  wide(net.weights({6, kColumns}, b)) - wide(net.input(b_zero, b)));
  });
}

TEST(IntegerGemm, TakesCodesOfEitherSign) {
  for (const DType a : {UInt8, Int8}) {
    for (const DType b : {UInt8, Int8}) EXPECT_EQ(product(a, {}, b, {kColumns}).weights, Int8);
  }
}

TEST(IntegerGemm, LeavesWiderCodes) {
  EXPECT_EQ(product(Int16, {}, Int8, {}).weights, Int32);
  EXPECT_EQ(product(UInt8, {}, UInt16, {}).weights, Int32);
}

TEST(IntegerGemm, LeavesZeroPointsThatVaryAlongTheDepth) {
  EXPECT_EQ(product(UInt8, {6}, Int8, {}).weights, Int32);
  EXPECT_EQ(product(UInt8, {}, Int8, {6, 1}).weights, Int32);
}

TEST(IntegerGemm, LeavesOtherArithmeticOnCodes) {
  const auto weights = [](const std::function<Value(Value)>& left) {
    return Adapted([&](Net& net) {
             return matmul(left(wide(net.input({3, 6}, UInt8))),
                           wide(net.weights({6, kColumns}, Int8)));
           })
        .weights;
  };
  EXPECT_EQ(weights([](Value x) { return x - 1000; }), Int8);
  EXPECT_EQ(weights([](Value x) { return 1000 - x; }), Int32);
  EXPECT_EQ(weights([](Value x) { return x * 1000; }), Int32);
}

TEST(IntegerGemm, SumsTheRowsOnlyForWeightsWithAZeroPoint) {
  const auto folds = [](DType dtype, int zero_point) {
    return Adapted([&](Net& net) {
             return matmul(wide(net.input({3, 6}, UInt8)) - 7,
                           wide(net.weights({6, kColumns}, dtype)) - zero_point);
           })
        .folds;
  };
  EXPECT_EQ(folds(Int8, 0), 0);
  EXPECT_EQ(folds(UInt8, 128), 0);
  EXPECT_EQ(folds(Int8, 128), 1);
  EXPECT_EQ(folds(UInt8, 127), 1);
}

/// Of quantised values less a zero point, with two taps.
Adapted convolution(int64_t channels, DType dtype, const std::function<Value(Net&)>& zero_point) {
  return Adapted([&](Net& net) {
    return net.graph.add(Conv{.window = {{.taps = 2, .output = 4}}},
                         {wide(net.input({1, channels, 5}, dtype)) - zero_point(net),
                          wide(net.weights({1, 3, channels, 2}, Int8))});
  });
}

auto fixed(int number) {
  return [=](Net& net) { return scalar(net.graph, Int32, number); };
}

auto given(DType dtype) {
  return [=](Net& net) { return wide(net.input({}, dtype)); };
}

TEST(FloatConvolution, TakesOnlySumsThatFloat32Holds) {
  EXPECT_EQ(convolution(129, UInt8, fixed(255)).weights, Float32);
  EXPECT_EQ(convolution(130, UInt8, fixed(255)).weights, Int32);
  EXPECT_EQ(convolution(132, UInt8, fixed(255)).weights, Int8);
}

TEST(FloatConvolution, TakesOnlyDifferencesOfLikeBytes) {
  EXPECT_EQ(convolution(4, Int8, given(Int8)).weights, Float32);
  EXPECT_EQ(convolution(4, Int8, fixed(-128)).weights, Float32);
  EXPECT_EQ(convolution(4, Int8, given(UInt8)).weights, Int32);
  EXPECT_EQ(convolution(4, Int8, given(Int32)).weights, Int32);
  EXPECT_EQ(convolution(4, Int8, fixed(128)).weights, Int32);
  EXPECT_EQ(convolution(4, UInt8, fixed(-1)).weights, Int32);
  EXPECT_EQ(convolution(4, Int16, fixed(1)).weights, Int32);
}

bool stays_transposed(int64_t groups, int64_t channels, WindowAxis axis, bool pad_varies = false) {
  return Adapted([&](Net& net) {
           const Dim length = net.symbol(5);
           axis.output = length * axis.stride + 1;
           if (pad_varies) axis.pad_before = mod(length, 2);
           return net.graph.add(
               Conv{.window = {axis}, .transposed = true},
               {net.input({2, 3 * groups, length}), net.weights({groups, channels, 3, axis.taps})});
         })
      .transposed;
}

TEST(PhasesAsChannels, TakesFewChannelsWithAnyFixedPadding) {
  for (const int64_t pad : {-4, 0, 1, 3, 7})
    EXPECT_FALSE(stays_transposed(1, 4, {.taps = 6, .stride = 3, .pad_before = pad}));
  EXPECT_TRUE(stays_transposed(1, 5, {.taps = 6, .stride = 3}));
  EXPECT_TRUE(stays_transposed(1, 4, {.taps = 6, .stride = 3}, true));
}

TEST(PhasesAsChannels, LeavesGroupsAndUnevenPhases) {
  EXPECT_TRUE(stays_transposed(2, 1, {.taps = 4, .stride = 2}));
  EXPECT_TRUE(stays_transposed(1, 1, {.taps = 3, .stride = 2}));
  EXPECT_TRUE(stays_transposed(1, 1, {.taps = 4, .stride = 2, .dilation = 2}));
}

}  // namespace
}  // namespace subito::passes
