// The scalar functions of `Pointwise`, defined once for the host compiler and for NVRTC.
// None of them traps or has undefined behaviour, whatever the operands.
#pragma once

#ifndef __CUDACC_RTC__
#include <math.h>  // NOLINT(modernize-deprecated-headers): NVRTC has these names globally.
#endif

namespace subito::ir {

enum class Fn {
  // One float operand.
  Floor,
  Ceil,
  Round,
  Sqrt,
  Exp,
  Expm1,
  Log,
  Log1p,
  Sin,
  Cos,
  Tan,
  Asin,
  Acos,
  Atan,
  Sinh,
  Cosh,
  Tanh,
  Asinh,
  Acosh,
  Atanh,
  Erf,
  Sigmoid,
  Gelu,
  GeluTanh,
  // One number. `Not` takes a bool or an integer.
  Neg,
  Abs,
  Not,
  // Two numbers. Integers wrap; `Div` truncates; dividing an integer by zero gives zero. `Rem` has
  // the sign of the dividend and `Mod` that of the divisor. `Min` and `Max` pass NaN on.
  Add,
  Sub,
  Mul,
  Div,
  Rem,
  Mod,
  Pow,
  Min,
  Max,
  // Two bools or integers. A shift by the type's width or more shifts every bit out.
  And,
  Or,
  Xor,
  ShiftLeft,
  ShiftRight,
  // Two of any type, giving a bool.
  Equal,
  Less,
  LessEqual,
  // A bool and two of any type.
  Select,
};

template <class T>
inline constexpr bool kIsFloat = false;
template <>
inline constexpr bool kIsFloat<float> = true;
template <>
inline constexpr bool kIsFloat<double> = true;
template <class T>
inline constexpr bool kIsBool = false;
template <>
inline constexpr bool kIsBool<bool> = true;
template <class T>
inline constexpr bool kIsSigned = static_cast<T>(-1) < static_cast<T>(0);

/// Integer arithmetic goes through this type, where overflow wraps.
using Wrapping = unsigned long long;

template <Fn F, class T>
T apply(T x) {
  if constexpr (F == Fn::Floor)
    return ::floor(x);
  else if constexpr (F == Fn::Ceil)
    return ::ceil(x);
  else if constexpr (F == Fn::Round)
    return ::rint(x);
  else if constexpr (F == Fn::Sqrt)
    return ::sqrt(x);
  else if constexpr (F == Fn::Exp)
    return ::exp(x);
  else if constexpr (F == Fn::Expm1)
    return ::expm1(x);
  else if constexpr (F == Fn::Log)
    return ::log(x);
  else if constexpr (F == Fn::Log1p)
    return ::log1p(x);
  else if constexpr (F == Fn::Sin)
    return ::sin(x);
  else if constexpr (F == Fn::Cos)
    return ::cos(x);
  else if constexpr (F == Fn::Tan)
    return ::tan(x);
  else if constexpr (F == Fn::Asin)
    return ::asin(x);
  else if constexpr (F == Fn::Acos)
    return ::acos(x);
  else if constexpr (F == Fn::Atan)
    return ::atan(x);
  else if constexpr (F == Fn::Sinh)
    return ::sinh(x);
  else if constexpr (F == Fn::Cosh)
    return ::cosh(x);
  else if constexpr (F == Fn::Tanh)
    return ::tanh(x);
  else if constexpr (F == Fn::Asinh)
    return ::asinh(x);
  else if constexpr (F == Fn::Acosh)
    return ::acosh(x);
  else if constexpr (F == Fn::Atanh)
    return ::atanh(x);
  else if constexpr (F == Fn::Erf)
    return ::erf(x);
  else if constexpr (F == Fn::Sigmoid)
    return 1 / (1 + ::exp(-x));
  else if constexpr (F == Fn::Gelu)
    return T(0.5) * x * (1 + ::erf(x * T(0.70710678118654752)));
  else if constexpr (F == Fn::GeluTanh) {
    return T(0.5) * x * (1 + ::tanh(T(0.79788456080286536) * x * (1 + T(0.044715) * x * x)));
  } else if constexpr (F == Fn::Not) {
    if constexpr (kIsBool<T>)
      return !x;
    else
      return static_cast<T>(~x);
  } else if constexpr (kIsFloat<T>) {
    return F == Fn::Neg ? -x : ::fabs(x);
  } else {
    return F == Fn::Neg || (kIsSigned<T> && x < T(0)) ? static_cast<T>(0 - Wrapping(x)) : x;
  }
}

/// A negative exponent gives the truncated real result: 0, unless the base is 1 or -1.
template <class T>
T integer_power(T base, T exponent) {
  if constexpr (kIsSigned<T>) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
  }
  Wrapping result = 1;
  auto square = Wrapping(base);
  for (auto rest = Wrapping(exponent); rest != 0; rest >>= 1, square *= square) {
    if ((rest & 1) != 0) result *= square;
  }
  return static_cast<T>(result);
}

