// What every kernel uses: element types, vector loads and stores, division and launch ordering.
#pragma once

#include "base/minifloat.h"
#include "cuda/kernels/problems.h"
#include "ir/scalar.h"

namespace subito::cuda {

using ir::apply;
using ir::convert;
using ir::Fn;

template <class A, class B>
inline constexpr bool kSame = false;
template <class A>
inline constexpr bool kSame<A, A> = true;

template <class To, class From>
To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

template <class T>
constexpr T least(T a, T b) {
  return a < b ? a : b;
}

inline i64 quotient(i64 n, u64 magic, u64 shift) { return __umul64hi(2 * n, magic) >> shift; }

/// Returns `n % by` and leaves `n / by` in `n`: one step of taking an index apart.
inline i64 peel(i64& n, const Divisor& by) {
  const i64 whole = n;
  n = quotient(n, by.magic, by.shift);
  return whole - n * by.value;
}

inline int peel(int& n, const SmallDivisor& by) {
  const int whole = n;
  n = __umulhi(2U * n, by.magic) >> by.shift;
  return whole - n * by.value;
}

/// On Hopper a kernel starts while the one before it still runs. Until this call it may touch only
/// constants, and every kernel must make it. Letting the next one start only now keeps the overlap
/// to two kernels.
inline void await_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

/// For a kernel that is over at once, and so would give the next no time to fetch anything.
inline void let_next_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// Types as they lie in memory. `widen` gives the register type and `narrow` takes it back.

struct Half {
  unsigned short bits;
};
struct BFloat {
  unsigned short bits;
};
template <int Exponent, int Mantissa, int Bias, int Specials>
struct Mini {
  static constexpr FloatFormat format() {
    return {Exponent, Mantissa, Bias, static_cast<FloatFormat::Specials>(Specials)};
  }
  unsigned char bits;
};

using E4m3 = Mini<4, 3, 7, FloatFormat::NanOnly>;

template <class T>
T widen(T x) {
  return x;
}
inline float widen(Half x) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}
inline float widen(BFloat x) { return __uint_as_float(static_cast<unsigned>(x.bits) << 16); }
template <int... Format>
float widen(Mini<Format...> x) {
  return decode_float(x.format(), x.bits);
}

#if __CUDA_ARCH__ >= 890
inline float widen(E4m3 x) {
  unsigned pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(static_cast<unsigned short>(x.bits)));
  return widen(Half{static_cast<unsigned short>(pair)});
}

inline unsigned short saturate_pair_to_e4m3(float low, float high) {
  unsigned short pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
}
#endif

template <class T>
using Register = decltype(widen(T{}));

/// What products of `T` add up in: for bytes, an int.
template <class T>
using Accumulator = decltype(+Register<T>{});

/// `Cast::Mode::Round`. Floats near the constant are integers, so the sum rounds.
template <class T>
T round_to_byte(float x) {
  constexpr float kLowest = ir::kIsSigned<T> ? -128 : 0;
  return static_cast<T>(__float_as_int(fminf(fmaxf(x, kLowest), kLowest + 255) + 0x1.8p23F));
}

/// The same the other way. The instruction for it is several times slower.
inline float byte_to_float(int byte) { return __int_as_float(0x4b400000 + byte) - 0x1.8p23F; }

template <class T, bool Saturate = false>
T narrow(Register<T> x) {
  if constexpr (kSame<T, Register<T>>) {
    return x;
  } else if constexpr (kSame<T, Half>) {
    if (Saturate) return {static_cast<unsigned short>(encode_float({5, 10, 15}, x, true))};
    Half rounded;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(rounded.bits) : "f"(x));
    return rounded;
  } else if constexpr (kSame<T, BFloat>) {
#if __CUDA_ARCH__ >= 800
    if (!Saturate) {
      BFloat rounded;
      asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(rounded.bits) : "f"(x));
      return rounded;
    }
#endif
    return {static_cast<unsigned short>(encode_float({8, 7, 127}, x, Saturate))};
  } else {
#if __CUDA_ARCH__ >= 890
    if constexpr (kSame<T, E4m3> && Saturate)
      return {static_cast<unsigned char>(saturate_pair_to_e4m3(x, 0))};
#endif
    return {static_cast<unsigned char>(encode_float(T::format(), x, Saturate))};
  }
}

