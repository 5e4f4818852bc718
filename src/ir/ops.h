// The core ops. Each has one result, and none broadcasts: that is what `View` is for.
//
// Float16, bfloat16 and float32 form one family. Arithmetic on them is done in float32, and a value
// is rounded to its dtype only by `Cast` or when it is stored. The operands of `Pointwise` and
// `Concat` may mix the family's members.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include <functional>
#include <memory>
#include <string>
#include "ir/boxes.h"
#include "ir/cell.h"
#include "ir/dim.h"
#include "ir/scalar.h"
#include "subito/tensor.h"

namespace subito::ir {

struct Type {
  DType dtype = DType::Float32;
  Shape shape;
  bool operator==(const Type&) const = default;
};

struct Input {
  int index = 0;
  Type type;
  bool operator==(const Input&) const = default;
};

/// The contents of a folded weight, to be computed only if no program holds it yet.
struct Deferred {
  Type type;
  std::string identity;  ///< Equal for equal ops on the same weights.
  std::function<Tensor()> compute;
};

/// A host tensor. A large one may point into a mapped file, read-only and not aligned.
struct Constant {
  Tensor tensor;
  /// Only from the last folding. The tensor is then empty.
  std::shared_ptr<const Deferred> deferred{};
  /// Small tensors compare by content, large ones by address.
  bool operator==(const Constant& other) const;
};

/// The int64 tensor whose element at `i` is `start + sum(steps[a] * i[a])`: a size, or an iota.
struct Index {
  Shape shape;
  Dim start;
  std::vector<Dim> steps;
  bool operator==(const Index&) const = default;
};

/// `fn` on operands of one shape. `dtype` is the result's.
struct Pointwise {
  Fn fn = Fn::Add;
  DType dtype = DType::Float32;
  bool operator==(const Pointwise&) const = default;
};

/// Converts as `convert` in scalar.h and `encode_float` in minifloat.h do. Integers narrower than a
/// byte convert as bytes, so the operand must already be in their range.
struct Cast {
  enum class Mode {
    Convert,
    Saturate,  ///< A float too large for a narrow float type becomes its largest.
    Bits,      ///< Keeps the bits, between types of one size.
    /// From the float32 family to the nearest int8 or uint8, with ties to even. NaN gives the
    /// lowest.
    Round,
  };
  DType dtype = DType::Float32;
  Mode mode = Mode::Convert;
  bool operator==(const Cast&) const = default;
};

/// The same elements in the same row-major order. Whoever adds it has made sure of the count.
struct Reshape {
  Shape shape;
  bool operator==(const Reshape&) const = default;
};

/// Transposes, slices and broadcasts at once. The operand's index on axis `a` is `starts[a]` plus
/// `step * i` for each result axis whose `source` is `a`. It never leaves the operand.
struct View {
  static constexpr int kBroadcast = -1;
  struct Axis {
    Dim size;
    int source = kBroadcast;
    Dim step = 1;
    bool operator==(const Axis&) const = default;
  };
  std::vector<Dim> starts;
  std::vector<Axis> axes;
  bool operator==(const View&) const = default;
};

/// Surrounds the operand with zeros. Neither count is negative.
struct Pad {
  std::vector<Dim> before;
  std::vector<Dim> after;
  bool operator==(const Pad&) const = default;
};

/// The result has the first operand's dtype.
struct Concat {
  int axis = 0;
  bool operator==(const Concat&) const = default;
};

enum class OutOfRange {
  Fail,  ///< A negative index counts from the end; one that is still outside fails the run.
  Skip,  ///< An index outside [0, size) reads zero or writes nothing.
};

/// In `follows`: this axis of the data takes its index from the next index operand.
inline constexpr int kIndexed = -1;

/// (data, indices...). The indices are int32 or int64, at least one, and all have the result's
/// shape. Axis `a` of the data is `kIndexed`, or moves with result axis `follows[a]`, which is not
/// longer than it.
struct Gather {
  std::vector<int> follows;
  OutOfRange out_of_range = OutOfRange::Fail;
  /// A string literal that says what a failure means, if not just an index out of range.
  std::string_view problem{};
  bool operator==(const Gather&) const = default;
};

/// (data, updates, indices...): a copy of the data, with each update written where `Gather` would
/// have read it. `combine` is Add, Mul, Min or Max; without it, one of several updates wins.
struct Scatter {
  std::vector<int> follows;
  OutOfRange out_of_range = OutOfRange::Fail;
  std::optional<Fn> combine{};
  /// The data is a `Gather` that only resizes a KV cache and clears its unused part. That is left
  /// out when the result is written over the cache.
  bool clears_cache = false;
  bool operator==(const Scatter&) const = default;
};

/// Folds ascending `axes` to size 1 with Add, Mul, Min or Max. Bools take Min and Max only. An
/// empty fold gives the identity: 0, 1, or the type's extreme, which for floats is infinite.
struct Reduce {
  Fn fn = Fn::Add;
  std::vector<int> axes;
  bool operator==(const Reduce&) const = default;
};

struct Softmax {
  int axis = 0;
  bool log = false;
  bool operator==(const Softmax&) const = default;
};

/// `(x - mean) / sqrt(variance + epsilon)` over ascending `axes`, or without `center`,
/// `x / sqrt(mean(x * x) + epsilon)`.
struct Norm {
  std::vector<int> axes;
  double epsilon = 0;
  bool center = true;
  bool operator==(const Norm&) const = default;
};

/// ([batch..., M, K], [batch..., K, N]) of one dtype: the float32 family, float64, or a 32-bit or
/// 64-bit integer. Where the back end has `ByteSupport`, int8 or uint8 by int8 gives int32, and
/// E4M3 by E4M3 gives float32.
struct MatMul {
  /// Forbids TF32 and `Precision`, for products that stand in for exact arithmetic.
  bool exact = false;
  bool operator==(const MatMul&) const = default;
};

/// (a [M, K], weights [N, K * bits / 8] uint8, scales [N, K / block_size], optional zero points of
/// that shape) gives `a ((weights - zero points) * scales)'`, [M, N] in a's dtype. a and the scales
/// are of the float32 family, and the zero points uint8 or float32, or else `2^(bits - 1)`. A
/// byte's low bits come first. K and N are constant, and a row of weights is a multiple of 16
/// bytes.
struct QuantizedMatMul {
  int bits = 4;              ///< 2, 4 or 8.
  int64_t block_size = 32;   ///< A power of two, at least 16.
  bool may_round_a = false;  ///< To 8 bits, with a scale for each block.
  bool operator==(const QuantizedMatMul&) const = default;
};

/// One spatial axis of a sliding window. Pads may be negative.
struct WindowAxis {
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  Dim pad_before = 0;
  Dim pad_after = 0;  ///< Read only by `Pool::Kind::AverageWithPads`.
  Dim output = 1;     ///< The result's size.
  bool operator==(const WindowAxis&) const = default;
};

/// (x [N, C, spatial...], weights [G, M/G, C/G, taps...]) gives [N, M, output...], with one to
/// three spatial axes, constant weight sizes and the dtypes of `MatMul`. Output `o` and tap `t`
/// meet input `o * stride + t * dilation - pad_before`, or zero outside x. If `transposed`, input
/// `i` and tap `t` add to output `i * stride + t * dilation - pad_before`.
struct Conv {
  std::vector<WindowAxis> window;
  bool transposed = false;
  bool exact = false;  ///< As in `MatMul`.
  bool operator==(const Conv&) const = default;
};

/// (x [N, C, spatial...]) with the windows of `Conv`, over the float32 family or float64, or for
/// `Max` over int8 or uint8. Taps outside x are left out, except that `AverageWithPads` counts
/// those inside the pads.
struct Pool {
  enum class Kind { Max, Average, AverageWithPads };
  Kind kind = Kind::Max;
  std::vector<WindowAxis> window;
  bool operator==(const Pool&) const = default;
};

/// (q [B, H, S, D], k [B, Hk, T, D], v [B, Hk, T, E], optional mask [B, H, S, T]) gives
/// `softmax(scale * q k' + mask) v`, [B, H, S, E]. Head `h` uses key head `h / (H / Hk)`. H, Hk, D
/// and E are constant. q, k and v have one float dtype; the mask may be another of its family.
struct Attention {
  double scale = 1;
  /// If set, query `i` sees only keys up to `i + *causal_offset`.
  std::optional<Dim> causal_offset{};
  /// Whether a query whose scores are all minus infinity gives zeros, where softmax gives NaN.
  bool zero_if_all_masked = false;
  /// Whether a query gives zeros whenever softmax gives NaN, as after a NaN score.
  bool zero_if_nan = false;
  /// An element of the mask that is at most this replaces its score, even a NaN, as `Where` does.
  std::optional<float> replaces_up_to{};
  /// A last operand, int32 [B], tells how many of its T keys each row has. What lies past those has
  /// no effect, even a NaN. The causal offset is then `length - S`, or `causal_offset` if larger.
  bool has_lengths = false;
  /// Each weight `p` is replaced by `min(round(p / step), most) * worth`, as Q and DQ do.
  struct Rounding {
    float step = 1;
    float most = 1;
    float worth = 1;
    bool operator==(const Rounding&) const = default;
  };
  std::optional<Rounding> rounding{};