template <Fn F, class T>
auto apply(T a, T b) {
  if constexpr (F == Fn::Equal)
    return a == b;
  else if constexpr (F == Fn::Less)
    return a < b;
  else if constexpr (F == Fn::LessEqual)
    return a <= b;
  else if constexpr (F == Fn::Min)
    return a < b || a != a ? a : b;  // NOLINT(misc-redundant-expression)
  else if constexpr (F == Fn::Max)
    return a > b || a != a ? a : b;  // NOLINT(misc-redundant-expression)
  else if constexpr (F == Fn::Mod) {
    const T rest = apply<Fn::Rem>(a, b);
    if constexpr (kIsFloat<T>) {
      if (rest == 0) return ::copysign(T(0), b);
    }
    return kIsSigned<T> && rest != 0 && (rest < 0) != (b < 0) ? static_cast<T>(rest + b) : rest;
  } else if constexpr (kIsFloat<T>) {
    if constexpr (F == Fn::Add)
      return a + b;
    else if constexpr (F == Fn::Sub)
      return a - b;
    else if constexpr (F == Fn::Mul)
      return a * b;
    else if constexpr (F == Fn::Div)
      return a / b;
    else if constexpr (F == Fn::Rem)
      return ::fmod(a, b);
    else
      return ::pow(a, b);
  } else if constexpr (F == Fn::Add)
    return static_cast<T>(Wrapping(a) + Wrapping(b));
  else if constexpr (F == Fn::Sub)
    return static_cast<T>(Wrapping(a) - Wrapping(b));
  else if constexpr (F == Fn::Mul)
    return static_cast<T>(Wrapping(a) * Wrapping(b));
  else if constexpr (F == Fn::Div || F == Fn::Rem) {
    if (b == 0) return T(0);
    if (kIsSigned<T> && b == static_cast<T>(-1)) return F == Fn::Div ? apply<Fn::Neg>(a) : T(0);
    return static_cast<T>(F == Fn::Div ? a / b : a % b);
  } else if constexpr (F == Fn::Pow)
    return integer_power(a, b);
  else if constexpr (F == Fn::And)
    return static_cast<T>(a & b);
  else if constexpr (F == Fn::Or)
    return static_cast<T>(a | b);
  else if constexpr (F == Fn::Xor)
    return static_cast<T>(a ^ b);
  else if constexpr (F == Fn::ShiftLeft) {
    return Wrapping(b) < 8 * sizeof(T) ? static_cast<T>(Wrapping(a) << b) : T(0);
  } else {
    if (Wrapping(b) < 8 * sizeof(T)) return static_cast<T>(a >> b);
    return static_cast<T>(kIsSigned<T> && a < T(0) ? -1 : 0);
  }
}

/// `Cast` between register types. A float that an integer type cannot hold goes through int64,
/// where it saturates and NaN is zero, and then wraps.
template <class To, class From>
To convert(From x) {
  if constexpr (kIsFloat<From> && !kIsFloat<To> && !kIsBool<To>) {
    constexpr From kLimit = 9223372036854775808.0;
    if (x >= kLimit) {
      if constexpr (kIsSigned<To>)
        return static_cast<To>(~Wrapping(0) >> 1);
      else
        return static_cast<To>(x < 2 * kLimit ? Wrapping(x) : ~Wrapping(0));
    }
    if (x > -kLimit) return static_cast<To>(static_cast<long long>(x));
    return static_cast<To>(x == x ? Wrapping(1) << 63 : 0);  // NOLINT(misc-redundant-expression)
  } else {
    return static_cast<To>(x);
  }
}

}  // namespace subito::ir
