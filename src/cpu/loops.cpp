// The loops for every type, from the definitions in ir/scalar.h. Where simd/ has one, that is used.
#include "cpu/loops.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <span>
#include <type_traits>
#include <utility>

#include "base/dtype.h"
#include "cpu/register_types.h"
#include "cpu/simd/vector_loops.h"

namespace subito::cpu {
namespace {

using ir::Fn;

/// The innermost loop of a function, on `count` adjacent elements of everything.
using Operands = std::array<const std::byte*, 3>;
using Run = void (*)(int64_t count, std::byte* out, const Operands& in, DType narrow);

/// Cuts a tile into runs, and gives them copies of repeated columns. So each function is compiled
/// as one plain loop, which the compiler can vectorise.
void map_runs(const LoopArguments& arguments, Run run, int64_t out_size,
              std::initializer_list<int64_t> in_sizes) {
  constexpr int64_t kCopies = 256;
  std::array<std::array<uint64_t, kCopies>, 3> copies;
  const std::span<const Tile> tiles(arguments.in.data(), in_sizes.size());
  const auto repeats = [&](const Tile& tile) {
    return tile.column_pitch == 0 && arguments.columns > 1;
  };
  const int64_t width = std::ranges::any_of(tiles, repeats) ? std::min(arguments.columns, kCopies)
                                                            : arguments.columns;
  Operands in{};
  for (int64_t r = 0; r < arguments.rows; ++r) {
    for (int64_t c = 0; c < arguments.columns; c += width) {
      for (size_t k = 0; k < tiles.size(); ++k) {
        if (!repeats(tiles[k])) {
          in[k] = tiles[k].at(r, c);
        } else if (c == 0 && (r == 0 || tiles[k].row_pitch != 0)) {
          const Tile row{reinterpret_cast<std::byte*>(copies[k].data()), 0, std::data(in_sizes)[k]};
          copy_tile(row.column_pitch, 1, width, tiles[k].from(r), row);
          in[k] = row.data;
        }
      }
      run(std::min(width, arguments.columns - c), arguments.out.at(r) + c * out_size, in,
          arguments.narrow);
    }
  }
}

template <class Out, class... In, class Function>
void apply_each(int64_t count, Out* out, Function function, const In*... in) {
  // Says that `out` is an operand exactly or not at all, which spares a test for overlap.
#pragma GCC ivdep
  for (int64_t i = 0; i < count; ++i) out[i] = function(in[i]...);
}

template <class Body, class... Arguments>
auto call(Arguments... arguments) {
  return Body()(arguments...);
}

#if defined(__x86_64__) && defined(__GNUC__)
template <class Body, class... Arguments>
[[gnu::target("avx2"), gnu::flatten]] auto call_with_avx2(Arguments... arguments) {
  return Body()(arguments...);
}
#endif

/// The function that runs a `Body`, which captures nothing. One that `kIsCommon` is compiled for
/// AVX2 as well: x86's baseline cannot multiply, compare or narrow vectors of most integers.
template <bool kIsCommon, class Body, class... Arguments>
decltype(&call<Body, Arguments...>) compiled() {
#if defined(__x86_64__) && defined(__GNUC__)
  if constexpr (kIsCommon) {
    if (vector_loops().has_avx2) return call_with_avx2<Body, Arguments...>;
  }
#endif
  return call<Body, Arguments...>;
}

/// The loop that applies a `Function`, which captures nothing.
template <bool kIsCommon, class... In, class Function>
void map(const LoopArguments& arguments, Function) {
  using Out = decltype(Function()(In{}...));
  const auto body = [](int64_t count, std::byte* out, const Operands& in, DType) {
    [&]<size_t... I>(std::index_sequence<I...>) {
      apply_each(count, reinterpret_cast<Out*>(out), Function(),
                 reinterpret_cast<const In*>(in[I])...);
    }(std::index_sequence_for<In...>());
  };
  const Run run =
      compiled<kIsCommon, decltype(body), int64_t, std::byte*, const Operands&, DType>();
  map_runs(arguments, run, sizeof(Out), {sizeof(In)...});
}

/// The types of indices, of quantised sums and of keys.
template <class T>
constexpr bool kIsWideInteger = !ir::kIsFloat<T> && sizeof(T) >= 4;

template <Fn F, class T>
void unary(const LoopArguments& arguments) {
  map<kIsWideInteger<T>, T>(arguments, [](T x) { return ir::apply<F>(x); });
}

template <Fn F, class T>
void binary(const LoopArguments& arguments) {
  constexpr bool kIsScalar = F == Fn::Div || F == Fn::Rem || F == Fn::Mod || F == Fn::Pow;
  constexpr bool kIsCommon =
      std::is_same_v<T, float> ? F >= Fn::Equal : kIsWideInteger<T> && !kIsScalar;
  map<kIsCommon, T, T>(arguments, [](T a, T b) { return ir::apply<F>(a, b); });
}

/// A selection whose condition is the same along each row.
void select_rows(int64_t size, const LoopArguments& arguments) {
  const auto holds = [&](int64_t row) { return *arguments.in[0].row<uint8_t>(row) != 0; };
  for (int64_t row = 0, end = 0; row < arguments.rows; row = end) {
    while (end < arguments.rows && holds(end) == holds(row)) ++end;
    const Tile& chosen = arguments.in[holds(row) ? 1 : 2];
    if (chosen.data != arguments.out.data)
      copy_tile(size, end - row, arguments.columns, chosen.from(row), arguments.out.from(row));
  }
}

template <class T>
void select(const LoopArguments& arguments) {
  if (arguments.in[0].column_pitch == 0) return select_rows(sizeof(T), arguments);
  map<kIsWideInteger<T>, uint8_t, T, T>(arguments,
                                        [](uint8_t which, T a, T b) { return which != 0 ? a : b; });
}

template <class To, class From>
void convert(const LoopArguments& arguments) {
  constexpr bool kIsCommon =
      sizeof(To) >= 4 && !std::is_same_v<To, double> && !ir::kIsFloat<From> && sizeof(From) != 2;
  map<kIsCommon, From>(arguments, [](From x) { return ir::convert<To>(x); });
}

/// Nearly always every value is within int32, where no special case stops the loop's vectorising.
template <class To>
void truncate(const LoopArguments& arguments) {
  const Run run = [](int64_t count, std::byte* out, const Operands& in, DType) {
    const auto* x = reinterpret_cast<const float*>(in[0]);
    int misfits = 0;
    for (int64_t i = 0; i < count; ++i) misfits |= std::abs(x[i]) < 0x1p31F ? 0 : 1;
    if (misfits == 0)
      apply_each(
          count, reinterpret_cast<To*>(out),
          [](float v) { return static_cast<To>(static_cast<int32_t>(v)); }, x);
    else
      apply_each(count, reinterpret_cast<To*>(out), [](float v) { return ir::convert<To>(v); }, x);
  };
  map_runs(arguments, run, sizeof(To), {sizeof(float)});
}

void logical_not(const LoopArguments& arguments) {
  map<false, uint8_t>(arguments, [](uint8_t x) { return x == 0; });
}

void decode(const LoopArguments& arguments) {
  const Run run = [](int64_t count, std::byte* out, const Operands& in, DType narrow) {
    const FloatFormat format = float_format(narrow).value();
    apply_each(
        count, reinterpret_cast<float*>(out),
        [&](uint8_t code) { return decode_float(format, code); },
        reinterpret_cast<const uint8_t*>(in[0]));
  };
  map_runs(arguments, run, sizeof(float), {1});
}

template <class Code, bool kSaturate>
void encode(const LoopArguments& arguments) {
  const Run run = [](int64_t count, std::byte* out, const Operands& in, DType narrow) {
    const FloatFormat format = float_format(narrow).value();
    apply_each(
        count, reinterpret_cast<Code*>(out),
        [&](float x) { return static_cast<Code>(encode_float(format, x, kSaturate)); },
        reinterpret_cast<const float*>(in[0]));
  };
  map_runs(arguments, run, sizeof(Code), {sizeof(float)});
}

template <Fn F, class T>
void fold(const LoopArguments& arguments) {
  const auto body = [](const T* row, int64_t count, int64_t step) {
    T result = row[0];
    if (step == 0) {
      for (int64_t c = 1; c < count; ++c) result = ir::apply<F>(result, row[0]);
    } else {
      for (int64_t c = 1; c < count; ++c) result = ir::apply<F>(result, row[c]);
    }
    return result;
  };
  const auto run = compiled<kIsWideInteger<T>, decltype(body), const T*, int64_t, int64_t>();
  const Tile in = arguments.in[0];
  for (int64_t r = 0; r < arguments.rows; ++r)
    *arguments.out.row<T>(r) = run(in.row<T>(r), arguments.columns, in.column_pitch);
}

/// Where the sign makes no difference to the bits, signed types share the unsigned type's loop.
template <class T>
using Signless = typename std::conditional_t<ir::kIsFloat<T>, std::type_identity<T>,
                                             std::make_unsigned<T>>::type;

template <class T, Fn... Fs>
Loop find_unary(Fn fn) {
  Loop found = nullptr;
  ((found = fn == Fs ? unary<Fs, T> : found), ...);
  return found;
}

template <class T, Fn... Fs>
Loop find_binary(Fn fn) {
  Loop found = nullptr;
  ((found = fn == Fs ? binary<Fs, T> : found), ...);
  return found;
}

template <class T>
Loop find_function(Fn fn) {
  using enum Fn;
  if (Loop loop = find_unary<Signless<T>, Neg>(fn)) return loop;
  if (Loop loop = find_unary<T, Abs>(fn)) return loop;
  if (Loop loop = find_binary<Signless<T>, Add, Sub, Mul, Equal>(fn)) return loop;
  if (Loop loop = find_binary<T, Div, Rem, Mod, Pow, Min, Max, Less, LessEqual>(fn)) return loop;
  if constexpr (ir::kIsFloat<T>) {
    return find_unary<T, Floor, Ceil, Round, Sqrt, Exp, Expm1, Log, Log1p, Sin, Cos, Tan, Asin,
                      Acos, Atan, Sinh, Cosh, Tanh, Asinh, Acosh, Atanh, Erf, Sigmoid, Gelu,
                      GeluTanh>(fn);
  } else {
    if (Loop loop = find_binary<Signless<T>, And, Or, Xor, ShiftLeft>(fn)) return loop;
    if (Loop loop = find_binary<T, ShiftRight>(fn)) return loop;
    return find_unary<Signless<T>, Not>(fn);
  }
}

template <class T>
void copy_elements(int64_t rows, int64_t columns, Tile from, Tile to) {
  for (int64_t r = 0; r < rows; ++r) {
#pragma GCC unroll 4
    for (int64_t c = 0; c < columns; ++c) std::memcpy(to.at(r, c), from.at(r, c), sizeof(T));
  }
}

template <class T>
void repeat_columns(int64_t rows, int64_t columns, Tile from, Tile to) {
  for (int64_t r = 0; r < rows; ++r) {
    T value;
    std::memcpy(&value, from.at(r), sizeof(T));
    std::byte* out = to.at(r);
    for (int64_t c = 0; c < columns; ++c) std::memcpy(out + c * sizeof(T), &value, sizeof(T));
  }
}

Tile transposed(const Tile& tile) { return {tile.data, tile.column_pitch, tile.row_pitch}; }

bool copy_transposed(int64_t size, int64_t rows, int64_t columns, const Tile& from,
                     const Tile& to) {
  const auto transpose = vector_loops().transpose;
  if (to.column_pitch == size && from.row_pitch == size)
    return transpose(size, rows, columns, from, to);
  return to.row_pitch == size && from.column_pitch == size &&
         transpose(size, columns, rows, transposed(from), transposed(to));
}

}  // namespace

Loop function_loop(Fn fn, DType type) {
  if (fn == Fn::Select) {
    return visit_size(size_of(type), []<class T>(T) -> Loop { return select<T>; });
  }
  if (fn == Fn::Not && type == DType::Bool) return logical_not;
  Loop loop = type == DType::Float32 ? vector_loops().function(fn) : nullptr;
  if (loop == nullptr)
    loop = visit_register_type(type, [&]<class T>(T) { return find_function<T>(fn); });
  ensure(loop != nullptr, "a function is defined on its operands' type");
  return loop;
}

Loop fold_loop(Fn fn, DType type) {
  if (type == DType::Float32) return vector_loops().fold(fn);
  return visit_register_type(type, [&]<class T>(T) -> Loop {
    if (fn == Fn::Add) return fold<Fn::Add, Signless<T>>;
    if (fn == Fn::Mul) return fold<Fn::Mul, Signless<T>>;
    return fn == Fn::Min ? fold<Fn::Min, T> : fold<Fn::Max, T>;
  });
}

uint64_t fold_identity(Fn fn, DType type) {
  if (type == DType::Bool) return bits_of(fn == Fn::Min);
  return visit_register_type(type, [&]<class T>(T) {
    using Limits = std::numeric_limits<T>;
    if (fn == Fn::Add || fn == Fn::Mul) return bits_of<T>(fn == Fn::Mul ? 1 : 0);
    if (fn == Fn::Min) return bits_of<T>(Limits::has_infinity ? Limits::infinity() : Limits::max());
    return bits_of<T>(Limits::has_infinity ? -Limits::infinity() : Limits::min());
  });
}

Loop convert_loop(DType from, DType to) {
  if (Loop loop = vector_loops().convert(from, to)) return loop;
  return visit_register_type(from, [&]<class From>(From) -> Loop {
    if (to == DType::Bool) return convert<bool, Signless<From>>;
    return visit_register_type(to, []<class To>(To) -> Loop {
      if constexpr (std::is_same_v<From, float> && !ir::kIsFloat<To>)
        return truncate<To>;
      else if constexpr (ir::kIsFloat<From>)
        return convert<To, From>;
      else
        return convert<Signless<To>, From>;
    });
  });
}

Loop decode_loop(DType narrow) {
  return size_of(narrow) == 2 ? vector_loops().convert(narrow, DType::Float32) : decode;
}

Loop encode_loop(DType narrow, bool saturate) {
  if (size_of(narrow) == 1) return saturate ? encode<uint8_t, true> : encode<uint8_t, false>;
  return saturate ? encode<uint16_t, true> : vector_loops().convert(DType::Float32, narrow);
}

void copy_tile(int64_t size, int64_t rows, int64_t columns, const Tile& from, const Tile& to) {
  if (rows == 0 || columns == 0) return;
  if (columns == 1 && rows > 1) return copy_tile(size, 1, rows, transposed(from), transposed(to));
  if (to.column_pitch == size && from.column_pitch == size) {
    const int64_t width = columns * size;
    if (from.row_pitch == width && to.row_pitch == width) {
      std::memcpy(to.data, from.data, rows * width);
    } else {
      vector_loops().copy_rows(rows, width, from, to);
    }
  } else if (to.column_pitch == size && from.column_pitch == 0) {
    visit_size(size, [&]<class T>(T) { repeat_columns<T>(rows, columns, from, to); });
  } else if (!copy_transposed(size, rows, columns, from, to)) {
    visit_size(size, [&]<class T>(T) { copy_elements<T>(rows, columns, from, to); });
  }
}

void fill_tile(int64_t size, int64_t rows, int64_t columns, uint64_t bits, const Tile& to) {
  copy_tile(size, rows, columns, tile_of(&bits, 0, 0), to);
}

}  // namespace subito::cpu
