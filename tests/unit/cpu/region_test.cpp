#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "base/checked.h"
#include "cpu/harness.h"

namespace subito::cpu {
namespace {

using ir::Fn;
using Reduce = ir::Instruction::Reduce;
using Literal = ir::Instruction::Literal;
using enum DType;

void add_region(Harness& h, ir::Region region) {
  h.schedule.steps.push_back({.region = std::move(region)});
}

/// A dense array of a shape in which the axes of `mask` have size 1, broadcast to the whole shape.
struct Broadcast {
  Broadcast(Sizes whole, uint32_t mask) : shape(std::move(whole)), mask(mask) {
    for (size_t a = 0; a < shape.size(); ++a) shape[a] = (mask >> a & 1) != 0 ? 1 : shape[a];
  }
  int64_t size() const { return checked_product(shape); }
  int64_t operator()(Sizes index) const {
    for (size_t a = 0; a < shape.size(); ++a) index[a] %= shape[a];
    return flat_index(shape, index);
  }
  ir::Access in(int buffer) const {
    ir::Access access = dense(buffer, shape);
    for (size_t a = 0; a < shape.size(); ++a) access.at.strides[a] *= (mask >> a & 1) != 0 ? 0 : 1;
    return access;
  }

  Sizes shape;
  uint32_t mask;
};

TEST(Region, BroadcastsAlongAnyAxes) {
  for (const Sizes& shape :
       {Sizes{3, 5, 19}, Sizes{2, 700, 3}, Sizes{2, 1, 2100}, Sizes{1, 1, 1}, Sizes{4, 0, 3}}) {
    for (uint32_t mask = 0; mask < 16; ++mask) {
      const DType dtype = mask < 8 ? Float32 : Int16;
      const Broadcast left(shape, mask % 8);
      const Broadcast right(shape, (mask * 3 + 1) % 8);
      const Numbers a = small_integers(left.size(), 1);
      const Numbers b = small_integers(right.size(), 2);
      Numbers expected;
      for_each_index(shape, [&](const Sizes& i) {
        expected.push_back(a[left(i)] < b[right(i)] ? a[left(i)] * 3 : b[right(i)]);
      });
      Harness h;
      add_region(h, {dims(shape),
                     0,
                     {{left.in(h.input(dtype, a)), dtype},
                      {right.in(h.constant(dtype, b)), dtype},
                      {Literal{3, 3}, dtype},
                      {Fn::Mul, dtype, {0, 2}},
                      {Fn::Less, Bool, {0, 1}},
                      {Fn::Select, dtype, {4, 3, 1}}},
                     {{5, dense(h.output(dtype, std::ssize(expected)), shape)},
                      {5, dense(h.output(dtype, std::ssize(expected)), shape)}}});
      for_each_instruction_set([&] { ASSERT_EQ(h.run(), std::vector(2, expected)) << mask; });
    }
  }
}

TEST(Region, TwoFunctionsInARowRoundAsEachDoesAlone) {
  const std::map<Fn, float (*)(float, float)> functions{{Fn::Add, ir::apply<Fn::Add>},
                                                        {Fn::Sub, ir::apply<Fn::Sub>},
                                                        {Fn::Mul, ir::apply<Fn::Mul>},
                                                        {Fn::Min, ir::apply<Fn::Min>},
                                                        {Fn::Max, ir::apply<Fn::Max>}};
  std::vector<float> x;
  for (int i = 0; i < 47; ++i) x.push_back(std::sin(static_cast<float>(i)));
  for (const auto& [inner, first] : functions) {
    for (const auto& [outer, second] : functions) {
      for (const bool swapped : {false, true}) {
        Numbers expected;
        for (int i = 0; i < 45; ++i) {
          const float between = first(x[i], x[i + 1]);
          expected.push_back(swapped ? second(x[i + 2], between) : second(between, x[i + 2]));
        }
        Harness h;
        const int in = h.input(Float32, {x.begin(), x.end()});
        add_region(h, {{45},
                       0,
                       {{ir::Access{in, {0, {1}}}},
                        {ir::Access{in, {1, {1}}}},
                        {ir::Access{in, {2, {1}}}},
                        {inner, Float32, {0, 1}},
                        {outer, Float32, {swapped ? 2 : 3, swapped ? 3 : 2}}},
                       {{4, dense(h.output(Float32, 45), {45})}}});
        for_each_instruction_set([&] { ASSERT_EQ(h.run()[0], expected); });
      }
    }
  }
}

TEST(Region, TransposesAndReverses) {
  for (const DType dtype : {Float32, Float16, Int8, Float64}) {
    for (const Sizes& shape : {Sizes{37, 3, 131}, Sizes{70, 2, 3}, Sizes{3, 2, 70}}) {
      const Numbers x = small_integers(checked_product(shape));
      Numbers expected;
      for_each_index(shape, [&](const Sizes& i) {
        expected.push_back(x[i[0] + (shape[1] - 1 - i[1] + i[2] * shape[1]) * shape[0]]);
      });
      Harness h;
      const ir::Affine turned{(shape[1] - 1) * shape[0], {1, -shape[0], shape[0] * shape[1]}};
      const int middle = h.output(dtype, std::ssize(x));
      add_region(h, {dims(shape),
                     0,
                     {{ir::Access{h.constant(dtype, x), turned}, dtype}},
                     {{0, dense(middle, shape)}}});
      add_region(h, {dims(shape),
                     0,
                     {{dense(middle, shape), dtype}},
                     {{0, {h.output(dtype, std::ssize(x)), turned}}}});
      for_each_instruction_set([&] { ASSERT_EQ(h.run(), (std::vector{expected, x})); });
    }
  }
}

TEST(Region, ReadsALargeUnalignedConstant) {
  const Numbers x = small_integers(20'001);
  Harness h;
  add_region(
      h, {{20'001},
          0,
          {{dense(h.constant(Float32, x), {20'001}), Float32}, {ir::Cast{Float16}, Float16, {0}}},
          {{1, dense(h.output(Float16, 20'001), {20'001})}}});
  for_each_instruction_set([&] { EXPECT_EQ(h.run()[0], x); });
}

TEST(Region, CastsRoundSaturateAndKeepBits) {
  Harness h;
  add_region(h, {{3},
                 0,
                 {{dense(h.input(Float32, {2049, -1e6, 0}), {3}), Float32},
                  {ir::Cast{Float16}, Float16, {0}},
                  {ir::Cast{Float8E4M3FN, ir::Cast::Mode::Saturate}, Float8E4M3FN, {0}},
                  {ir::Cast{UInt16, ir::Cast::Mode::Bits}, UInt16, {1}},
                  {ir::Cast{Bool}, Bool, {0}},
                  {Fn::Not, Bool, {4}}},
                 {{1, dense(h.output(Float32, 3), {3})},
                  {2, dense(h.output(Float8E4M3FN, 3), {3})},
                  {3, dense(h.output(UInt16, 3), {3})},
                  {5, dense(h.output(Bool, 3), {3})}}});
  EXPECT_EQ(h.run(), (std::vector<Numbers>{
                         {2048, -HUGE_VAL, 0}, {448, -448, 0}, {0x6800, 0xfc00, 0}, {0, 0, 1}}));
}

/// Two folds in sequence: `top = max(x)`, `sum = sum(x - top)`, and then `x + sum` everywhere.
void check_folds(const Sizes& shape, uint32_t reduced, uint32_t repeated, DType dtype) {
  SCOPED_TRACE(testing::PrintToString(shape) + " " + std::to_string(reduced) + " " +
               std::to_string(repeated));
  const Broadcast source(shape, repeated);
  const Broadcast folded(shape, reduced);
  const Numbers x = small_integers(source.size());
  Numbers top(folded.size(), dtype == Int32 ? std::numeric_limits<int32_t>::min() : -HUGE_VAL);
  Numbers sum(folded.size());
  Numbers shifted;
  for_each_index(shape,
                 [&](const Sizes& i) { top[folded(i)] = std::max(top[folded(i)], x[source(i)]); });
  for_each_index(shape, [&](const Sizes& i) { sum[folded(i)] += x[source(i)] - top[folded(i)]; });
  for_each_index(shape, [&](const Sizes& i) { shifted.push_back(x[source(i)] + sum[folded(i)]); });

  Harness h;
  add_region(h, {dims(shape),
                 reduced,
                 {{source.in(h.input(dtype, x)), dtype},
                  {Reduce{Fn::Max}, dtype, {0}},
                  {Fn::Sub, dtype, {0, 1}},
                  {Reduce{Fn::Add}, dtype, {2}},
                  {Fn::Add, dtype, {0, 3}}},
                 {{1, folded.in(h.output(dtype, folded.size()))},
                  {3, folded.in(h.output(dtype, folded.size()))},
                  {4, dense(h.output(dtype, std::ssize(shifted)), shape)}}});
  for_each_instruction_set([&] { ASSERT_EQ(h.run(), (std::vector{top, sum, shifted})); });
}

TEST(Region, FoldsAnyAdjacentAxes) {
  for (const Sizes& shape :
       {Sizes{3, 5, 37}, Sizes{2, 300, 3}, Sizes{3, 1, 1}, Sizes{2, 0, 9}, Sizes{0, 2, 0}}) {
    for (const uint32_t reduced : {1, 2, 4, 3, 6, 7}) {
      for (const uint32_t repeated : {0, 1, 2, 4})
        check_folds(shape, reduced, repeated, repeated == 1 ? Int32 : Float32);
    }
  }
}

TEST(Region, FoldsAxesLongerThanATile) {
  check_folds({2, 17'001}, 2, 0, Float32);
  check_folds({3, 17'001}, 3, 1, Float64);
  check_folds({2, 301, 70}, 2, 0, Float32);
  check_folds({41, 531}, 1, 0, Float32);
  check_folds({9001, 2}, 1, 0, Int32);
}

TEST(Region, LongSumsStayAccurate) {
  constexpr int64_t kTerms = 3'000'001;
  for (const int64_t columns : {1, 9}) {
    Harness h;
    const ir::Access x{h.input(Float32, Numbers(columns, 0.1)), {0, {0, 1}}};
    add_region(h, {{kTerms, columns},
                   1,
                   {{x, Float32}, {Reduce{Fn::Add}, Float32, {0}}},
                   {{1, {h.output(Float32, columns), x.at}}}});
    for_each_instruction_set([&] { EXPECT_NEAR(h.run()[0].back() / kTerms, 0.1, 5e-7); });
  }
}

/// Reads a [5, width] table at the rows, or a [width, 5] one at the columns, that `indices` give.
Harness lookup(const Numbers& indices, int64_t width, bool rows, ir::OutOfRange out_of_range) {
  Harness h;
  const int64_t count = std::ssize(indices);
  const Sizes shape = rows ? Sizes{count, width} : Sizes{width, count};
  const ir::Access table{h.constant(Float32, plus_positions(Numbers(5 * width, 1))),
                         {0, rows ? ir::Shape{0, 1} : ir::Shape{5, 0}},
                         {{0, 5, rows ? width : 1}},
                         out_of_range,
                         std::make_shared<ir::Origin>(ir::Origin{"Gather", "embed"})};
  add_region(
      h, {dims(shape),
          0,
          {{Broadcast(shape, rows ? 2 : 1).in(h.input(Int32, indices)), Int32}, {table, Float32}},
          {{1, dense(h.output(Float32, count * width), shape)}}});
  return h;
}

TEST(Region, LookupsWrapOrSkip) {
  using enum ir::OutOfRange;
  EXPECT_EQ(lookup({4, -5, -1}, 2, true, Fail).run()[0], (Numbers{9, 10, 1, 2, 9, 10}));
  EXPECT_EQ(lookup({4, -5, -1}, 2, false, Fail).run()[0], (Numbers{5, 1, 5, 10, 6, 10}));
  EXPECT_EQ(lookup({5, -1, 1}, 2, false, Skip).run()[0], (Numbers{0, 0, 2, 0, 0, 7}));
  EXPECT_EQ(lookup({-1, 4}, 9, true, Skip).run()[0],
            (Numbers{0, 0, 0, 0, 0, 0, 0, 0, 0, 37, 38, 39, 40, 41, 42, 43, 44, 45}));
}

TEST(Region, AnIndexOutOfRangeNamesItsNode) {
  for (const double index : {5.0, -6.0, 2e9}) {
    Numbers indices(3000, 0);
    indices[2500] = index;
    try {
      lookup(indices, 40, true, ir::OutOfRange::Fail).run();
      ADD_FAILURE() << "no error for " << index;
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), ErrorCode::InvalidArgument);
      EXPECT_EQ(error.node(), "embed");
      EXPECT_THAT(error.what(), testing::StartsWith("Gather \"embed\": index"));
    }
  }
}

TEST(Region, AffineLookupsPad) {
  for (const int64_t step : {1, 2, -1}) {
    const Sizes shape{6, 2100};
    const Numbers x = small_integers(3 * 2050);
    const int64_t start = step > 0 ? -7 : 2060;
    Numbers expected;
    for_each_index(shape, [&](const Sizes& i) {
      const int64_t column = start + step * i[1];
      expected.push_back(i[0] >= 2 && i[0] < 5 && column >= 0 && column < 2050
                             ? x[(i[0] - 2) * 2050 + column]
                             : 0);
    });
    Harness h;
    const ir::Access padded{
        h.input(Float32, x), {0, {0, 0}}, {{0, 3, 2050}, {1, 2050, 1}}, ir::OutOfRange::Skip};
    add_region(h, {dims(shape),
                   0,
                   {{ir::Affine{-2, {1, 0}}, Int64},
                    {ir::Affine{start, {0, step}}, Int64},
                    {padded, Float32}},
                   {{2, dense(h.output(Float32, std::ssize(expected)), shape)}}});
    EXPECT_EQ(h.run()[0], expected);
  }
}

TEST(Region, LookupsAddUpWhicheverAxesTheirIndicesFollow) {
  const Sizes shape{5, 21};
  const Sizes table{3, 3, 3};
  for (uint32_t masks = 0; masks < 64; ++masks) {
    Harness h;
    ir::Region region{dims(shape)};
    ir::Access access{
        h.input(Int16, plus_positions(Numbers(27, 1))), {0, {0, 0}}, {}, ir::OutOfRange::Skip};
    std::vector<std::pair<Broadcast, Numbers>> indices;
    for (int k = 0; k < 3; ++k) {
      const Broadcast place(shape, masks >> 2 * k & 3);
      Numbers values = small_integers(place.size(), masks * 3 + k + 1);
      for (double& value : values) value = value == -4 ? -1 : std::fmod(value + 4, 3);
      region.code.push_back({place.in(h.input(Int64, values)), Int64});
      access.lookups.push_back({k, 3, ir::dense_strides(dims(table))[k]});
      indices.emplace_back(place, values);
    }
    Numbers expected;
    for_each_index(shape, [&](const Sizes& i) {
      Sizes at;
      for (const auto& [place, values] : indices)
        at.push_back(static_cast<int64_t>(values[place(i)]));
      expected.push_back(std::ranges::min(at) < 0 ? 0
                                                  : static_cast<double>(flat_index(table, at) + 1));
    });
    region.code.push_back({access, Int16});
    region.stores = {{3, dense(h.output(Int16, std::ssize(expected)), shape)}};
    add_region(h, region);
    ASSERT_EQ(h.run()[0], expected) << masks;
  }
}

TEST(Region, ScattersCombineRepeatedIndices) {
  for (const DType dtype : {Float32, Float16, Int64}) {
    for (const std::optional<Fn> combine : {std::optional<Fn>{}, std::optional{Fn::Add}}) {
      Harness h;
      const int out = h.output(dtype, 6);
      add_region(h, {{6}, 0, {{Literal{10, 10}, dtype}}, {{0, dense(out, {6})}}});
      add_region(h, {{4, 2},
                     0,
                     {{ir::Access{h.input(Int64, {2, 0, 3, 2}), {0, {1, 0}}}, Int64},
                      {dense(h.input(dtype, {1, 2, 3, 4, 5, 6, 7, 8}), {4, 2}), dtype}},
                     {{1, {out, {0, {0, 1}}, {{0, 3, 2}}, ir::OutOfRange::Skip}, combine}}});
      EXPECT_EQ(h.run()[0],
                (combine ? Numbers{13, 14, 10, 10, 18, 20} : Numbers{3, 4, 10, 10, 7, 8}));
    }
  }
}

}  // namespace
}  // namespace subito::cpu
