// Floats narrower than float32. Compiled by the host compiler and by NVRTC, so it includes nothing.
#pragma once

#ifndef __CUDACC_RTC__
#include <bit>
#endif

namespace subito {

struct FloatFormat {
  enum Specials {
    Ieee,            ///< The top exponent holds infinities and NaNs.
    NanOnly,         ///< All ones is NaN; there is no infinity.
    NanAtMinusZero,  ///< The code of -0 is NaN; there is no infinity.
    Finite,          ///< Every code is a number.
    PowerOfTwo,      ///< No sign and no zero; all ones is NaN.
  };
  int exponent_bits;
  int mantissa_bits;
  int bias;
  Specials specials;
};

inline unsigned float_to_bits(float value) {
#ifdef __CUDACC_RTC__
  return __float_as_uint(value);
#else
  return std::bit_cast<unsigned>(value);
#endif
}

inline float float_from_bits(unsigned bits) {
#ifdef __CUDACC_RTC__
  return __uint_as_float(bits);
#else
  return std::bit_cast<float>(bits);
#endif
}

/// The code of the largest finite value.
constexpr unsigned largest_code(FloatFormat format) {
  const unsigned ones = (1U << (format.exponent_bits + format.mantissa_bits)) - 1;
  if (format.specials == FloatFormat::Ieee) return ones - (1U << format.mantissa_bits);
  const bool top_is_nan =
      format.specials == FloatFormat::NanOnly || format.specials == FloatFormat::PowerOfTwo;
  return top_is_nan ? ones - 1 : ones;
}

inline float decode_float(FloatFormat format, unsigned code) {
  constexpr unsigned kInfinity = 0x7f800000;
  constexpr unsigned kNan = 0x7fc00000;
  const unsigned sign_bit = 1U << (format.exponent_bits + format.mantissa_bits);
  const unsigned magnitude = code & (sign_bit - 1);
  const unsigned sign = (code & sign_bit) != 0 ? 0x80000000 : 0;
  if (format.specials == FloatFormat::NanAtMinusZero && code == sign_bit) {
    return float_from_bits(kNan);
  }
  if (magnitude > largest_code(format)) {
    const bool infinite =
        format.specials == FloatFormat::Ieee && magnitude == largest_code(format) + 1;
    return float_from_bits(sign | (infinite ? kInfinity : kNan));
  }
  if (format.specials == FloatFormat::PowerOfTwo && code == 0) return float_from_bits(0x00400000);
  // With the fields in float32's places only the bias is wrong, for subnormals too.
  const float unbiased = float_from_bits(sign | magnitude << (23 - format.mantissa_bits));
  return unbiased * float_from_bits(static_cast<unsigned>(254 - format.bias) << 23);
}

/// Rounds to nearest, ties to even. A value past the largest becomes the largest if `saturate` is
/// set or the format has nothing else, and otherwise infinity or, lacking that, NaN.
inline unsigned encode_float(FloatFormat format, float value, bool saturate) {
  const unsigned sign_bit = 1U << (format.exponent_bits + format.mantissa_bits);
  const unsigned bits = float_to_bits(value) & 0x7fffffff;
  const bool is_signed = format.specials != FloatFormat::PowerOfTwo;
  const unsigned sign = is_signed && float_to_bits(value) != bits ? sign_bit : 0;
  const bool one_zero = format.specials == FloatFormat::NanAtMinusZero;
  unsigned nan = sign | (sign_bit - 1);
  if (one_zero || format.specials == FloatFormat::Finite) nan = sign_bit;
  if (format.specials == FloatFormat::Ieee) {
    nan = sign | (largest_code(format) + 1) | 1U << (format.mantissa_bits - 1);
  }
  if (bits > 0x7f800000) return nan;
  if (!is_signed && bits <= 0x00400000) return 0;

  const int stored_exponent = static_cast<int>(bits >> 23);
  const int exponent = (stored_exponent > 0 ? stored_exponent : 1) - 127 + format.bias;
  const unsigned significand = (bits & 0x7fffff) | (stored_exponent > 0 ? 0x800000 : 0);
  const int shift = 23 - format.mantissa_bits + (exponent < 1 ? 1 - exponent : 0);
  unsigned code = 0;
  if (shift < 26) {
    code = (significand + (1U << (shift - 1)) - 1 + (significand >> shift & 1)) >> shift;
    if (exponent > 1) code += static_cast<unsigned>(exponent - 1) << format.mantissa_bits;
  }
  if (code > largest_code(format)) {
    if (saturate || format.specials == FloatFormat::Finite) return sign | largest_code(format);
    return format.specials == FloatFormat::Ieee ? sign | (largest_code(format) + 1) : nan;
  }
  return one_zero && code == 0 ? 0 : sign | code;
}

}  // namespace subito
