#include "cpu/simd/vector_loops.h"

#include <bit>
#include <cstring>
#include <functional>
#include <limits>
#include <numeric>
#include <utility>

#include "base/minifloat.h"
#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/vector_loops.cpp"
#include <hwy/foreach_target.h>
// Highway's other headers come after that one.
#include <hwy/highway.h>

#include "cpu/simd/functions-inl.h"

HWY_BEFORE_NAMESPACE();
namespace subito::cpu::HWY_NAMESPACE {
namespace {

/// On other processors, masked loads and stores are slow or unsafe.
constexpr bool kHasMasks = HWY_TARGET == HWY_AVX3;

/// Walks along the rows of a tile. A repeated column is read from copies, so that one loop serves
/// every mix of operands.
class Reader {
 public:
  /// The most vectors that may be read before `advance`.
  static constexpr int kReach = 2;
  using Copies = float[kReach * kLanes];

  HWY_INLINE Reader(const Tile& tile, Copies& copies)
      : row_(tile.data),
        pitch_(tile.row_pitch),
        step_(tile.column_pitch != 0 ? kLanes : 0),
        copies_(copies) {}

  HWY_INLINE void next_row() {
    at_ = reinterpret_cast<const float*>(row_);
    row_ += pitch_;
    if (step_ == 0) {
      for (int v = 0; v < kReach; ++v) store(splat(*at_), copies_ + v * kLanes);
      at_ = copies_;
    }
  }
  HWY_INLINE Vector peek(int v) const { return load(at_ + v * kLanes); }
  /// These two look `column` elements on.
  HWY_INLINE Vector vector_at(int64_t column) const {
    return load(step_ != 0 ? at_ + column : at_);
  }
  HWY_INLINE float element_at(int64_t column) const { return step_ != 0 ? at_[column] : *at_; }
  /// The next few elements, in the first lanes.
  HWY_INLINE Vector first(int64_t count) const { return load_first(at_, count); }
  HWY_INLINE void advance(int vectors) { at_ += vectors * step_; }
  HWY_INLINE Vector next() { return load(std::exchange(at_, at_ + step_)); }

