// The pointwise functions on float32 vectors. Included once for each instruction set.
#if defined(SUBITO_CPU_SIMD_FUNCTIONS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBITO_CPU_SIMD_FUNCTIONS_INL_H
#undef SUBITO_CPU_SIMD_FUNCTIONS_INL_H
#else
#define SUBITO_CPU_SIMD_FUNCTIONS_INL_H
#endif

#include "cpu/simd/lanes-inl.h"
#include "cpu/simd/math-inl.h"
#include "ir/scalar.h"

HWY_BEFORE_NAMESPACE();
namespace subito::cpu::HWY_NAMESPACE {

using ir::Fn;

/// `ir::apply` on vectors.
template <Fn F>
struct Function {
  static HWY_INLINE Vector apply(Vector x) {
    if constexpr (F == Fn::Floor)
      return hn::CopySign(hn::Floor(x), x);
    else if constexpr (F == Fn::Ceil)
      return hn::CopySign(hn::Ceil(x), x);
    else if constexpr (F == Fn::Round)
      return hn::Round(x);
    else if constexpr (F == Fn::Sqrt)
      return hn::Sqrt(x);
    else if constexpr (F == Fn::Exp)
      return math::exp(x);
    else if constexpr (F == Fn::Expm1)
      return math::expm1(x);
    else if constexpr (F == Fn::Log1p)
      return math::log1p(x);
    else if constexpr (F == Fn::Log)
      return math::log(x);
    else if constexpr (F == Fn::Sin)
      return math::sine<0>(x);
    else if constexpr (F == Fn::Cos)
      return math::sine<1>(x);
    else if constexpr (F == Fn::Asin)
      return math::asin(x);
    else if constexpr (F == Fn::Acos)
      return math::acos(x);
    else if constexpr (F == Fn::Atan)
      return math::atan(x);
    else if constexpr (F == Fn::Tanh)
      return math::tanh(x);
    else if constexpr (F == Fn::Erf)
      return math::erf(x);
    else if constexpr (F == Fn::Sigmoid)
      return math::sigmoid(x);
    else if constexpr (F == Fn::Gelu)
      return math::gelu(x);
    else if constexpr (F == Fn::GeluTanh)
      return math::gelu_tanh(x);
    else if constexpr (F == Fn::Neg)
      return hn::Neg(x);
    else
      return hn::AndNot(hn::SignBit(Floats()), x);
  }

  static HWY_INLINE Vector apply(Vector a, Vector b) {
    if constexpr (F == Fn::Add)
      return a + b;
    else if constexpr (F == Fn::Sub)
      return a - b;
    else if constexpr (F == Fn::Mul)
      return a * b;
    else if constexpr (F == Fn::Div)
      return a / b;
    else if constexpr (HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3) {
      // These instructions give their second operand unless the comparison holds.
      return hn::IfThenElse(hn::IsNaN(a), a, F == Fn::Min ? hn::Min(a, b) : hn::Max(a, b));
    } else {
      return hn::IfThenElse(hn::Or(F == Fn::Min ? a < b : a > b, hn::IsNaN(a)), a, b);
    }
  }

  static HWY_INLINE Vector apply(Vector a, Vector b, Vector yes, Vector no) {
    if constexpr (F == Fn::Equal)
      return hn::IfThenElse(a == b, yes, no);
    else
      return hn::IfThenElse(F == Fn::Less ? a < b : a <= b, yes, no);
  }
};

}  // namespace subito::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
