// Operators whose elements follow from their positions.
#include <cmath>

#include "onnx/ops/arguments.h"
#include "onnx/ops/arrays.h"
#include "onnx/ops/families.h"

namespace subito::onnx {
namespace {

Results constant_of_shape(NodeImporter& node) {
  const Shape shape = node.dims(node.input(0));
  check_sizes(node, "the shape", shape);
  if (!node.has_attribute("value")) return full(node.graph(), DType::Float32, shape, 0);
  const auto value = node.attribute<Tensor>("value");
  if (value.size() != 1) {
    fail(ErrorCode::InvalidModel, "value has {} elements, but must have one", value.size());
  }
  return broadcast_to(constant(node.graph(), value.reshaped({})), shape);
}

Value integer_range(NodeImporter& node, const Dim& start, const Dim& limit, const Dim& delta) {
  ir::Assumptions& assume = node.assume();
  if (assume.equal(delta, 0)) fail(ErrorCode::InvalidArgument, "delta is 0");
  const Dim count =
      assume.less(0, delta) ? ceil_div(limit - start, delta) : ceil_div(start - limit, -delta);
  return node.graph().add(ir::Index{.shape = {max(count, 0)}, .start = start, .steps = {delta}});
}

/// A float scalar as a dim, if it is a whole constant or a converted integer, such as a size.
std::optional<Dim> whole_number(NodeImporter& node, Value x) {
  if (const std::optional<Tensor> known = node.if_constant(x)) {
    const double number = to_doubles(*known).front();
    if (number != std::trunc(number) || std::abs(number) > 0x1p53) return std::nullopt;
    return static_cast<int64_t>(number);
  }
  const auto* conversion = x.as<ir::Cast>();
  if (conversion == nullptr || conversion->mode != ir::Cast::Mode::Convert ||
      x.operand(0).dtype() != DType::Int64) {
    return std::nullopt;
  }
  const std::optional<FloatFormat> narrow = float_format(x.dtype());
  const int64_t exact_up_to = int64_t{2} << (narrow ? narrow->mantissa_bits : 23);
  const Dim number = node.dims(x.operand(0)).front();
  const bool exact =
      node.assume().at_most(-exact_up_to, number) && node.assume().at_most(number, exact_up_to);
  return exact ? std::optional(number) : std::nullopt;
}

Value real_range(NodeImporter& node, Value start, Value limit, Value delta) {
  if (splat_value(delta) == 0.0) fail(ErrorCode::InvalidArgument, "delta is 0");
  const auto wide = [](Value x) { return cast(x, DType::Float64); };
  // The difference is taken in the operands' precision, as NumPy and ONNX Runtime take it.
  const Value steps = ceil(wide(in_register_type(limit) - in_register_type(start)) / wide(delta));
  const Value count = relu(cast(select(equal(delta, 0), 0, steps), DType::Int64));
  const std::optional<Tensor> known = node.if_constant(count);
  const Dim size = known ? to_ints(*known).front() : node.read_back(count, {}).size;
  return wide(start) + wide(iota(node.graph(), {size}, 0)) * wide(delta);
}

Results range(NodeImporter& node) {
  const DType dtype = node.input(0).dtype();
  if (!is_float(dtype)) {
    const Dim start = dim_input(node, 0, "start");
    const Dim limit = dim_input(node, 1, "limit");
    return cast(integer_range(node, start, limit, dim_input(node, 2, "delta")), dtype);
  }
  const Value start = expect_single(node.input(0), "start");
  const Value limit = expect_single(node.input(1), "limit");
  const Value delta = expect_single(node.input(2), "delta");
  const std::optional<Dim> whole_start = whole_number(node, start);
  const std::optional<Dim> whole_limit = whole_number(node, limit);
  const std::optional<Dim> whole_delta = whole_number(node, delta);
  if (whole_start && whole_limit && whole_delta) {
    return cast(integer_range(node, *whole_start, *whole_limit, *whole_delta), dtype);
  }
  return cast(real_range(node, start, limit, delta), dtype);
}

/// For each element of x's matrices, how far above the main diagonal it is.
Value diagonal_of(Value x) {
  return x.graph().add(ir::Index{.shape = {x.dim(-2), x.dim(-1)}, .start = 0, .steps = {-1, 1}});
}

Results eye_like(NodeImporter& node) {
  const Value x = expect_rank(node.input(0), 2, "the input");
  const DType dtype = dtype_argument(node, "dtype", x.dtype());
  const Value columns = iota(node.graph(), {x.dim(0)}, 0) + node.integer("k", 0);
  return scatter(full(node.graph(), dtype, x.shape(), 0),
                 full(node.graph(), dtype, columns.shape(), 1), {columns},
                 {{0, ir::kIndexed}, ir::OutOfRange::Skip});
}

Results trilu(NodeImporter& node) {
  const Value x = expect_min_rank(node.input(0), 2, "the input");
  const Value k =
      node.has_input(1) ? expect_single(node.input(1), "k") : size_value(node.graph(), 0);
  return select(node.flag("upper", true) ? diagonal_of(x) >= k : diagonal_of(x) <= k, x, 0);
}

Dim one_hot_depth(NodeImporter& node) {
  if (!is_float(node.input(1).dtype())) return dim_input(node, 1, "depth");
  const Value depth = cast(expect_single(node.input(1), "depth"), DType::Int64);
  return node.dims(depth).front();
}

Results one_hot(NodeImporter& node) {
  const Dim depth = one_hot_depth(node);
  check_sizes(node, "depth", {depth});
  const Value values = expect_shape(node.input(2), {2}, "values");
  const Value given = cast(node.input(0), DType::Int64);
  const bool wraps = node.input(0).dtype() != DType::UInt64;
  const Value indices = wraps ? select(given < 0, given + depth, given) : given;
  const int rank = indices.rank() + 1;
  const int axis = ir::normalize_axis(node.integer("axis", -1), rank);
  const Value hot = equal(unsqueeze(indices, axis), count_along(node.graph(), depth, axis, rank));
  return select(hot, slice(values, 0, 1, 1), slice(values, 0, 0, 1));
}

constexpr Operator kOperators[] = {
    {"ConstantOfShape", constant_of_shape},
    {"EyeLike", eye_like},
    {"OneHot", one_hot},
    {"Range", range},
    {"Trilu", trilu},
};

}  // namespace

std::span<const Operator> generator_operators() { return kOperators; }

}  // namespace subito::onnx