 private:
  const std::byte* row_;
  int64_t pitch_;
  int64_t step_;
  float* copies_;
  const float* at_ = nullptr;
};

/// A row shorter than a vector goes under a mask or an element at a time. A longer one ends with a
/// vector that overlaps the one before.
template <class Op, size_t... I>
void map(const LoopArguments& arguments) {
  HWY_ALIGN Reader::Copies copies[sizeof...(I)];
  Reader in[] = {Reader(arguments.in[I], copies[I])...};
  const Tile tile = arguments.out;
  const int64_t rows = arguments.rows;
  const int64_t columns = arguments.columns;
  for (int64_t r = 0; r < rows; ++r) {
    (in[I].next_row(), ...);
    float* out = tile.row<float>(r);
    if (HWY_UNLIKELY(columns < kLanes)) {
      if constexpr (kHasMasks) {
        hn::BlendedStore(Op::apply(in[I].first(columns)...), hn::FirstN(Floats(), columns),
                         Floats(), out);
      } else {
        for (int64_t c = 0; c < columns; ++c)
          out[c] = hn::GetLane(Op::apply(splat(in[I].element_at(c))...));
      }
      continue;
    }
    // It is computed first, as `out` may be an operand.
    const Vector last = Op::apply(in[I].vector_at(columns - kLanes)...);
    float* const end = out + columns - kLanes;
    // The functions of several operands are so cheap that the loop itself would be the cost.
    for (; sizeof...(I) > 1 && out + kLanes < end; out += 2 * kLanes) {
      store(Op::apply(in[I].peek(0)...), out);
      store(Op::apply(in[I].peek(1)...), out + kLanes);
      (in[I].advance(2), ...);
    }
    for (; out < end; out += kLanes) store(Op::apply(in[I].next()...), out);
    store(last, end);
  }
}

/// `Outer(Inner(a, b), c)`.
template <Fn Inner, Fn Outer>
struct Pair {
  static HWY_INLINE Vector apply(Vector a, Vector b, Vector c) {
    return Function<Outer>::apply(Function<Inner>::apply(a, b), c);
  }
};

/// The pairs that biases, residuals, norms and clipped activations are made of. A product is never
/// paired with a sum after it, which the compiler would then round only once.
Loop pair(Fn inner, Fn outer) {
  using enum Fn;
  if (inner == Add && outer == Add) return map<Pair<Add, Add>, 0, 1, 2>;
  if (inner == Add && outer == Max) return map<Pair<Add, Max>, 0, 1, 2>;
  if (inner == Sub && outer == Mul) return map<Pair<Sub, Mul>, 0, 1, 2>;
  if (inner == Max && outer == Min) return map<Pair<Max, Min>, 0, 1, 2>;
  if (inner == Min && outer == Mul) return map<Pair<Min, Mul>, 0, 1, 2>;
  return nullptr;
}

Loop function(Fn fn) {
  using enum Fn;
  switch (fn) {
    // The rounding functions of Highway's portable targets are not exact.
#if HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128
    case Floor: return map<Function<Floor>, 0>;
    case Ceil: return map<Function<Ceil>, 0>;
    case Round: return map<Function<Round>, 0>;
#endif
    case Sqrt: return map<Function<Sqrt>, 0>;
    case Exp: return map<Function<Exp>, 0>;
    case Expm1: return map<Function<Expm1>, 0>;
    case Log1p: return map<Function<Log1p>, 0>;
    case Log: return map<Function<Log>, 0>;
    case Sin: return map<Function<Sin>, 0>;
    case Cos: return map<Function<Cos>, 0>;
    case Asin: return map<Function<Asin>, 0>;
    case Acos: return map<Function<Acos>, 0>;
    case Atan: return map<Function<Atan>, 0>;
    case Tanh: return map<Function<Tanh>, 0>;
    case Erf: return map<Function<Erf>, 0>;
    case Sigmoid: return map<Function<Sigmoid>, 0>;
    case Gelu: return map<Function<Gelu>, 0>;
    case GeluTanh: return map<Function<GeluTanh>, 0>;
    case Neg: return map<Function<Neg>, 0>;
    case Abs: return map<Function<Abs>, 0>;
    case Add: return map<Function<Add>, 0, 1>;
    case Sub: return map<Function<Sub>, 0, 1>;
    case Mul: return map<Function<Mul>, 0, 1>;
    case Div: return map<Function<Div>, 0, 1>;
    case Min: return map<Function<Min>, 0, 1>;
    case Max: return map<Function<Max>, 0, 1>;
    default: return nullptr;
  }
}

Loop compare_and_select(Fn compare) {
  if (compare == Fn::Equal) return map<Function<Fn::Equal>, 0, 1, 2, 3>;
  if (compare == Fn::Less) return map<Function<Fn::Less>, 0, 1, 2, 3>;
  return map<Function<Fn::LessEqual>, 0, 1, 2, 3>;
}

template <Fn F>
HWY_INLINE float fold_lanes(Vector x) {
  if constexpr (F == Fn::Add) {
    return hn::GetLane(hn::SumOfLanes(Floats(), x));
  } else if constexpr (F == Fn::Mul) {
    float lanes[kLanes];
    store(x, lanes);
    return std::reduce(lanes, lanes + kLanes, 1.F, std::multiplies());
  } else {
    if (!hn::AllFalse(Floats(), hn::IsNaN(x))) return std::numeric_limits<float>::quiet_NaN();
    return hn::GetLane(F == Fn::Min ? hn::MinOfLanes(Floats(), x) : hn::MaxOfLanes(Floats(), x));
  }
}

template <Fn F>
void fold_rows(const LoopArguments& arguments) {
  using Op = Function<F>;
  constexpr float kExtreme = F == Fn::Min ? math::kInfinity : -math::kInfinity;
  const Vector identity = splat(F == Fn::Add ? 0 : (F == Fn::Mul ? 1 : kExtreme));

  HWY_ALIGN Reader::Copies copies;
  Reader in(arguments.in[0], copies);
  for (int64_t r = 0; r < arguments.rows; ++r) {
    in.next_row();
    Vector total = identity;
    int64_t left = arguments.columns;
    while (left >= 4 * kLanes) {
      // Short runs keep the rounding error of a sum small.
      Vector run = identity;
      for (int i = 0; i < 16 && left >= 4 * kLanes; ++i, left -= 4 * kLanes) {
        const Vector terms[] = {in.next(), in.next(), in.next(), in.next()};
        run =
            Op::apply(run, Op::apply(Op::apply(terms[0], terms[1]), Op::apply(terms[2], terms[3])));
      }
      total = Op::apply(total, run);
    }
    for (; left >= kLanes; left -= kLanes) total = Op::apply(total, in.next());
    if constexpr (kHasMasks) {
      total =
          Op::apply(total, hn::IfThenElse(hn::FirstN(Floats(), left), in.first(left), identity));
      left = 0;
    }

    float result = fold_lanes<F>(total);
    for (int64_t c = 0; c < left; ++c) result = ir::apply<F>(result, in.element_at(c));
    *arguments.out.row<float>(r) = result;
  }
}

Loop fold(Fn fn) {
  if (fn == Fn::Add) return fold_rows<Fn::Add>;
  if (fn == Fn::Mul) return fold_rows<Fn::Mul>;
  return fn == Fn::Min ? fold_rows<Fn::Min> : fold_rows<Fn::Max>;
}

// Each conversion does one vector's worth of elements.

using Codes = hn::Rebind<uint16_t, Floats>;

#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128
// Highway's portable float16 conversions truncate, and know no infinity or NaN.
constexpr FloatFormat kHalf{5, 10, 15, FloatFormat::Ieee};

HWY_INLINE void from_half(const uint16_t* from, float* to) {
  for (int64_t i = 0; i < kLanes; ++i) to[i] = decode_float(kHalf, from[i]);
}

HWY_INLINE void to_half(const float* from, uint16_t* to) {
  for (int64_t i = 0; i < kLanes; ++i)
    to[i] = static_cast<uint16_t>(encode_float(kHalf, from[i], false));
}
#else
using Halves = hn::Rebind<hwy::float16_t, Floats>;

HWY_INLINE void from_half(const uint16_t* from, float* to) {
  store(hn::PromoteTo(Floats(), hn::BitCast(Halves(), hn::LoadU(Codes(), from))), to);
}

HWY_INLINE void to_half(const float* from, uint16_t* to) {
  hn::StoreU(hn::BitCast(Codes(), hn::DemoteTo(Halves(), load(from))), Codes(), to);
}
#endif

HWY_INLINE void from_bfloat(const uint16_t* from, float* to) {
  store(as_floats(hn::ShiftLeft<16>(hn::PromoteTo(Ints(), hn::LoadU(Codes(), from)))), to);
}

HWY_INLINE void to_bfloat(const float* from, uint16_t* to) {
  const Vector x = load(from);
  const IntVector bits = as_ints(x);
  const IntVector to_even = splat_int(0x7fff) + (hn::ShiftRight<16>(bits) & splat_int(1));
  const IntVector quiet_nan = (bits & as_ints(hn::SignBit(Floats()))) | splat_int(0x7fc00000);
  const IntVector rounded =
      hn::IfThenElse(hn::RebindMask(Ints(), hn::IsNaN(x)), quiet_nan, bits + to_even);
  hn::StoreU(hn::DemoteTo(Codes(), hn::ShiftRight<16>(rounded) & splat_int(0xffff)), Codes(), to);
}

template <class Byte>
HWY_INLINE void to_byte(const float* from, uint8_t* to) {
  const hn::Rebind<uint8_t, Ints> bytes;
  const Vector x = load(from);
  if (HWY_LIKELY(hn::AllTrue(Floats(), hn::Abs(x) < splat(0x1p31F)))) {
    hn::StoreU(hn::DemoteTo(bytes, hn::ConvertTo(Ints(), x) & splat_int(0xff)), bytes, to);
  } else {
    for (int64_t i = 0; i < kLanes; ++i) to[i] = ir::convert<Byte>(from[i]);
  }
}

template <int kLowest>
HWY_INLINE void to_nearest_byte(const float* from, uint8_t* to) {
  const hn::Rebind<uint8_t, Ints> bytes;
  const Vector x = load(from);
  const Vector within =
      hn::Min(hn::IfThenElse(x > splat(kLowest), x, splat(kLowest)), splat(kLowest + 255));
  // Floats of this size are integers, so the sum rounds, and has the byte in its last bits.
  hn::StoreU(hn::DemoteTo(bytes, as_ints(within + splat(0x1.8p23F)) & splat_int(0xff)), bytes, to);
}

template <class From, class To, void (*kConvert)(const From*, To*)>
void convert_rows(const LoopArguments& arguments) {
  const Tile in = arguments.in[0];
  const int64_t columns = arguments.columns;
  for (int64_t r = 0; r < arguments.rows; ++r) {
    To* out = arguments.out.row<To>(r);
    int64_t c = 0;
    if (in.column_pitch != 0) {
      for (; c + kLanes <= columns; c += kLanes) kConvert(in.row<From>(r) + c, out + c);
    }
    for (; c < columns; c += kLanes) {
      const int64_t count = HWY_MIN(columns - c, kLanes);
      From given[kLanes] = {};
      To converted[kLanes];
      for (int64_t i = 0; i < count; ++i) std::memcpy(given + i, in.at(r, c + i), sizeof(From));
      kConvert(given, converted);
      std::memcpy(out + c, converted, count * sizeof(To));
    }
  }
}

Loop convert(DType from, DType to) {
  using enum DType;
  if (from == Float16 && to == Float32) return convert_rows<uint16_t, float, from_half>;
  if (from == Float32 && to == Float16) return convert_rows<float, uint16_t, to_half>;
  if (from == BFloat16 && to == Float32) return convert_rows<uint16_t, float, from_bfloat>;
  if (from == Float32 && to == BFloat16) return convert_rows<float, uint16_t, to_bfloat>;
  if (from == Float32 && to == UInt8) return convert_rows<float, uint8_t, to_byte<uint8_t>>;
  if (from == Float32 && to == Int8) return convert_rows<float, uint8_t, to_byte<int8_t>>;
  return nullptr;
}

Loop round_to_byte(DType to) {
  return to == DType::Int8 ? convert_rows<float, uint8_t, to_nearest_byte<-128>>
                           : convert_rows<float, uint8_t, to_nearest_byte<0>>;
}

/// Covers each row with chunks, of which the last overlaps the one before.
template <int64_t kChunk>
void copy_chunks(int64_t rows, int64_t width, Tile from, Tile to) {
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t next = 0; next < width; next += kChunk) {
      const int64_t at = HWY_MIN(next, width - kChunk);
      std::memcpy(to.at(r) + at, from.at(r) + at, kChunk);
    }
  }
}