template <class T>
unsigned narrow_pair(float low, float high) {
#if __CUDA_ARCH__ >= 800
  unsigned pair;
  if constexpr (kSame<T, Half>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
#else
  return narrow<T>(low).bits | static_cast<unsigned>(narrow<T>(high).bits) << 16;
#endif
}

/// `N` neighbouring elements. Narrow ones stay packed in words until they are used.
template <class T, int N>
struct alignas(least<int>(sizeof(T) * N, 16)) Pack {
  static constexpr int kPerWord = sizeof(T) < 4 && sizeof(T) * N >= 4 ? 4 / sizeof(T) : 1;
  template <int PerWord, class Whole>
  struct WordOf {
    using Type = unsigned;
  };
  template <class Whole>
  struct WordOf<1, Whole> {
    using Type = Whole;
  };
  typename WordOf<kPerWord, T>::Type words[N / kPerWord];

  Register<T> operator[](int i) const {
    if constexpr (kPerWord == 1) {
      return widen(words[i]);
    } else if constexpr (sizeof(T) == 2) {
      return widen(bit_cast<T>(static_cast<unsigned short>(words[i / 2] >> (i % 2 * 16))));
    } else {
      return widen(bit_cast<T>(static_cast<unsigned char>(words[i / 4] >> (i % 4 * 8))));
    }
  }

  /// The element must still be zero.
  void set(int i, T x) {
    if constexpr (kPerWord == 1) {
      words[i] = x;
    } else if constexpr (sizeof(T) == 2) {
      words[i / 2] |= static_cast<unsigned>(bit_cast<unsigned short>(x)) << (i % 2 * 16);
    } else {
      words[i / 4] |= static_cast<unsigned>(bit_cast<unsigned char>(x)) << (i % 4 * 8);
    }
  }
};

/// The first `count` of `N` elements, `stride` apart. The rest are zero.
template <int N, class T>
Pack<T, N> load_strided(const T* from, i64 stride, int count) {
  Pack<T, N> pack{};
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (i < count) pack.set(i, from[i * stride]);
  }
  return pack;
}

/// `from` is aligned for the whole pack.
template <int N, class T>
Pack<T, N> load(const T* from, int count = N) {
  return count == N ? *reinterpret_cast<const Pack<T, N>*>(from) : load_strided<N>(from, 1, count);
}

template <bool Saturate = false, int N, class T>
void store_strided(T* to, i64 stride, int count, const Register<T> (&values)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (i < count) to[i * stride] = narrow<T, Saturate>(values[i]);
  }
}

/// Left to itself, NVRTC often stores a pack one word at a time, which is up to twice as slow.
template <class T, int N>
void store_whole(T* global, const Pack<T, N>& pack) {
  if constexpr (sizeof pack < 8) {
    *reinterpret_cast<Pack<T, N>*>(global) = pack;
  } else {
    const auto all = bit_cast<Pack<unsigned, sizeof pack / 4>>(pack);
#pragma unroll
    for (int i = 0; i < sizeof pack / 4; i += 4) {
      const u64 to = __cvta_generic_to_global(global) + 4 * i;
      const unsigned* const word = all.words + i;
      if constexpr (sizeof pack == 8) {
        asm volatile("st.global.v2.b32 [%0], {%1, %2};" ::"l"(to), "r"(word[0]), "r"(word[1])
                     : "memory");
      } else {
        asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(word[0]),
                     "r"(word[1]), "r"(word[2]), "r"(word[3])
                     : "memory");
      }
    }
  }
}

/// `to` is in global memory, and aligned for all `N`.
template <bool Saturate = false, int N, class T>
void store(T* to, int count, const Register<T> (&values)[N]) {
  if (count < N) return store_strided<Saturate>(to, 1, count, values);
  Pack<T, N> pack{};
  if constexpr (N >= 2 && !Saturate && (kSame<T, Half> || kSame<T, BFloat>)) {
#pragma unroll
    for (int i = 0; i < N; i += 2) pack.words[i / 2] = narrow_pair<T>(values[i], values[i + 1]);
#if __CUDA_ARCH__ >= 890
  } else if constexpr (N >= 4 && Saturate && kSame<T, E4m3>) {
#pragma unroll
    for (int i = 0; i < N; i += 2) {
      pack.words[i / 4] |= static_cast<unsigned>(saturate_pair_to_e4m3(values[i], values[i + 1]))
                           << (i % 4 * 8);
    }
#endif
  } else {
#pragma unroll
    for (int i = 0; i < N; ++i) pack.set(i, narrow<T, Saturate>(values[i]));
  }
  store_whole(to, pack);
}

