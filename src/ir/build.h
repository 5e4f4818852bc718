// NumPy-like functions that add core ops to a graph. They broadcast, take negative axes, and settle
// what they cannot prove about sizes through the graph's `Assumptions`. Values that do not fit
// together throw an error written for the model's user.
#pragma once

#include <concepts>
#include <cstdint>
#include <span>
#include <vector>

#include "ir/graph.h"

namespace subito::ir {

// Sources.

Value constant(Graph& graph, Tensor tensor);
Value scalar(Graph& graph, DType dtype, double value);
/// Exact for 64-bit integers.
Value integer_scalar(Graph& graph, DType dtype, int64_t value);
Value full(Graph& graph, DType dtype, const Shape& shape, double value);
/// An int64 scalar.
Value size_value(Graph& graph, const Dim& size);
/// An int64 vector.
Value size_vector(Graph& graph, std::span<const Dim> sizes);
/// The int64 tensor that counts along `axis`.
Value iota(Graph& graph, const Shape& shape, int64_t axis);
/// The number, if the value is one number repeated.
std::optional<double> splat_value(Value value);
/// Whether the value is a cast from a float to a byte that saturates, as QuantizeLinear's does.
bool quantizes(Value value);

// Pointwise.

/// A value, or a number or size that takes the dtype of the values beside it.
class Operand {
 public:
  // NOLINTBEGIN(*-explicit-*): `x * 2` should read as it does in NumPy.
  Operand(Value value) : held_(value) {}
  Operand(std::floating_point auto number) : held_(static_cast<double>(number)) {}
  Operand(std::integral auto number) : held_(Dim(static_cast<int64_t>(number))) {}
  Operand(Dim size) : held_(std::move(size)) {}
  // NOLINTEND(*-explicit-*)

  const Value* value() const { return std::get_if<Value>(&held_); }
  bool is_real() const { return std::holds_alternative<double>(held_); }
  Value to_value(Graph& graph, DType dtype) const;

