// Elementary functions on float32 vectors, within a few ulp over the whole range, with or without
// fused multiply-add. Included once for each instruction set.
//
// Coefficients come highest power first. Those that are not fractions are minimax fits.
#if defined(SUBITO_CPU_SIMD_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBITO_CPU_SIMD_MATH_INL_H
#undef SUBITO_CPU_SIMD_MATH_INL_H
#else
#define SUBITO_CPU_SIMD_MATH_INL_H
#endif

#include <cmath>
#include <limits>

#include "cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace subito::cpu::HWY_NAMESPACE::math {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();
/// Adding this rounds a small number to an integer, and leaves that in the low bits.
inline constexpr float kRounder = 0x1.8p23F;
/// The first part has so few bits that its product with an exponent is exact.
inline constexpr float kLn2High = 0x1.62e4p-1F;
inline constexpr float kLn2Low = 0x1.7f7d1cp-20F;

template <class... Rest>
HWY_INLINE Vector polynomial(Vector x, float highest, Rest... rest) {
  Vector sum = splat(highest);
  ((sum = hn::MulAdd(sum, x, splat(rest))), ...);
  return sum;
}

/// These keep a NaN in `x`, which `Min` and `Max` do only on some processors.
HWY_INLINE Vector at_most(Vector x, float most) {
  if constexpr (HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3) return hn::Min(splat(most), x);
  return hn::IfThenElse(x > splat(most), splat(most), x);
}
HWY_INLINE Vector at_least(Vector x, float least) {
  return hn::IfThenElse(x < splat(least), splat(least), x);
}

HWY_INLINE Vector power_of_two(IntVector exponent) {
  return as_floats(hn::ShiftLeft<23>(exponent + splat_int(127)));
}

/// `exp(x + tail)` as `2^exponent * (1 + excess)`, for a small `tail`.
struct Exponential {
  HWY_INLINE Exponential(Vector x, Vector tail) {
    const Vector rounded = hn::MulAdd(x, splat(1.44269504F), splat(kRounder));
    const Vector n = rounded - splat(kRounder);
    const Vector r = hn::NegMulAdd(n, splat(kLn2High), x) + hn::NegMulAdd(n, splat(kLn2Low), tail);
    const Vector curve =
        polynomial(r, 0.00139505416F, 0.0083689224F, 0.041666206F, 0.166665182F, 0.5F);
    exponent = as_ints(rounded) - as_ints(splat(kRounder));
    excess = hn::MulAdd(curve, r * r, r);
  }

  IntVector exponent;
  Vector excess;
};

/// Below this in magnitude, the power of two in an exponential is itself a float32.
inline constexpr float kModerateExponent = 86;

/// `factor * exp(x + tail)` for such an `x`.
HWY_INLINE Vector moderate_exp(Vector factor, Vector x, Vector tail) {
  const Exponential e(x, tail);
  return hn::MulAdd(e.excess, factor, factor) * power_of_two(e.exponent);
}

/// The same for any `x`. Only its last step can underflow.
HWY_INLINE Vector scaled_exp(Vector factor, Vector x, Vector tail) {
  if (HWY_LIKELY(hn::AllTrue(Floats(), hn::Abs(x) < splat(kModerateExponent))))
    return moderate_exp(factor, x, tail);
  x = at_most(x, 89);
  // These give zero anyway, and to underflow on the way is slow. Masked scores are all like that.
  const auto vanishes = x < splat(-108);
  const Exponential e(hn::IfThenZeroElse(vanishes, x), tail);
  // In two halves, as the power of two itself may not be a float32.
  const IntVector half = hn::ShiftRight<1>(e.exponent);
  return hn::MulAdd(e.excess, factor, factor) * power_of_two(half) *
         hn::IfThenZeroElse(vanishes, power_of_two(e.exponent - half));
}

HWY_INLINE Vector exp(Vector x) { return scaled_exp(splat(1), x, splat(-0.F)); }

HWY_INLINE Vector expm1(Vector x) {
  const Exponential e(at_least(at_most(x, 89), -20), splat(0));
  const Vector half = power_of_two(e.exponent - splat_int(1));
  const Vector result = splat(2) * hn::MulAdd(half, e.excess, half - splat(0.5F));
  return hn::IfThenElse(hn::Abs(x) < splat(0x1p-25F), x, result);
}

