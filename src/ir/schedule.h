// What a back end compiles: a graph after fusion and layout, as steps over strided buffers.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/graph.h"

namespace subito::ir {

struct Buffer {
  enum class Kind { Input, Output, Constant, Temporary };
  Kind kind = Kind::Temporary;
  DType dtype = DType::Float32;
  Dim elements;
  int index = 0;      ///< Which input or output. Those are dense and row-major.
  Tensor constant{};  ///< May be read-only and not aligned.
  std::shared_ptr<const Deferred> deferred{};  ///< As in `Constant`.
  /// A back end may add this: a temporary of the same size, whose memory this one takes over.
  std::optional<int> overwrites{};

  Dim bytes() const { return elements * static_cast<int64_t>(element_size(dtype)); }
};

/// `offset + sum(strides[a] * i[a])`, in elements. A stride may be zero or negative.
struct Affine {
  Dim offset;
  std::vector<Dim> strides;
  bool operator==(const Affine&) const = default;
};

/// An operand of an anchor, with the axes of the graph's value.
struct Strided {
  int buffer = 0;
  Shape shape;
  Affine at;
};

/// Where a region reads or writes: `at`, plus `stride * index` for each lookup.
struct Access {
  struct Lookup {
    int index = 0;  ///< The instruction that gives the index: int32 or int64.
    Dim extent;     ///< The size that `out_of_range` checks it against.
    Dim stride;
    bool operator==(const Lookup&) const = default;
  };
  int buffer = 0;
  Affine at;
  std::vector<Lookup> lookups{};
  OutOfRange out_of_range = OutOfRange::Fail;
  /// With `OutOfRange::Fail`, the node to blame, and `Gather::problem`.
  std::shared_ptr<const Origin> origin{};
  std::string_view problem{};
  bool operator==(const Access&) const = default;
};

/// One scalar operation of a region. Its value is held in `register_type(dtype)`.
struct Instruction {
  /// The anchor's result at this point, not yet rounded to its dtype.
  struct Anchor {
    int index = 0;  ///< Which, where a back end has put two in one kernel.
    bool operator==(const Anchor&) const = default;
  };
  /// A number, in the field for its register type: `real` for floats, else `integer`.
  struct Literal {
    double real = 0;
    int64_t integer = 0;
    bool operator==(const Literal& other) const;  ///< By bits.
  };
  /// The operand folded over all the region's reduced axes, as the core op does.
  struct Reduce {
    Fn fn = Fn::Add;
    bool operator==(const Reduce&) const = default;
  };

  /// An `Access` is a load, an `Affine` is its own int64 value, and a `Cast` converts from its
  /// operand's `dtype`, rounding to the new one.
  std::variant<Anchor, Literal, Affine, Access, Fn, Cast, Reduce> what;
  DType dtype = DType::Float32;
  std::vector<int> operands{};  ///< Earlier instructions.
  bool operator==(const Instruction&) const = default;
};

/// Writes an instruction's value, whose register type is the buffer's, rounded to the buffer's
/// dtype.
struct Store {
  int value = 0;
  Access to;
  /// As in `Scatter`, for a store with lookups. A back end may also add a Min or Max of all points,
  /// which it keeps in its own way.
  std::optional<Fn> combine{};
};

/// Scalar code that runs at each point of `shape`, in any order. It never loads what it stores.
///
/// Axes are in memory order, so the last is the one to vectorise; there is at least one. Without
/// lookups, points store to distinct places, except that a store may have stride 0 on all the
/// reduced axes, of a value that does not vary along them: it is made even if they are empty.
/// A region with a lookup in a store has no other store, no reduced axis and no anchor.
struct Region {
  Shape shape;
  /// A bit for each axis that `Reduce` runs over. They are adjacent. Zero if there is no `Reduce`.
  uint32_t reduced = 0;
  std::vector<Instruction> code;
  std::vector<Store> stores;
};

/// For each instruction, a bit for each axis along which its value may change.
std::vector<uint32_t> varying_axes(const Region& region);

/// One kernel's worth of work: a region alone, or an anchor and the region that is its epilogue.
///
/// | Anchor          | Operands that have stride 1            | Region's shape    |
/// |-----------------|----------------------------------------|-------------------|
/// | MatMul          | the first, along K                     | [batch..., M, N]  |
/// | QuantizedMatMul | the first, along K; the rest are dense | [M, N]            |
/// | Conv            | x, along C                             | [N, output..., M] |
/// | Pool            | x, along C                             | [N, output..., C] |
/// | Attention       | all but the mask, along the last axis  | [B, H, S, E]      |
///
/// An axis of size 1 may have any stride. An epilogue has no reduced axis. The other anchors have
/// no epilogue: their operands are dense and row-major, and so is `result`, which they write.
struct Step {
  using Anchor = std::variant<std::monostate, MatMul, QuantizedMatMul, Conv, Pool, Attention, Sort,
                              Scan, Recurrent, Nms, RoiAlign, Fft>;
  Anchor anchor;
  std::vector<Strided> operands;
  Region region;
  std::optional<Strided> result;
  /// The ONNX nodes whose work is in this step: the anchor's first, else one with a failing lookup.
  std::vector<std::shared_ptr<const Origin>> origins;
  /// An input's buffer. The step copies it to an output that a scatter then updates, and nothing
  /// else reads it. So the two may be the same memory, and the step is then skipped.
  std::optional<int> copies_input{};

  // A back end may add these.
  /// The step runs only at the sizes for which this is positive.
  Dim condition = 1;
  /// Steps whose work is in this one's kernel.
  std::vector<Step> absorbed{};

  bool runs_at(std::span<const int64_t> symbols) const { return condition.evaluate(symbols) > 0; }
};

/// The buffers that a step reads and writes. Several steps may write parts of one buffer.
std::vector<int> buffers_read(const Step& step);
std::vector<int> buffers_written(const Step& step);

/// The sizes, strides and offsets that a step mentions, but for the constant ones.
std::vector<Dim> symbolic_dims(const Step& step);

/// Steps run in order. No step writes an input, and each output has a buffer of its own.
struct Schedule {
  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  std::vector<Type> inputs;
  std::vector<Type> outputs;
  /// The symbols of the request that it was built for: a guide to typical sizes, and no promise.
  std::vector<int64_t> examples;
};

/// The buffers of an input and of an output that may be the same memory.
struct InPlace {
  int input;
  int output;
};
std::vector<InPlace> in_place_updates(const Schedule& schedule);

std::string to_string(const Schedule& schedule);

}  // namespace subito::ir
