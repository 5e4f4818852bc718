// `check` runs each graph on the CPU back end, with and without the rewrite, at two sizes.
#include "cuda/passes/fold_conv_taps.h"

#include "passes/harness.h"

namespace subito::passes {
namespace {

struct Stem {
  int64_t channels = 3;
  int spatial = 2;
  WindowAxis axis{.taps = 3};
  DType dtype = DType::Float32;
  int64_t groups = 1;
  bool transposed = false;
};

/// Checks the values, and gives the taps that the convolution then has along an axis, by default
/// its last.
int64_t taps_left(const Stem& stem, int from_last = 0) {
  const auto build = [&](Net& net) {
    Shape shape{net.symbol(2), stem.channels};
    std::vector<int64_t> weights{stem.groups, 4, stem.channels / stem.groups};
    Conv conv{.transposed = stem.transposed};
    for (int a = 0; a < stem.spatial; ++a) {
      WindowAxis axis = stem.axis;
      shape.push_back(net.symbol(12 + a));
      const Dim span = shape.back() + axis.pad_before + axis.pad_after;
      axis.output = floor_div(span - (axis.taps - 1) * axis.dilation - 1, axis.stride) + 1;
      weights.push_back(axis.taps);
      conv.window.push_back(axis);
    }
    return Values{
        net.graph.add(conv, {net.input(shape, stem.dtype), net.weights(weights, stem.dtype)})};
  };
  for (const Step& step : check(build, {.adapt = cuda::fold_conv_taps}).schedule.steps) {
    if (const auto* conv = std::get_if<Conv>(&step.anchor))
      return conv->window.rbegin()[from_last].taps;
  }
  return 0;
}

TEST(Stems, KeepTheirValuesWithAnyWindow) {
  for (const int64_t channels : {1, 3, 4}) {
    for (const int64_t taps : {2, 3, 7}) {
      for (const int64_t stride : {1, 2, 5}) {
        for (const auto& [before, after] : {std::pair{0, 0}, {3, 3}, {0, 2}, {-1, 1}}) {
          SCOPED_TRACE(testing::Message() << channels << " channels, " << taps << " taps, stride "
                                          << stride << ", pads " << before << " and " << after);
          EXPECT_EQ(taps_left({channels, 2, {taps, stride, 1, before, after}}), 1);
        }
      }
    }
  }
}

TEST(Stems, KeepTheirValuesInAnyRankAndDtype) {
  for (const int spatial : {1, 2, 3}) {
    for (const DType dtype : {DType::Float16, DType::Float32, DType::Float64}) {
      EXPECT_EQ(taps_left({2, spatial, {3, 2, 1, 1, 1}, dtype}), 1);
    }
  }
  EXPECT_EQ(taps_left({.channels = 8, .dtype = DType::Float16}), 1);
}

TEST(Stems, WindowsThatLieApartLoseAllTheirTaps) {
  EXPECT_EQ(taps_left({.axis = {.taps = 4, .stride = 4}}, 1), 1);
  EXPECT_EQ(taps_left({.spatial = 3, .axis = {.taps = 2, .stride = 3}}, 2), 1);
  EXPECT_EQ(taps_left({.axis = {.taps = 4, .stride = 3}}, 1), 4);
  EXPECT_EQ(taps_left({.axis = {.taps = 4, .stride = 4, .pad_after = 1}}, 1), 4);
}

TEST(Stems, WindowsThatLieApartSeeAPadThatWasAbsorbed) {
  const auto build = [](Net& net) {
    const Value x = pad(net.input({2, 3, net.symbol(10)}), {0, 0, 0}, {0, 0, 3});
    const Conv conv{{{.taps = 4, .stride = 4, .output = floor_div(x.dim(2), 4)}}};
    return Values{net.graph.add(conv, {x, net.weights({1, 4, 3, 4})})};
  };
  EXPECT_EQ(check(build, {.adapt = cuda::fold_conv_taps}).count("conv"), 1);
}

TEST(Stems, OtherConvolutionsAreLeftAlone) {
  EXPECT_EQ(taps_left({.channels = 16}), 3);
  EXPECT_EQ(taps_left({.channels = 4, .groups = 2}), 3);
  EXPECT_EQ(taps_left({.axis = {.taps = 3, .dilation = 2}}), 3);
  EXPECT_EQ(taps_left({.axis = {.taps = 2, .stride = 9, .pad_before = 1}}), 2);
  EXPECT_EQ(taps_left({.transposed = true}), 3);
}

}  // namespace
}  // namespace subito::passes