HWY_INLINE Vector log(Vector x) {
  const auto subnormal = x < splat(std::numeric_limits<float>::min());
  const IntVector bits = as_ints(hn::IfThenElse(subnormal, x * splat(0x1p23F), x));
  // x = 2^exponent * (1 + f), with 1 + f between the square roots of 1/2 and 2.
  const IntVector exponent = hn::ShiftRight<23>(bits - as_ints(splat(0.707106781F)));
  const Vector f = as_floats(bits - hn::ShiftLeft<23>(exponent)) - splat(1);
  const Vector n = hn::ConvertTo(Floats(), exponent) - hn::IfThenElseZero(subnormal, splat(23));
  // log(1 + f) = 2 atanh(s), and 2s = f - sf.
  const Vector s = f / (f + splat(2));
  const Vector series = s * s * polynomial(s * s, 2.F / 9, 2.F / 7, 2.F / 5, 2.F / 3);
  const Vector small = hn::NegMulAdd(s, f - series, n * splat(kLn2Low)) + f;
  Vector result = hn::MulAdd(n, splat(kLn2High), small);
  result = hn::IfThenElse(x < splat(kInfinity), result, x);
  result = hn::IfThenElse(x == splat(0), splat(-kInfinity), result);
  return hn::IfThenElse(x < splat(0), hn::NaN(Floats()), result);
}

HWY_INLINE Vector log1p(Vector x) {
  const Vector sum = x + splat(1);
  // What the sum lost to rounding, times the logarithm's slope. It is NaN at -1 and at infinity.
  const Vector lost = (x - (sum - splat(1))) / sum;
  return hn::CopySign(log(sum) + hn::IfThenZeroElse(hn::IsNaN(lost), lost), x);
}

/// `factor / (1 + exp(-x))`.
HWY_INLINE Vector scaled_sigmoid(Vector factor, Vector x) {
  const Vector e = scaled_exp(splat(1), hn::Or(x, hn::SignBit(Floats())), splat(-0.F));
  return hn::IfThenElse(x < splat(0), factor * e, factor) / (splat(1) + e);
}

HWY_INLINE Vector sigmoid(Vector x) { return scaled_sigmoid(splat(1), x); }

HWY_INLINE Vector tanh(Vector x) {
  const Vector a = at_most(hn::Abs(x), 10);
  const Vector s = a * a;
  const Vector curve =
      polynomial(s, -0.00571703678F, 0.0206505787F, -0.0537434965F, 0.133314908F, -0.333332837F);
  const Vector far = splat(1) - splat(2) / (moderate_exp(splat(1), a + a, splat(-0.F)) + splat(1));
  return hn::CopySign(hn::IfThenElse(a < splat(0.625F), hn::MulAdd(curve * s, a, a), far), x);
}

/// `factor * erfc(a / sqrt(kSquareDivisor)) / 2`, for `a >= 0` and a divisor of 1 or 2. That is a
/// Gaussian times a function which is nearly linear in `t`.
template <int kSquareDivisor>
HWY_INLINE Vector scaled_normal_tail(Vector factor, Vector a) {
  constexpr float kKnee = kSquareDivisor == 2 ? 3 : 2.12132034F;
  a = at_most(a, 15);
  const Vector t = splat(kKnee) / (a + splat(kKnee));
  const Vector ratio =
      t * polynomial(t - splat(0.5F), -0.0221277829F, 0.0380813107F, 0.0228957739F, -0.0737724751F,
                     -0.0558941066F, 0.126011908F, 0.30669257F, 0.339554906F, 0.243027896F);
  // The exponential would magnify the square's rounding error, so it gets an exact part and a rest.
  const Vector high = as_floats(as_ints(a) & splat_int(~0xfff));
  const Vector scale = splat(-1.F / kSquareDivisor);
  return scaled_exp(factor * ratio, scale * high * high, scale * (a - high) * (a + high));
}

HWY_INLINE Vector erf(Vector x) {
  const Vector a = hn::Abs(x);
  const Vector curve = polynomial(a * a, 7.8891193e-05F, -0.000802084105F, 0.00518953521F,
                                  -0.0268544443F, 0.112836003F, -0.37612626F, 0.128379166F);
  const Vector far = splat(1) - scaled_normal_tail<1>(splat(2), at_most(a, 5));
  return hn::CopySign(hn::IfThenElse(a < splat(1), hn::MulAdd(curve, a, a), far), x);
}

