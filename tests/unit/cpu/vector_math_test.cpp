#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#include "base/dtype.h"
#include "cpu/harness.h"
#include "cpu/loops.h"

namespace subito::cpu {
namespace {

using ir::Fn;
using Limits = std::numeric_limits<float>;

const std::vector<float> kSpecial{0,
                                  -0.F,
                                  1,
                                  -1,
                                  0.5,
                                  -2.5,
                                  Limits::denorm_min(),
                                  Limits::min(),
                                  Limits::max(),
                                  Limits::lowest(),
                                  Limits::infinity(),
                                  -Limits::infinity(),
                                  Limits::quiet_NaN()};

/// Every magnitude, the range where the functions bend, and the neighbours of the sine's zeros.
std::vector<float> arguments() {
  std::vector<float> values = kSpecial;
  for (uint64_t bits = 0; bits < uint64_t{1} << 32; bits += 100'003) {
    values.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  }
  for (int i = -20'000; i <= 20'000; ++i) {
    values.push_back(static_cast<float>(i * 0.000201));
    values.push_back(static_cast<float>(i * 0.00553));
  }
  for (int i = 1; i < 6000; ++i) values.push_back(static_cast<float>(i * std::numbers::pi / 2));
  return values;
}

template <class Out, class In>
std::vector<Out> through(Loop loop, const std::vector<In>& in, DType narrow = DType::Float16) {
  std::vector<Out> out(in.size());
  loop({1, std::ssize(in), tile_of(out.data(), 0), {tile_of(in.data(), 0)}, narrow});
  return out;
}

bool same(float a, float b) {
  return std::isnan(a) ? std::isnan(b) : std::bit_cast<uint32_t>(a) == std::bit_cast<uint32_t>(b);
}

/// In units in the last place. NaN, infinities and the sign of zero must be exact.
double error_of(float got, double wanted) {
  const auto rounded = static_cast<float>(wanted);
  if (!std::isfinite(rounded) || !std::isfinite(got) || wanted == 0)
    return same(got, rounded) ? 0 : HUGE_VAL;
  return std::abs(got - wanted) / std::ldexp(1, std::max(std::ilogb(wanted), -126) - 23);
}

/// `allowed` gives the limit at an argument.
void expect_accurate(Fn fn, double (*exact)(double), const std::function<double(double)>& allowed) {
  static const std::vector<float> kArguments = arguments();
  for_each_instruction_set([&] {
    const std::vector<float> got = through<float>(function_loop(fn, DType::Float32), kArguments);
    for (size_t i = 0; i < got.size(); ++i) {
      const double x = kArguments[i];
      const double error = error_of(got[i], exact(x));
      ASSERT_TRUE(error == 0 || error <= allowed(x))
          << ir::info(fn).name << "(" << x << ") = " << got[i] << " is " << error << " ulp off";
    }
  });
}

void expect_accurate(Fn fn, double (*exact)(double), double ulps) {
  expect_accurate(fn, exact, [=](double) { return ulps; });
}

TEST(VectorMath, RoundingAndSignsAreExact) {
  expect_accurate(Fn::Floor, std::floor, 0);
  expect_accurate(Fn::Ceil, std::ceil, 0);
  expect_accurate(Fn::Round, std::rint, 0);
  expect_accurate(Fn::Abs, std::fabs, 0);
  expect_accurate(Fn::Neg, [](double x) { return -x; }, 0);
  expect_accurate(Fn::Sqrt, std::sqrt, 0.5);
}

TEST(VectorMath, Exp) { expect_accurate(Fn::Exp, std::exp, 2); }
TEST(VectorMath, Log) { expect_accurate(Fn::Log, std::log, 2); }
TEST(VectorMath, Expm1) { expect_accurate(Fn::Expm1, std::expm1, 3); }
TEST(VectorMath, Log1p) { expect_accurate(Fn::Log1p, std::log1p, 3); }
TEST(VectorMath, Tanh) { expect_accurate(Fn::Tanh, std::tanh, 2); }
TEST(VectorMath, Erf) { expect_accurate(Fn::Erf, std::erf, 2); }
TEST(VectorMath, Sin) { expect_accurate(Fn::Sin, std::sin, 3); }
TEST(VectorMath, Cos) { expect_accurate(Fn::Cos, std::cos, 3); }
TEST(VectorMath, Asin) { expect_accurate(Fn::Asin, std::asin, 4); }
TEST(VectorMath, Acos) { expect_accurate(Fn::Acos, std::acos, 4); }
TEST(VectorMath, Atan) { expect_accurate(Fn::Atan, std::atan, 3); }

TEST(VectorMath, Sigmoid) {
  expect_accurate(Fn::Sigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }, 3);
}

TEST(VectorMath, Gelu) {
  expect_accurate(
      Fn::Gelu, [](double x) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; }, 8);
}

