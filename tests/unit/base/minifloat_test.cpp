#include "base/minifloat.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "base/dtype.h"

namespace subito {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

/// What the type's definition says of it.
struct Facts {
  DType dtype;
  float smallest;  ///< Above zero.
  float largest;
  float overflow;  ///< What a larger value becomes.
  int nan_codes;
};

void PrintTo(const Facts& facts, std::ostream* out) { *out << to_string(facts.dtype); }

constexpr Facts kFacts[] = {{DType::Float16, 0x1p-24F, 65504, kInfinity, 2046},
                            {DType::BFloat16, 0x1p-133F, 0x1.fep127F, kInfinity, 254},
                            {DType::Float8E4M3FN, 0x1p-9F, 448, kNan, 2},
                            {DType::Float8E4M3FNUZ, 0x1p-10F, 240, kNan, 1},
                            {DType::Float8E5M2, 0x1p-16F, 57344, kInfinity, 6},
                            {DType::Float8E5M2FNUZ, 0x1p-17F, 57344, kNan, 1},
                            {DType::Float8E8M0, 0x1p-127F, 0x1p127F, kNan, 1},
                            {DType::Float6E2M3, 0.125, 7.5, 7.5, 0},
                            {DType::Float6E3M2, 0.0625, 28, 28, 0},
                            {DType::Float4E2M1, 0.5, 6, 6, 0}};

class Minifloat : public testing::TestWithParam<Facts> {
 protected:
  float decode(unsigned code) const { return decode_float(format, code); }
  unsigned encode(float value) const { return encode_float(format, value, false); }
  float round(float value, bool saturate = false) const {
    return decode(encode_float(format, value, saturate));
  }

  const Facts facts = GetParam();
  const FloatFormat format = float_format(facts.dtype).value();
  const bool is_power_of_two = format.specials == FloatFormat::PowerOfTwo;
};

TEST_P(Minifloat, DecodesByTheDefinition) {
  EXPECT_EQ(decode(is_power_of_two ? 0 : 1), facts.smallest);
  EXPECT_EQ(decode(largest_code(format)), facts.largest);
  for (unsigned code = 0; code <= largest_code(format); ++code) {
    const auto exponent = static_cast<int>(code >> format.mantissa_bits);
    const double fraction = std::ldexp(code % (1U << format.mantissa_bits), -format.mantissa_bits);
    const bool is_normal = exponent > 0 || is_power_of_two;
    ASSERT_EQ(decode(code), is_normal ? std::ldexp(1 + fraction, exponent - format.bias)
                                      : std::ldexp(fraction, 1 - format.bias));
  }
}

TEST_P(Minifloat, EveryCodeSurvivesARoundTrip) {
  int nan_codes = 0;
  for (unsigned code = 0; code < 1U << bit_width(facts.dtype); ++code) {
    if (std::isnan(decode(code))) {
      ++nan_codes;
      ASSERT_TRUE(std::isnan(round(decode(code), true))) << code;
    } else {
      ASSERT_EQ(encode(decode(code)), code);
    }
  }
  EXPECT_EQ(nan_codes, facts.nan_codes);
}

TEST_P(Minifloat, RoundsToNearestAndTiesToEven) {
  // As in ONNX, a power of two has no even neighbour and ties go up, and anything above the
  // smallest, which float32 holds as a subnormal, becomes the next.
  for (unsigned low = is_power_of_two ? 1 : 0; low < largest_code(format); ++low) {
    const float middle = decode(low) + (decode(low + 1) - decode(low)) / 2;
    ASSERT_EQ(encode(std::nextafter(middle, 0.0F)), low);
    ASSERT_EQ(encode(std::nextafter(middle, kInfinity)), low + 1);
    ASSERT_EQ(encode(middle), is_power_of_two ? low + 1 : low + low % 2);
    if (!is_power_of_two) ASSERT_EQ(round(-middle), -round(middle));
  }
  EXPECT_EQ(encode(std::numeric_limits<float>::denorm_min()), 0);
}

TEST_P(Minifloat, OverflowsOrSaturates) {
  EXPECT_EQ(round(std::nextafter(facts.largest, kInfinity)), facts.largest);
  for (const float huge : {std::numeric_limits<float>::max(), kInfinity}) {
    const float rounded = round(huge);
    EXPECT_TRUE(std::isnan(facts.overflow) ? std::isnan(rounded) : rounded == facts.overflow);
    EXPECT_EQ(round(huge, true), facts.largest);
    if (!is_power_of_two) EXPECT_EQ(round(-huge, true), -facts.largest);
  }
}

TEST_P(Minifloat, ATinyNegativeNumberBecomesNoNan) {
  const float rounded = round(-facts.smallest / 4);
  EXPECT_EQ(rounded, is_power_of_two ? facts.smallest : 0);
  EXPECT_EQ(std::signbit(rounded),
            !is_power_of_two && format.specials != FloatFormat::NanAtMinusZero);
}

INSTANTIATE_TEST_SUITE_P(, Minifloat, testing::ValuesIn(kFacts), testing::PrintToStringParamName());

}  // namespace
}  // namespace subito