/// The same with `round_to_byte`.
template <int N, class T>
void store_rounded(T* to, int count, const float (&values)[N]) {
#if __CUDA_ARCH__ >= 890
  // The assembler makes one instruction of two conversions and their packing.
  if constexpr (N >= 4) {
    if (count == N) {
      const auto rounded = [&](int i) {
        return __float2int_rn(ir::kIsSigned<T> ? fmaxf(values[i], -128) : values[i]);
      };
      Pack<T, N> pack{};
#pragma unroll
      for (int i = N - 2; i >= 0; i -= 2) {
        unsigned& word = pack.words[i / 4];
        if constexpr (ir::kIsSigned<T>) {
          asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %0;"
              : "+r"(word)
              : "r"(rounded(i + 1)), "r"(rounded(i)));
        } else {
          asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;"
              : "+r"(word)
              : "r"(rounded(i + 1)), "r"(rounded(i)));
        }
      }
      return store_whole(to, pack);
    }
  }
#endif
  T bytes[N];
#pragma unroll
  for (int i = 0; i < N; ++i) bytes[i] = round_to_byte<T>(values[i]);
  store(to, count, bytes);
}

/// The identity of a fold with `F`.
template <Fn F, class T>
T identity() {
  if constexpr (F == Fn::Add || F == Fn::Mul) {
    return T(F == Fn::Mul);
  } else if constexpr (ir::kIsFloat<T>) {
    return __uint_as_float(F == Fn::Min ? 0x7f800000 : 0xff800000);
  } else {
    constexpr T kLargest = static_cast<T>(~0ULL >> (64 - 8 * sizeof(T) + ir::kIsSigned<T>));
    return F == Fn::Min ? kLargest : static_cast<T>(ir::kIsSigned<T> ? -kLargest - 1 : 0);
  }
}

/// The value of the lane whose number differs from this one's by the bits of `mask`.
template <class T>
T exchange(T value, int mask) {
  if constexpr (sizeof(T) < 4) {
    return static_cast<T>(__shfl_xor_sync(~0U, static_cast<int>(value), mask));
  } else {
    return __shfl_xor_sync(~0U, value, mask);
  }
}

/// `apply`, with the GPU's own instruction where it gives the same answer.
template <Fn F, class... Operands>
auto exact(Operands... operands) {
  if constexpr ((F == Fn::Min || F == Fn::Max) && __CUDA_ARCH__ >= 800 &&
                (kSame<Operands, float> && ...)) {
    const float x[] = {operands...};
    float result;
    if (F == Fn::Min) asm("min.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(x[0]), "f"(x[1]));
    if (F == Fn::Max) asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(x[0]), "f"(x[1]));
    return result;
  } else {
    return apply<F>(operands...);
  }
}

inline float quick_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

/// 1 / (1 + 2^x).
inline float quick_logistic(float x) {
  x = 1 + quick_exp2(x);
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

inline constexpr float kLog2E = 1.44269504F;

/// `apply` to within 4e-6, for values that TF32 or float16 has already rounded to 5e-4.
template <Fn F, class... Operands>
auto quick(Operands... operands) {
  if constexpr ((kSame<Operands, float> && ...) &&
                (F == Fn::Div || F == Fn::Sigmoid || F == Fn::Gelu || F == Fn::GeluTanh)) {
    const float all[] = {operands..., 0};
    float x = all[0];
    const float y = x * x;
    if (F == Fn::Sigmoid) return quick_logistic(-kLog2E * x);
    if (F == Fn::GeluTanh) return x * quick_logistic(x * (-2.30220819F - 0.102943240F * y));
    if (F == Fn::Gelu) {
      // A minimax fit to the logit of the normal distribution. It is monotonic, so it saturates.
      const float high = 3.62047563e-4F + y * (8.7909797e-5F - 3.21037914e-6F * y);
      return x * quick_logistic(x * (-2.30204378F + y * (-0.105229976F + y * high)));
    }
    asm("div.full.f32 %0, %0, %1;" : "+f"(x) : "f"(all[1]));
    return x;
  } else {
    return exact<F>(operands...);
  }
}

}  // namespace subito::cuda