TEST(VectorMath, GeluTanh) {
  static constexpr auto kExponent = [](double x) {
    return 2 * std::sqrt(2 / std::numbers::pi) * x * (1 + 0.044715 * x * x);
  };
  // In the negative tail, the exponential magnifies the rounding of its argument by that argument.
  expect_accurate(
      Fn::GeluTanh, [](double x) { return x / (1 + std::exp(-kExponent(x))); },
      [](double x) { return 4 + 4 * std::max(-kExponent(x), 0.0); });
}

template <Fn F>
void expect_as_scalar() {
  const int64_t count = std::ssize(kSpecial);
  for_each_instruction_set([&] {
    std::vector<float> got(count * count);
    function_loop(
        F, DType::Float32)({count,
                            count,
                            tile_of(got.data(), count),
                            {tile_of(kSpecial.data(), 1, 0), tile_of(kSpecial.data(), 0, 1)}});
    for (int64_t i = 0; i < count * count; ++i) {
      const float a = kSpecial[i / count];
      const float b = kSpecial[i % count];
      EXPECT_TRUE(same(got[i], ir::apply<F>(a, b))) << ir::info(F).name << " " << a << " " << b;
    }
  });
}

TEST(VectorMath, ArithmeticOnSpecialValuesIsAsDefined) {
  expect_as_scalar<Fn::Add>();
  expect_as_scalar<Fn::Sub>();
  expect_as_scalar<Fn::Mul>();
  expect_as_scalar<Fn::Div>();
  expect_as_scalar<Fn::Min>();
  expect_as_scalar<Fn::Max>();
}

TEST(VectorMath, FoldsPassNanOnFromAnyPosition) {
  for_each_instruction_set([] {
    for (int position = 0; position < 75; ++position) {
      std::vector<float> row(75, 1);
      row[position] = Limits::quiet_NaN();
      EXPECT_TRUE(std::isnan(through<float>(fold_loop(Fn::Max, DType::Float32), row)[0]));
      EXPECT_TRUE(std::isnan(through<float>(fold_loop(Fn::Min, DType::Float32), row)[0]));
    }
  });
}

template <class To>
void expect_truncation_as_defined() {
  for (const float x :
       {-0.9F, 300.7F, -129.F, 0x1.fffffep30F, -0x1p31F, 0x1p31F, 1e19F, Limits::quiet_NaN()}) {
    for_each_instruction_set([&] {
      const std::vector<To> got =
          through<To>(convert_loop(DType::Float32, dtype_of<To>()), std::vector<float>(20, x));
      EXPECT_EQ(got, std::vector<To>(20, ir::convert<To>(x))) << x;
    });
  }
}

TEST(VectorMath, FloatsBecomeIntegersAsDefined) {
  expect_truncation_as_defined<int8_t>();
  expect_truncation_as_defined<uint8_t>();
  expect_truncation_as_defined<int32_t>();
  expect_truncation_as_defined<uint32_t>();
  expect_truncation_as_defined<int64_t>();
  expect_truncation_as_defined<uint64_t>();
}

template <class To, class From>
void expect_integers_convert(int64_t step) {
  std::vector<From> given;
  for (int64_t i = 0; i < 259; ++i) given.push_back(static_cast<From>(i * step));
  const std::vector<To> expected(given.begin(), given.end());
  for_each_instruction_set([&] {
    std::vector<To> got(given.size());
    convert_loop(dtype_of<From>(), dtype_of<To>())(
        {1, std::ssize(given), tile_of(got.data(), 0), {tile_of(given.data(), 0)}});
    EXPECT_EQ(got, expected);
  });
}

TEST(VectorMath, IntegersWidenAndBecomeFloats) {
  expect_integers_convert<int32_t, uint8_t>(1);
  expect_integers_convert<int32_t, int8_t>(1);
  expect_integers_convert<float, int32_t>(16'777'259);
}

void expect_conversions_as_defined(DType narrow) {
  const FloatFormat format = float_format(narrow).value();
  std::vector<uint16_t> codes;
  std::vector<float> floats = arguments();
  for (unsigned code = 0; code < 0xffff; ++code) {
    codes.push_back(static_cast<uint16_t>(code));
    const float tie = decode_float(format, code) / 2 + decode_float(format, code + 1) / 2;
    floats.insert(floats.end(), {tie, std::nextafter(tie, 0.F), std::nextafter(tie, 2 * tie)});
  }
  for_each_instruction_set([&] {
    const std::vector<float> decoded = through<float>(decode_loop(narrow), codes, narrow);
    for (const uint16_t code : codes)
      ASSERT_TRUE(same(decoded[code], decode_float(format, code))) << code;
    const auto encoded = through<uint16_t>(encode_loop(narrow, false), floats, narrow);
    for (size_t i = 0; i < floats.size(); ++i) {
      const unsigned wanted = encode_float(format, floats[i], false);
      ASSERT_TRUE(same(decode_float(format, encoded[i]), decode_float(format, wanted)))
          << floats[i];
    }
  });
}

TEST(VectorMath, Float16) { expect_conversions_as_defined(DType::Float16); }
TEST(VectorMath, BFloat16) { expect_conversions_as_defined(DType::BFloat16); }

}  // namespace
}  // namespace subito::cpu
