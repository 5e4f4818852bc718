// The functions of build.h that make numbers or compute on them.
#include <algorithm>

#include "base/dtype.h"
#include "base/error.h"
#include "ir/build.h"

namespace subito::ir {
namespace {

bool accepts(FnInfo::Takes takes, DType dtype) {
  switch (takes) {
    case FnInfo::Takes::Floats: return is_float(dtype);
    case FnInfo::Takes::Numbers: return is_float(dtype) || is_integer(dtype);
    case FnInfo::Takes::Bits: return is_integer(dtype) || dtype == DType::Bool;
    default: return dtype != DType::String;
  }
}

void check_dtype(std::string_view name, FnInfo::Takes takes, DType dtype) {
  if (!accepts(takes, dtype)) {
    fail(ErrorCode::InvalidModel, "{} is not defined for {}", name, to_string(dtype));
  }
}

DType common_dtype(DType a, DType b) {
  if (a == b) return a;
  if (in_float32_family(a) && in_float32_family(b)) return DType::Float32;
  fail(ErrorCode::InvalidModel, "the operands are {} and {}, but must have one type", to_string(a),
       to_string(b));
}

DType operand_dtype(std::span<const Operand> operands) {
  std::optional<DType> dtype;
  for (const Operand& operand : operands) {
    if (const Value* value = operand.value()) {
      dtype = common_dtype(dtype.value_or(value->dtype()), value->dtype());
    }
  }
  return dtype.value_or(std::ranges::any_of(operands, &Operand::is_real) ? DType::Float32
                                                                         : DType::Int64);
}

std::vector<int> normalize_axes(Value x, const std::vector<int>& axes) {
  std::vector<int> sorted;
  sorted.reserve(axes.size());
  for (const int axis : axes) sorted.push_back(normalize_axis(axis, x.rank()));
  std::ranges::sort(sorted);
  sorted.erase(std::unique(sorted.begin(), sorted.end()), sorted.end());
  return sorted;
}

}  // namespace

Value constant(Graph& graph, Tensor tensor) { return graph.add(Constant{std::move(tensor)}); }

Value scalar(Graph& graph, DType dtype, double value) {
  return constant(graph, make_tensor(dtype, {}, std::span<const double>(&value, 1)));
}

Value integer_scalar(Graph& graph, DType dtype, int64_t value) {
  return constant(graph, make_tensor(dtype, {}, std::span<const int64_t>(&value, 1)));
}

Value full(Graph& graph, DType dtype, const Shape& shape, double value) {
  return broadcast_to(scalar(graph, dtype, value), shape);
}

Value size_value(Graph& graph, const Dim& size) {
  if (size.is_constant()) return integer_scalar(graph, DType::Int64, size.constant());
  return graph.add(Index{{}, size, {}});
}

Value size_vector(Graph& graph, std::span<const Dim> sizes) {
  if (const auto numbers = constant_shape({sizes.begin(), sizes.end()})) {
    return constant(graph, make_tensor(DType::Int64, {std::ssize(sizes)}, *numbers));
  }
  std::vector<Value> parts;
  for (const Dim& size : sizes) parts.push_back(unsqueeze(size_value(graph, size), 0));
  return concat(parts, 0);
}

Value iota(Graph& graph, const Shape& shape, int64_t axis) {
  std::vector<Dim> steps(shape.size(), 0);
  steps[static_cast<size_t>(normalize_axis(axis, static_cast<int>(shape.size())))] = 1;
  return graph.add(Index{shape, 0, std::move(steps)});
}

bool quantizes(Value value) {
  const auto* cast = value.as<Cast>();
  return cast && element_size(cast->dtype) == 1 && in_float32_family(value.operand(0).dtype()) &&
         (cast->mode == Cast::Mode::Round || cast->mode == Cast::Mode::Saturate);
}

std::optional<double> splat_value(Value value) {
  while (value.as<View>() != nullptr || value.as<Reshape>() != nullptr) value = value.operand(0);
  const auto* held = value.as<Constant>();
  if (held == nullptr || held->tensor.size() != 1) return std::nullopt;
  return to_doubles(held->tensor)[0];
}

Value Operand::to_value(Graph& graph, DType dtype) const {
  if (const Value* held = value()) return *held;
  // A number beside float16 keeps float32's range and digits, as the arithmetic does.
  if (in_float32_family(dtype)) dtype = DType::Float32;
  if (const auto* real = std::get_if<double>(&held_)) return scalar(graph, dtype, *real);
  const Dim& size = std::get<Dim>(held_);
  return size.is_constant() ? integer_scalar(graph, dtype, size.constant())
                            : cast(size_value(graph, size), dtype);
}

Value pointwise(Fn fn, const std::vector<Operand>& operands) {
  const auto first = std::ranges::find_if(operands, &Operand::value);
  ensure(first != operands.end(), "a pointwise op has a value among its operands");
  Graph& graph = first->value()->graph();
  const bool selects = fn == Fn::Select;
  if (selects && first->value()->dtype() != DType::Bool) {
    fail(ErrorCode::InvalidModel, "the condition is {}, not bool",
         to_string(first->value()->dtype()));
  }
  const DType dtype = operand_dtype(std::span(operands).subspan(selects ? 1 : 0));
  check_dtype(info(fn).name, info(fn).takes, dtype);
  Shape shape;
  std::vector<Value> values;
  for (const Operand& operand : operands) {
    values.push_back(operand.to_value(graph, dtype));
    shape = broadcast_shapes(graph, shape, values.back().shape());
  }
  for (Value& value : values) value = broadcast_to(value, shape);
  return graph.add(Pointwise{fn, info(fn).gives_bool ? DType::Bool : dtype}, std::move(values));
}

Value cast(Value x, DType dtype, Cast::Mode mode) {
  return x.dtype() == dtype ? x : x.graph().add(Cast{dtype, mode}, {x});
}

Value reduce(Fn fn, Value x, const std::vector<int>& axes) {
  check_dtype(info(fn).name, info(fn).takes, x.dtype());
  return axes.empty() ? x : x.graph().add(Reduce{fn, normalize_axes(x, axes)}, {x});
}

Value mean(Value x, const std::vector<int>& axes) {
  Dim count = 1;
  for (const int axis : normalize_axes(x, axes)) count *= x.dim(axis);
  return cast(sum(cast(x, register_type(x.dtype())), axes) / count, x.dtype());
}

Value softmax(Value x, int64_t axis, bool log) {
  check_dtype("softmax", FnInfo::Takes::Floats, x.dtype());
  return x.graph().add(Softmax{normalize_axis(axis, x.rank()), log}, {x});
}

Value normalize(Value x, const std::vector<int>& axes, double epsilon, bool center) {
  check_dtype("normalisation", FnInfo::Takes::Floats, x.dtype());
  return x.graph().add(Norm{normalize_axes(x, axes), epsilon, center}, {x});
}

Value scan(Fn fn, Value x, int64_t axis) {
  check_dtype(info(fn).name, info(fn).takes, x.dtype());
  constexpr int64_t kFewestColumns = 16;
  Shape shape(x.shape().begin(), x.shape().begin() + normalize_axis(axis, x.rank()) + 1);
  shape.push_back(product(std::span(x.shape()).subspan(shape.size())));
  if (shape.back().lower_bound() >= kFewestColumns) {
    return reshape(x.graph().add(Scan{fn, true}, {reshape(x, shape)}), x.shape());
  }
  return move_axis(x.graph().add(Scan{fn}, {move_axis(x, axis, -1)}), -1, axis);
}

Value sorted_positions(Value x, int64_t axis, const Dim& count, bool descending) {
  return move_axis(x.graph().add(Sort{count, descending}, {move_axis(x, axis, -1)}), -1, axis);
}

// A second pass that looks for the largest could miss it, as a value may be rounded in one kernel
// and not in another. So value and position are reduced as one key.
Value position_of_largest(Value x, int axis, bool last) {
  constexpr int64_t kLow32Bits = UINT32_MAX;
  const Value wide = cast(x, DType::Float32);
  const Value bits = cast(wide, DType::Int32, Cast::Mode::Bits);
  const Value magnitude = bits & INT32_MAX;
  const Value rank = select(is_nan(wide), INT32_MAX, select(bits < 0, -magnitude, magnitude));
  const Value position = iota(x.graph(), x.shape(), axis);
  const Value key = pointwise(Fn::ShiftLeft, {cast(rank, DType::Int64), 32}) |
                    (last ? position : position ^ kLow32Bits);
  const Value best = reduce(Fn::Max, key, {axis});
  return (last ? best : ~best) & kLow32Bits;
}

Value matmul(Value a, Value b, MatMul how) {
  Graph& graph = a.graph();
  Assumptions& assume = graph.assumptions();
  if (a.rank() == 0 || b.rank() == 0 || !assume.equal(a.dim(-1), b.dim(b.rank() == 1 ? 0 : -2))) {
    fail(ErrorCode::InvalidArgument, "cannot multiply matrices of shapes {} and {}",
         assume.describe(a.shape()), assume.describe(b.shape()));
  }
  if (a.rank() == 1) return squeeze(matmul(unsqueeze(a, 0), b, how), b.rank() == 1 ? -1 : -2);
  if (b.rank() == 1) return squeeze(matmul(a, unsqueeze(b, 1), how), -1);

  const DType dtype = common_dtype(a.dtype(), b.dtype());
  if (!in_float32_family(dtype) && bit_width(dtype) < 32) {
    fail(ErrorCode::InvalidModel, "a matrix product is not defined for {}", to_string(dtype));
  }
  const auto batch_of = [](Value x) { return Shape(x.shape().begin(), x.shape().end() - 2); };
  const Shape batch = broadcast_shapes(graph, batch_of(a), batch_of(b));
  const Dim inner = a.dim(-1).complexity() < b.dim(-2).complexity() ? a.dim(-1) : b.dim(-2);
  const auto expand = [&](Value x, const Dim& rows, const Dim& columns) {
    Shape shape = batch;
    shape.insert(shape.end(), {rows, columns});
    return broadcast_to(cast(x, dtype), shape);
  };
  return graph.add(how, {expand(a, a.dim(-2), inner), expand(b, inner, b.dim(-1))});
}

Value quantized_matmul(Value a, Value weights, Value scales, std::optional<Value> zero_points,
                       const QuantizedMatMul& how) {
  const int64_t unit = std::max<int64_t>(how.block_size, 128 / how.bits);
  const Dim depth = ceil_div(scales.dim(1) * how.block_size, unit) * unit;
  const auto widened = [](Value x, const Dim& width) {
    return x.dim(1) == width ? x : pad(x, {0, 0}, {0, width - x.dim(1)});
  };
  Shape shape = a.shape();
  const Dim rows = product(std::span(shape).first(shape.size() - 1));
  std::vector<Value> operands{widened(reshape(a, {rows, shape.back()}), depth),
                              widened(weights, floor_div(depth * how.bits, 8)),
                              widened(scales, floor_div(depth, how.block_size))};
  if (zero_points) operands.push_back(widened(*zero_points, operands.back().dim(1)));
  shape.back() = weights.dim(0);
  return reshape(a.graph().add(how, operands), shape);
}

}  // namespace subito::ir