 private:
  std::variant<Value, double, Dim> held_;
};

/// The operands' dtypes must agree, except that a mix of the float32 family gives float32. For
/// `Select` between two numbers, it is float32 if either is a float, else int64.
Value pointwise(Fn fn, const std::vector<Operand>& operands);
Value cast(Value x, DType dtype, Cast::Mode mode = Cast::Mode::Convert);

/// Holds for operands of which at least one is a `Value`, so arithmetic on dims stays a `Dim`.
template <class A, class B>
concept HasValue = (std::same_as<A, Value> || std::same_as<B, Value>) &&
                   std::convertible_to<A, Operand> && std::convertible_to<B, Operand>;

template <class A, class B>
  requires HasValue<A, B>
Value operator+(const A& a, const B& b) {
  return pointwise(Fn::Add, {a, b});
}
template <class A, class B>
  requires HasValue<A, B>
Value operator-(const A& a, const B& b) {
  return pointwise(Fn::Sub, {a, b});
}
template <class A, class B>
  requires HasValue<A, B>
Value operator*(const A& a, const B& b) {
  return pointwise(Fn::Mul, {a, b});
}
template <class A, class B>
  requires HasValue<A, B>
Value operator/(const A& a, const B& b) {
  return pointwise(Fn::Div, {a, b});
}
template <class A, class B>
  requires HasValue<A, B>
Value operator&(const A& a, const B& b) {
  return pointwise(Fn::And, {a, b});
}
template <class A, class B>
  requires HasValue<A, B>
Value operator|(const A& a, const B& b) {
  return pointwise(Fn::Or, {a, b});
}
template <class A, class B>
  requires HasValue<A, B>
Value operator^(const A& a, const B& b) {
  return pointwise(Fn::Xor, {a, b});
}
template <class A, class B>
  requires HasValue<A, B>
Value operator<(const A& a, const B& b) {
  return pointwise(Fn::Less, {a, b});
}
template <class A, class B>
  requires HasValue<A, B>
Value operator<=(const A& a, const B& b) {
  return pointwise(Fn::LessEqual, {a, b});
}
template <class A, class B>
  requires HasValue<A, B>
Value operator>(const A& a, const B& b) {
  return pointwise(Fn::Less, {b, a});
}
template <class A, class B>
  requires HasValue<A, B>
Value operator>=(const A& a, const B& b) {
  return pointwise(Fn::LessEqual, {b, a});
}
inline Value operator-(Value x) { return pointwise(Fn::Neg, {x}); }
inline Value operator~(Value x) { return pointwise(Fn::Not, {x}); }

inline Value equal(const Operand& a, const Operand& b) { return pointwise(Fn::Equal, {a, b}); }
inline Value minimum(const Operand& a, const Operand& b) { return pointwise(Fn::Min, {a, b}); }
inline Value maximum(const Operand& a, const Operand& b) { return pointwise(Fn::Max, {a, b}); }
inline Value pow(Value a, const Operand& b) { return pointwise(Fn::Pow, {a, b}); }
inline Value select(Value condition, const Operand& a, const Operand& b) {
  return pointwise(Fn::Select, {condition, a, b});
}
inline Value clamp(Value x, const Operand& low, const Operand& high) {
  return minimum(maximum(x, low), high);
}
inline Value relu(Value x) { return maximum(x, 0); }
inline Value is_nan(Value x) { return ~equal(x, x); }
inline Value abs(Value x) { return pointwise(Fn::Abs, {x}); }
inline Value floor(Value x) { return pointwise(Fn::Floor, {x}); }
inline Value ceil(Value x) { return pointwise(Fn::Ceil, {x}); }
inline Value round(Value x) { return pointwise(Fn::Round, {x}); }
inline Value sqrt(Value x) { return pointwise(Fn::Sqrt, {x}); }
inline Value exp(Value x) { return pointwise(Fn::Exp, {x}); }
inline Value expm1(Value x) { return pointwise(Fn::Expm1, {x}); }
inline Value log(Value x) { return pointwise(Fn::Log, {x}); }
inline Value log1p(Value x) { return pointwise(Fn::Log1p, {x}); }
inline Value sin(Value x) { return pointwise(Fn::Sin, {x}); }
inline Value cos(Value x) { return pointwise(Fn::Cos, {x}); }
inline Value tanh(Value x) { return pointwise(Fn::Tanh, {x}); }
inline Value sigmoid(Value x) { return pointwise(Fn::Sigmoid, {x}); }

// Shapes.

/// The axis in [0, rank). Throws if there is no such axis.
int normalize_axis(int64_t axis, int rank);
Shape broadcast_shapes(Graph& graph, const Shape& a, const Shape& b);

/// Adds a `View`, merged with the one under it. A view that changes nothing is its operand.
Value view(Value x, View view);
/// The view of `x` that changes nothing, to be edited.
View whole_view(Value x);
/// Also respells sizes: x may have any shape that is assumed equal to `shape`.
Value broadcast_to(Value x, const Shape& shape);
/// Gives a `View` where only axes of size 1 come or go.
Value reshape(Value x, const Shape& shape);
Value transpose(Value x, const std::vector<int>& order);
Value move_axis(Value x, int64_t from, int64_t to);
Value unsqueeze(Value x, int64_t axis);
Value squeeze(Value x, int64_t axis);
/// `size` elements from `start`, which the caller has made sure lie inside x.
Value slice(Value x, int64_t axis, const Dim& start, const Dim& size, const Dim& step = 1);
Value flip(Value x, int64_t axis);
/// With zeros. The counts are not negative.
Value pad(Value x, const Shape& before, const Shape& after);
Value concat(const std::vector<Value>& parts, int64_t axis);

// Indexing.

/// `Gather`, with the indices broadcast to `shape`.
Value gather(Value data, const std::vector<int>& follows, const std::vector<Value>& indices,
             const Shape& shape, OutOfRange out_of_range = OutOfRange::Fail);
/// NumPy's `take`.
Value take(Value data, Value indices, int64_t axis, OutOfRange out_of_range = OutOfRange::Fail);
/// ONNX's GatherElements.
Value take_along(Value data, Value indices, int64_t axis,
                 OutOfRange out_of_range = OutOfRange::Fail);
/// `x`, in a run that fails with `problem`, a string literal, unless `holds` does everywhere.
Value require(Value holds, Value x, std::string_view problem);
/// `Scatter`, with the indices broadcast to the shape of the updates.
Value scatter(Value data, Value updates, const std::vector<Value>& indices, Scatter how);

// Reductions, which keep their axes at size 1, and products.

Value reduce(Fn fn, Value x, const std::vector<int>& axes);
inline Value sum(Value x, const std::vector<int>& axes) { return reduce(Fn::Add, x, axes); }
/// Sums the float32 family in float32, so that it cannot overflow float16.
Value mean(Value x, const std::vector<int>& axes);
Value softmax(Value x, int64_t axis, bool log = false);
Value normalize(Value x, const std::vector<int>& axes, double epsilon, bool center = true);
/// The inclusive running Add or Mul.
Value scan(Fn fn, Value x, int64_t axis);
/// `Sort` along any axis.
Value sorted_positions(Value x, int64_t axis, const Dim& count, bool descending = false);
/// As one reduction, for the float32 family and an axis of at most 2^32 - 1. It is that of the
/// first of equal elements, or the `last`, and NaN is the largest.
Value position_of_largest(Value x, int axis, bool last = false);
/// NumPy's `matmul`.
Value matmul(Value a, Value b, MatMul how = {});
/// `QuantizedMatMul` for an `a` of any rank, whose last axis may be shorter than the weights' rows.
/// Those need only be whole blocks.
Value quantized_matmul(Value a, Value weights, Value scales, std::optional<Value> zero_points,
                       const QuantizedMatMul& how);

}  // namespace subito::ir