void copy_rows(int64_t rows, int64_t width, Tile from, Tile to) {
  if (width < 4 || width > 512) {
    for (int64_t r = 0; r < rows; ++r) std::memcpy(to.at(r), from.at(r), width);
  } else if (width < 32) {
    copy_chunks<4>(rows, width, from, to);
  } else {
    copy_chunks<32>(rows, width, from, to);
  }
}

#if HWY_TARGET == HWY_SCALAR
template <class T>
constexpr int kSquare = 1;

template <class T>
HWY_INLINE void transpose_square(Tile from, Tile to) {
  std::memcpy(to.data, from.data, sizeof(T));
}
#else
template <class T>
constexpr int kSquare = 16 / sizeof(T);

/// Each round interleaves the first half of the lines with the second, which moves one bit of an
/// element's line number into its place in the line.
template <class T>
HWY_INLINE void transpose_square(Tile from, Tile to) {
  constexpr int kSide = kSquare<T>;
  const hn::Full128<uint8_t> bytes;
  const hn::Full128<T> tag;
  hn::Vec<decltype(tag)> lines[kSide];
#pragma GCC unroll 16
  for (int c = 0; c < kSide; ++c)
    lines[c] = hn::BitCast(tag, hn::LoadU(bytes, reinterpret_cast<const uint8_t*>(from.at(0, c))));
#pragma GCC unroll 4
  for (int round = 0; round < std::countr_zero(unsigned{kSide}); ++round) {
    hn::Vec<decltype(tag)> next[kSide];
#pragma GCC unroll 8
    for (int i = 0; i < kSide / 2; ++i) {
      next[2 * i] = hn::InterleaveLower(tag, lines[i], lines[i + kSide / 2]);
      next[2 * i + 1] = hn::InterleaveUpper(tag, lines[i], lines[i + kSide / 2]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kSide; ++i) lines[i] = next[i];
  }
#pragma GCC unroll 16
  for (int r = 0; r < kSide; ++r)
    hn::StoreU(hn::BitCast(bytes, lines[r]), bytes, to.row<uint8_t>(r));
}
#endif

/// The last square along each axis may overlap the one before.
template <class T>
bool transpose_squares(int64_t rows, int64_t columns, Tile from, Tile to) {
  constexpr int64_t kSide = kSquare<T>;
  // In bands a cache line high, so that each line that is read is used up at once.
  constexpr int64_t kBand = 64 / sizeof(T);
  if (rows < kSide || columns < kSide) return false;
  for (int64_t band = 0; band < rows; band += kBand) {
    for (int64_t left = 0; left < columns; left += kSide) {
      const int64_t c = HWY_MIN(left, columns - kSide);
      for (int64_t top = band; top < HWY_MIN(band + kBand, rows); top += kSide) {
        const int64_t r = HWY_MIN(top, rows - kSide);
        transpose_square<T>(from.from(r, c), to.from(r, c));
      }
    }
  }
  return true;
}

bool transpose(int64_t size, int64_t rows, int64_t columns, Tile from, Tile to) {
  switch (size) {
    case 1: return transpose_squares<uint8_t>(rows, columns, from, to);
    case 2: return transpose_squares<uint16_t>(rows, columns, from, to);
    case 4: return transpose_squares<uint32_t>(rows, columns, from, to);
    default: return false;
  }
}

constexpr VectorLoops kLoops{
    function,           pair,      fold,
    compare_and_select, convert,   round_to_byte,
    copy_rows,          transpose, HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3};

}  // namespace

const VectorLoops* loops_of_target() { return &kLoops; }

}  // namespace subito::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace subito::cpu {

HWY_EXPORT(loops_of_target);

const VectorLoops& vector_loops() { return *HWY_DYNAMIC_DISPATCH(loops_of_target)(); }

}  // namespace subito::cpu
#endif
