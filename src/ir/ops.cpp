#include "ir/ops.h"

#include <algorithm>
#include <cstring>

#include "base/dtype.h"
#include "base/error.h"

namespace subito::ir {
namespace {

using Operands = std::span<const Type* const>;
using Takes = FnInfo::Takes;

constexpr FnInfo unary(std::string_view name, Takes takes = Takes::Floats) {
  return {name, 1, takes, false};
}
constexpr FnInfo binary(std::string_view name, Takes takes = Takes::Numbers) {
  return {name, 2, takes, false};
}
constexpr FnInfo comparison(std::string_view name) { return {name, 2, Takes::Anything, true}; }

// In the order of `Fn`.
constexpr std::array kFunctions{unary("floor"),
                                unary("ceil"),
                                unary("round"),
                                unary("sqrt"),
                                unary("exp"),
                                unary("expm1"),
                                unary("log"),
                                unary("log1p"),
                                unary("sin"),
                                unary("cos"),
                                unary("tan"),
                                unary("asin"),
                                unary("acos"),
                                unary("atan"),
                                unary("sinh"),
                                unary("cosh"),
                                unary("tanh"),
                                unary("asinh"),
                                unary("acosh"),
                                unary("atanh"),
                                unary("erf"),
                                unary("sigmoid"),
                                unary("gelu"),
                                unary("gelu_tanh"),
                                unary("neg", Takes::Numbers),
                                unary("abs", Takes::Numbers),
                                unary("not", Takes::Bits),
                                binary("add"),
                                binary("sub"),
                                binary("mul"),
                                binary("div"),
                                binary("rem"),
                                binary("mod"),
                                binary("pow"),
                                binary("min", Takes::Anything),
                                binary("max", Takes::Anything),
                                binary("and", Takes::Bits),
                                binary("or", Takes::Bits),
                                binary("xor", Takes::Bits),
                                binary("shift_left", Takes::Bits),
                                binary("shift_right", Takes::Bits),
                                comparison("equal"),
                                comparison("less"),
                                comparison("less_equal"),
                                FnInfo{"select", 3, Takes::Anything, false}};
static_assert(kFunctions.size() == static_cast<size_t>(Fn::Select) + 1);

// In the order of `Op`.
constexpr std::array<std::string_view, std::variant_size_v<Op>> kOpNames{
    "input",     "constant", "index",  "pointwise",        "cast",    "reshape",
    "view",      "pad",      "concat", "gather",           "scatter", "reduce",
    "softmax",   "norm",     "matmul", "quantized_matmul", "conv",    "pool",
    "attention", "sort",     "scan",   "recurrent",        "nms",     "roi_align",
    "fft"};

bool compatible(DType a, DType b) {
  return a == b || (in_float32_family(a) && in_float32_family(b));
}

bool is_wide_float(DType dtype) { return dtype == DType::Float32 || dtype == DType::Float64; }

bool has_axis(const Type& type, int axis) { return axis >= 0 && axis < std::ssize(type.shape); }

const Type& sole(Operands operands) {
  ensure(operands.size() == 1, "the op has one operand");
  return *operands[0];
}

void check_axes(const Type& x, const std::vector<int>& axes) {
  ensure(std::ranges::adjacent_find(axes, std::greater_equal()) == axes.end() &&
             std::ranges::all_of(axes, [&](int axis) { return has_axis(x, axis); }),
         "axes ascend within the operand's rank");
}

void check_indices(const Type& data, const std::vector<int>& follows, Operands indices) {
  ensure(follows.size() == data.shape.size() && !indices.empty() &&
             std::ranges::count(follows, kIndexed) == std::ssize(indices),
         "each axis of the data is indexed or follows one of the result");
  for (const int axis : follows) {
    ensure(axis == kIndexed || has_axis(*indices[0], axis), "a followed axis exists");
  }
  for (const Type* index : indices) {
    ensure(index->dtype == DType::Int32 || index->dtype == DType::Int64, "indices are integers");
    ensure(index->shape == indices[0]->shape, "indices have one shape");
  }
}

Shape window_shape(const Type& x, const Dim& channels, const std::vector<WindowAxis>& window) {
  ensure(!window.empty() && window.size() <= 3 && x.shape.size() == window.size() + 2,
         "a window has one to three spatial axes, as its operand has");
  Shape shape{x.shape[0], channels};
  for (const WindowAxis& axis : window) {
    ensure(axis.taps > 0 && axis.stride > 0 && axis.dilation > 0, "a window's steps are positive");
    shape.push_back(axis.output);
  }
  return shape;
}

DType product_of(const Type& a, const Type& b) {
  ensure(b.dtype == (is_byte_integer(a.dtype) ? DType::Int8 : a.dtype), "a product's dtypes agree");
  return product_dtype(a.dtype);
}

Type type_of(const Input& op, Operands /*operands*/) { return op.type; }

Type type_of(const Constant& op, Operands /*operands*/) {
  if (op.deferred) return op.deferred->type;
  return {op.tensor.dtype(), Shape(op.tensor.shape().begin(), op.tensor.shape().end())};
}

Type type_of(const Index& op, Operands /*operands*/) {
  ensure(op.steps.size() == op.shape.size(), "an index has a step for each axis");
  return {DType::Int64, op.shape};
}

Type type_of(const Pointwise& op, Operands operands) {
  ensure(std::ssize(operands) == info(op.fn).arity, "a function gets as many operands as it takes");
  const Type& last = *operands.back();
  for (size_t i = 0; i < operands.size(); ++i) {
    const DType expected = op.fn == Fn::Select && i == 0 ? DType::Bool : last.dtype;
    ensure(operands[i]->shape == last.shape, "pointwise operands have one shape");
    ensure(compatible(operands[i]->dtype, expected), "pointwise operands have one dtype");
  }
  ensure(compatible(op.dtype, info(op.fn).gives_bool ? DType::Bool : last.dtype),
         "a pointwise result has the dtype that its function gives");
  return {op.dtype, last.shape};
}

Type type_of(const Cast& op, Operands operands) {
  const Type& x = sole(operands);
  ensure(op.mode != Cast::Mode::Bits || element_size(op.dtype) == element_size(x.dtype),
         "a cast of bits keeps the size");
  ensure(op.mode != Cast::Mode::Round || (in_float32_family(x.dtype) && is_byte_integer(op.dtype)),
         "a rounding cast goes from a float to a byte");
  return {op.dtype, x.shape};
}

Type type_of(const Reshape& op, Operands operands) { return {sole(operands).dtype, op.shape}; }

Type type_of(const View& op, Operands operands) {
  const Type& x = sole(operands);
  ensure(op.starts.size() == x.shape.size(), "a view has a start for each axis of its operand");
  Type result{x.dtype, {}};
  for (const View::Axis& axis : op.axes) {
    ensure(axis.source == View::kBroadcast || has_axis(x, axis.source), "a view's source exists");
    result.shape.push_back(axis.size);
  }
  return result;
}

Type type_of(const Pad& op, Operands operands) {
  Type result = sole(operands);
  ensure(op.before.size() == result.shape.size() && op.after.size() == result.shape.size(),
         "there are pads for each axis");
  for (size_t a = 0; a < result.shape.size(); ++a) result.shape[a] += op.before[a] + op.after[a];
  return result;
}

Type type_of(const Concat& op, Operands operands) {
  ensure(!operands.empty() && has_axis(*operands[0], op.axis), "a concat has its axis");
  const auto axis = static_cast<size_t>(op.axis);
  Type result = *operands[0];
  for (const Type* part : operands.subspan(1)) {
    ensure(compatible(part->dtype, result.dtype) && part->shape.size() == result.shape.size(),
           "the parts of a concat have one dtype and rank");
    for (size_t a = 0; a < result.shape.size(); ++a) {
      ensure(a == axis || part->shape[a] == result.shape[a], "the parts of a concat line up");
    }
    result.shape[axis] += part->shape[axis];
  }
  return result;
}

Type type_of(const Gather& op, Operands operands) {
  ensure(!operands.empty(), "a gather has data");
  check_indices(*operands[0], op.follows, operands.subspan(1));
  return {operands[0]->dtype, operands[1]->shape};
}

Type type_of(const Scatter& op, Operands operands) {
  ensure(operands.size() >= 2, "a scatter has data and updates");
  check_indices(*operands[0], op.follows, operands.subspan(2));
  ensure(compatible(operands[0]->dtype, operands[1]->dtype) &&
             operands[1]->shape == operands[2]->shape,
         "updates have the data's dtype and the indices' shape");
  return *operands[0];
}

Type type_of(const Reduce& op, Operands operands) {
  Type result = sole(operands);
  check_axes(result, op.axes);
  for (const int axis : op.axes) result.shape[static_cast<size_t>(axis)] = 1;
  return result;
}

Type type_of(const Softmax& op, Operands operands) {
  check_axes(sole(operands), {op.axis});
  return sole(operands);
}

Type type_of(const Norm& op, Operands operands) {
  check_axes(sole(operands), op.axes);
  return sole(operands);
}

Type type_of(const MatMul& /*op*/, Operands operands) {
  ensure(operands.size() == 2, "a matmul has two operands");
  const Shape& a = operands[0]->shape;
  const Shape& b = operands[1]->shape;
  ensure(a.size() >= 2 && a.size() == b.size() && a.back() == b[b.size() - 2] &&
             std::equal(a.begin(), a.end() - 2, b.begin()),
         "a matmul's operands line up");
  Type result{product_of(*operands[0], *operands[1]), a};
  result.shape.back() = b.back();
  return result;
}

Type type_of(const QuantizedMatMul& op, Operands operands) {
  ensure((operands.size() == 3 || operands.size() == 4) &&
             std::ranges::all_of(operands, [](const Type* x) { return x->shape.size() == 2; }),
         "a quantised matmul has three or four matrices");
  const Type& a = *operands[0];
  const Dim& columns = operands[1]->shape[0];
  const Dim& depth = a.shape[1];
  ensure(constant_shape({columns, depth}) && depth.is_multiple_of(op.block_size) &&
             depth.is_multiple_of(128 / op.bits),
         "a quantised matmul's rows are whole blocks");
  const Shape blocks{columns, floor_div(depth, op.block_size)};
  ensure(in_float32_family(a.dtype) && in_float32_family(operands[2]->dtype) &&
             *operands[1] == Type{DType::UInt8, {columns, floor_div(depth * op.bits, 8)}} &&
             operands[2]->shape == blocks && operands.back()->shape == blocks,
         "a quantised matmul's operands line up");
  return {a.dtype, {a.shape[0], columns}};
}

Type type_of(const Conv& op, Operands operands) {
  ensure(operands.size() == 2, "a conv has two operands");
  const Type& x = *operands[0];
  const Shape& w = operands[1]->shape;
  ensure(w.size() == op.window.size() + 3 && constant_shape(w),
         "a conv's weights have known sizes");
  Type result{product_of(x, *operands[1]), window_shape(x, w[0] * w[1], op.window)};
  ensure(x.shape[1] == w[0] * w[2], "a conv's operands have the same channels");
  for (size_t a = 0; a < op.window.size(); ++a) {
    ensure(w[a + 3] == op.window[a].taps, "a conv's weights fill its window");
  }
  return result;
}

Type type_of(const Pool& op, Operands operands) {
  const Type& x = sole(operands);
  ensure(has_axis(x, 1), "a pool's operand has channels");
  return {x.dtype, window_shape(x, x.shape[1], op.window)};
}

Type type_of(const Attention& op, Operands operands) {
  if (op.has_lengths) {
    ensure(
        operands.size() > 1 && *operands.back() == Type{DType::Int32, {operands[0]->shape.at(0)}},
        "attention has a length for each row");
    operands = operands.first(operands.size() - 1);
  }
  ensure((operands.size() == 3 || operands.size() == 4) &&
             std::ranges::all_of(operands, [](const Type* x) { return x->shape.size() == 4; }),
         "attention has three or four operands of rank 4");
  const Shape& q = operands[0]->shape;
  const Shape& k = operands[1]->shape;
  const Shape& v = operands[2]->shape;
  ensure(operands[1]->dtype == operands[0]->dtype && operands[2]->dtype == operands[0]->dtype,
         "q, k and v have one dtype");
  ensure(constant_shape({q[1], k[1], q[3], v[3]}) && exact_div(q[1], k[1]),
         "attention's heads are known, and come in whole groups");
  ensure(k[0] == q[0] && k[3] == q[3] && std::equal(k.begin(), k.end() - 1, v.begin()),
         "q, k and v line up");
  ensure(operands.size() == 3 || operands[3]->shape == Shape{q[0], q[1], q[2], k[2]},
         "a mask has the shape of the scores");
  return {operands[0]->dtype, {q[0], q[1], q[2], v[3]}};
}

Type type_of(const Sort& op, Operands operands) {
  Type result{DType::Int64, sole(operands).shape};
  ensure(!result.shape.empty(), "a sort has an axis");
  result.shape.back() = op.count;
  return result;
}

Type type_of(const Scan& op, Operands operands) {
  ensure(sole(operands).shape.size() > (op.down_columns ? 1 : 0), "a running sum has an axis");
  return sole(operands);
}

Type type_of(const Recurrent& op, Operands operands) {
  ensure(operands.size() == 5 && !op.cells.empty() && operands[0]->shape.size() == 4 &&
             operands[1]->shape.size() == 3 && operands[1]->shape[2].is_constant(),
         "a recurrent op has five operands and a known hidden size");
  const DType dtype = operands[0]->dtype;
  const Dim& steps = operands[0]->shape[0];
  const Dim& batch = operands[0]->shape[2];
  const Dim& hidden = operands[1]->shape[2];
  const Dim directions = std::ssize(op.cells);
  const Dim gates = hidden * op.cells[0].gates();
  ensure(is_wide_float(dtype) && *operands[0] == Type{dtype, {steps, directions, batch, gates}} &&
             *operands[1] == Type{dtype, {directions, gates, hidden}} &&
             *operands[2] == Type{dtype, {directions, 3, hidden}} &&
             *operands[3] == Type{dtype, {2, directions, batch, hidden}} &&
             *operands[4] == Type{DType::Int32, {batch}},
         "a recurrent op's operands line up");
  return {dtype, {steps + 2, directions, batch, hidden}};
}

Type type_of(const Nms& op, Operands operands) {
  ensure((operands.size() == 4 || operands.size() == 5) && operands[1]->shape.size() == 3,
         "suppression has four or five operands");
  const Shape& shape = operands[1]->shape;
  const Type number{DType::Float32, {}};
  ensure(*operands[0] == Type{DType::Float32, {shape[0], shape[2], 4}} &&
             operands[1]->dtype == DType::Float32 && *operands[2] == number &&
             *operands[3] == Type{DType::Int64, {}} &&
             (operands.size() == 4 || *operands[4] == number),
         "suppression's operands line up");
  return {DType::Int64, {shape[0], shape[1], op.count}};
}

Type type_of(const RoiAlign& op, Operands operands) {
  ensure(operands.size() == 3 && operands[0]->shape.size() == 4 && operands[2]->shape.size() == 1,
         "region pooling has three operands");
  const Type& x = *operands[0];
  const Dim& regions = operands[2]->shape[0];
  ensure(is_wide_float(x.dtype) && *operands[1] == Type{x.dtype, {regions, 4}} &&
             operands[2]->dtype == DType::Int64,
         "region pooling's operands line up");
  return {x.dtype, {regions, op.rows, op.columns, x.shape[3]}};
}

Type type_of(const Fft& op, Operands operands) {
  const Type& z = sole(operands);
  ensure(is_wide_float(z.dtype) && z.shape.size() == 3 && (z.shape[2] == 1 || z.shape[2] == 2),
         "a signal is rows of real or complex numbers");
  return {z.dtype, {z.shape[0], op.bins, 2}};
}

}  // namespace

bool Constant::operator==(const Constant& other) const {
  constexpr size_t kComparedBytes = 256;
  if (tensor.dtype() != other.tensor.dtype() || tensor.shape() != other.tensor.shape())
    return false;
  if (deferred || other.deferred) return deferred == other.deferred;
  if (tensor.data() == other.tensor.data() || tensor.size() == 0) return true;
  return tensor.byte_size() <= kComparedBytes &&
         std::memcmp(tensor.data(), other.tensor.data(), tensor.byte_size()) == 0;
}

Type infer(const Op& op, Operands operands) {
  return std::visit([&](const auto& held) { return type_of(held, operands); }, op);
}

std::string_view name_of(const Op& op) {
  if (const auto* pointwise = std::get_if<Pointwise>(&op)) return info(pointwise->fn).name;
  return kOpNames[op.index()];
}

const FnInfo& info(Fn fn) { return kFunctions[static_cast<size_t>(fn)]; }

DType product_dtype(DType operand) {
  if (is_byte_integer(operand)) return DType::Int32;
  return operand == DType::Float8E4M3FN ? DType::Float32 : operand;
}

bool in_float32_family(DType dtype) {
  return dtype == DType::Float32 || dtype == DType::Float16 || dtype == DType::BFloat16;
}

}  // namespace subito::ir