  bool has_mask(size_t operands) const { return operands == (has_lengths ? 5 : 4); }
  bool operator==(const Attention&) const = default;
};

/// The int64 positions of the first `count` elements of each row (the last axis) in sorted order.
/// Ties keep their order, and NaN is larger than any number.
struct Sort {
  Dim count;
  bool descending = false;
  bool operator==(const Sort&) const = default;
};

/// The inclusive running Add or Mul along the last axis, or the one before it.
struct Scan {
  Fn fn = Fn::Add;
  bool down_columns = false;
  bool operator==(const Scan&) const = default;
};

/// The sequential half of RNN, GRU and LSTM, over D directions, with G gates in ONNX's order.
/// Operands, all float32 or all float64 but the last:
///   gates   [T, D, B, G * H]  the input's projection plus the biases
///   weights [D, G * H, H]     ONNX's R
///   extra   [D, 3, H]         LSTM: peepholes. GruResetAfter: row 0 is Rbh, kept out of `gates`.
///   state   [2, D, B, H]      the initial hidden state and cell state
///   lengths [B] int32         clamped to [0, T]
/// The result is [T + 2, D, B, H]: each step's hidden state (zero past a row's length), then the
/// last hidden state and the last cell state. H is constant.
struct Recurrent {
  /// One for each direction.
  std::vector<Cell> cells;
  bool operator==(const Recurrent&) const = default;
};

/// Greedy non-maximum suppression, for each image and class. Operands:
///   boxes   [B, N, 4] float32  as `Box::read` takes them
///   scores  [B, C, N] float32
///   overlap [] float32         a box goes if its IoU with a kept one exceeds this
///   limit   [] int64           the most boxes to keep
///   floor   [] float32         optional: a box must score more than this
/// The result is [B, C, count] int64: the boxes that are kept, in the order of `Sort`, and then -1.
struct Nms {
  Dim count;
  bool centered = false;
  bool operator==(const Nms&) const = default;
};

/// (z [rows, samples, parts]) in float32 or float64 gives [rows, bins, 2]: the first bins of the
/// Fourier transform, not scaled. A real signal has one part and a complex one two. Neither
/// `samples` nor `bins` exceeds `length`, up to which the signal goes on with zeros.
struct Fft {
  Dim length;
  Dim bins;
  int sign = -1;  ///< Of the exponent.
  bool operator==(const Fft&) const = default;
};

using Op = std::variant<Input, Constant, Index, Pointwise, Cast, Reshape, View, Pad, Concat, Gather,
                        Scatter, Reduce, Softmax, Norm, MatMul, QuantizedMatMul, Conv, Pool,
                        Attention, Sort, Scan, Recurrent, Nms, RoiAlign, Fft>;

/// The result's type. Throws an internal error if the operands break the op's contract.
Type infer(const Op& op, std::span<const Type* const> operands);

/// In lower case, such as "conv". A `Pointwise` goes by its function's name.
std::string_view name_of(const Op& op);

struct FnInfo {
  enum class Takes { Floats, Numbers, Bits, Anything };
  std::string_view name;
  int arity;
  Takes takes;
  bool gives_bool;
};
const FnInfo& info(Fn fn);

/// Float16, bfloat16 or float32.
bool in_float32_family(DType dtype);

inline bool is_byte_integer(DType dtype) { return dtype == DType::Int8 || dtype == DType::UInt8; }

/// The dtype of a `MatMul` or `Conv` whose first operand has this one.
DType product_dtype(DType operand);

}  // namespace subito::ir