HWY_INLINE Vector gelu(Vector x) {
  const auto negative = x < splat(0);
  const Vector tail = scaled_normal_tail<2>(hn::IfThenElse(negative, x, splat(1)), hn::Abs(x));
  return hn::IfThenElse(negative, tail, x * (splat(1) - tail));
}

HWY_INLINE Vector gelu_tanh(Vector x) {
  return scaled_sigmoid(x, x * polynomial(x * x, 0.0713548163F, 1.59576912F));
}

/// The angle of a point that is in the first quadrant, and not the origin.
HWY_INLINE Vector angle_of(Vector y, Vector x) {
  // Turned back by none, one or two eighths of a turn, it is within a sixteenth of the axis.
  const auto is_flat = y <= x * splat(0.41421356F);
  const auto is_steep = x < y * splat(0.41421356F);
  const auto pick = [&](Vector flat, Vector between, Vector steep) {
    return hn::IfThenElse(is_flat, flat, hn::IfThenElse(is_steep, steep, between));
  };
  const Vector t = pick(y, y - x, hn::Neg(x)) / pick(x, y + x, y);
  const Vector s = t * t;
  const Vector series =
      polynomial(s, 1.F / 17, -1.F / 15, 1.F / 13, -1.F / 11, 1.F / 9, -1.F / 7, 1.F / 5, -1.F / 3);
  return pick(splat(0), splat(0.785398163F), splat(1.57079633F)) + hn::MulAdd(series * s, t, t);
}

HWY_INLINE Vector atan(Vector x) { return hn::CopySign(angle_of(hn::Abs(x), splat(1)), x); }

HWY_INLINE Vector other_leg(Vector x) { return hn::Sqrt((splat(1) - x) * (splat(1) + x)); }

HWY_INLINE Vector asin(Vector x) { return hn::CopySign(angle_of(hn::Abs(x), other_leg(x)), x); }

HWY_INLINE Vector acos(Vector x) {
  const Vector angle = angle_of(other_leg(x), hn::Abs(x));
  return hn::IfThenElse(x < splat(0), splat(3.14159265F) - angle, angle);
}

/// The sine of `x` plus a number of quarter turns.
template <int kQuarters>
HWY_INLINE Vector sine(Vector x) {
  const Vector rounded = hn::MulAdd(x, splat(0.636619772F), splat(kRounder));
  const Vector n = rounded - splat(kRounder);
  // Pi / 2 in parts of eleven bits, whose products with n are exact up to the limit below.
  Vector r = x;
  for (const float part : {0x1.92p0F, 0x1.fb4p-12F, 0x1.444p-24F, 0x1.68cp-39F, 0x1.1a6264p-54F}) {
    r = hn::NegMulAdd(n, splat(part), r);
  }
  const Vector s = r * r;
  const Vector odd = hn::CopySign(
      hn::MulAdd(polynomial(s, 1.F / 362880, -1.F / 5040, 1.F / 120, -1.F / 6) * s, r, r), r);
  const Vector even = polynomial(s, -1.F / 3628800, 1.F / 40320, -1.F / 720, 1.F / 24, -0.5F, 1.F);
  const IntVector quarter = as_ints(rounded) + splat_int(kQuarters);
  const auto is_even = hn::RebindMask(Floats(), hn::TestBit(quarter, splat_int(1)));
  const Vector sign = as_floats(hn::ShiftLeft<30>(quarter & splat_int(2)));
  const Vector result = hn::Xor(hn::IfThenElse(is_even, even, odd), sign);
  if (HWY_LIKELY(hn::AllTrue(Floats(), hn::Abs(x) < splat(8192)))) return result;

  float given[kLanes];
  float lanes[kLanes];
  store(x, given);
  store(result, lanes);
  for (int64_t i = 0; i < kLanes; ++i) {
    if (!(std::abs(given[i]) < 8192))
      lanes[i] = kQuarters == 0 ? std::sin(given[i]) : std::cos(given[i]);
  }
  return load(lanes);
}

}  // namespace subito::cpu::HWY_NAMESPACE::math
HWY_AFTER_NAMESPACE();

#endif
