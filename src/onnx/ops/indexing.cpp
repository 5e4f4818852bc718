// Operators that read or write at positions which another tensor gives.
#include "onnx/ops/arguments.h"
#include "onnx/ops/arrays.h"
#include "onnx/ops/families.h"

namespace subito::onnx {
namespace {

Value index_input(NodeImporter& node, size_t index) {
  const Value indices = node.input(index);
  if (indices.dtype() != DType::Int32 && indices.dtype() != DType::Int64) {
    fail(ErrorCode::InvalidModel, "input {} is {}, but must be int32 or int64", index,
         to_string(indices.dtype()));
  }
  return indices;
}

Value take_one(Value data, int axis, int64_t index) {
  ir::Assumptions& assume = data.graph().assumptions();
  const Dim& size = data.dim(axis);
  const int64_t distance_from_its_end = index < 0 ? ~index : index;
  if (distance_from_its_end >= Dim::kLargestSymbol || !assume.less(distance_from_its_end, size)) {
    fail(ErrorCode::InvalidArgument, "index {} is out of range for axis {} of {}", index, axis,
         describe_shape(data));
  }
  return slice(data, axis, index < 0 ? size + index : index, 1);
}

Results gather_slices(NodeImporter& node) {
  const Value data = node.input(0);
  const Value indices = index_input(node, 1);
  const int axis = ir::normalize_axis(node.integer("axis", 0), data.rank());
  if (indices.shape().empty() || indices.shape() == Shape{1}) {
    if (const std::optional<Tensor> known = node.if_constant(indices)) {
      const Value taken = take_one(data, axis, to_ints(*known).front());
      return indices.rank() == 0 ? squeeze(taken, axis) : taken;
    }
  }
  return take(data, indices, axis);
}

/// The `follows` of GatherElements and ScatterElements.
std::vector<int> element_follows(NodeImporter& node, Value data, Value indices) {
  const int axis = ir::normalize_axis(node.integer("axis", 0), data.rank());
  bool fits = indices.rank() == data.rank();
  for (int a = 0; fits && a < data.rank(); ++a) {
    fits = a == axis || node.assume().at_most(indices.dim(a), data.dim(a));
  }
  if (!fits) {
    fail(ErrorCode::InvalidArgument, "indices {} do not fit data {} beside axis {}",
         describe_shape(indices), describe_shape(data), axis);
  }
  std::vector<int> follows = axis_range(0, data.rank());
  follows[axis] = ir::kIndexed;
  return follows;
}

Results gather_elements(NodeImporter& node) {
  const Value data = node.input(0);
  const Value indices = index_input(node, 1);
  return gather(data, element_follows(node, data, indices), {indices}, indices.shape());
}

/// The slices of the data that index tuples name.
struct Slices {
  std::vector<int> follows;
  std::vector<Value> indices;
  Shape shape;
};

Slices named_slices(Value data, Value tuples, int64_t batch_axes) {
  ir::Assumptions& assume = data.graph().assumptions();
  const int last = tuples.rank() - 1;
  const int64_t length = last < 0 ? 0 : assume.fix(tuples.dim(last));
  bool fits =
      batch_axes >= 0 && batch_axes <= last && length >= 1 && length <= data.rank() - batch_axes;
  for (int a = 0; fits && a < batch_axes; ++a) fits = assume.equal(tuples.dim(a), data.dim(a));
  if (!fits) {
    fail(ErrorCode::InvalidArgument, "indices {} do not fit data {} with {} batch axes",
         describe_shape(tuples), describe_shape(data), batch_axes);
  }
  Slices slices{.follows = axis_range(0, static_cast<int>(batch_axes)),
                .shape = sizes_between(tuples, 0, last)};
  slices.follows.resize(batch_axes + length, ir::kIndexed);
  for (int64_t axis = batch_axes + length; axis < data.rank(); ++axis) {
    slices.follows.push_back(static_cast<int>(slices.shape.size()));
    slices.shape.push_back(data.dim(axis));
  }
  for (int64_t i = 0; i < length; ++i) {
    const Value index = pick(tuples, last, i);
    slices.indices.push_back(append_axes(index, static_cast<int>(slices.shape.size())));
  }
  return slices;
}

Results gather_nd(NodeImporter& node) {
  const Value data = node.input(0);
  const Slices slices = named_slices(data, index_input(node, 1), node.integer("batch_dims", 0));
  return gather(data, slices.follows, slices.indices, slices.shape);
}

Value scatter_updates(NodeImporter& node, const Slices& slices) {
  const Value data = node.input(0);
  const Value updates = expect_shape(node.input(2), slices.shape, "updates");
  const bool logical = data.dtype() == DType::Bool;
  const auto combine = choice<std::optional<Fn>>(node, "reduction",
                                                 {{"none", std::nullopt},
                                                  {"add", logical ? Fn::Max : Fn::Add},
                                                  {"mul", logical ? Fn::Min : Fn::Mul},
                                                  {"max", Fn::Max},
                                                  {"min", Fn::Min}});
  return scatter(data, updates, slices.indices, {.follows = slices.follows, .combine = combine});
}

Results scatter_elements(NodeImporter& node) {
  const Value indices = index_input(node, 1);
  return scatter_updates(
      node, {element_follows(node, node.input(0), indices), {indices}, indices.shape()});
}

Results scatter_nd(NodeImporter& node) {
  return scatter_updates(node, named_slices(node.input(0), index_input(node, 1), 0));
}

Results reverse_sequence(NodeImporter& node) {
  const Value x = expect_min_rank(node.input(0), 2, "the input");
  const int64_t time_axis = node.integer("time_axis", 0);
  const int64_t batch_axis = node.integer("batch_axis", 1);
  if ((time_axis != 0 && time_axis != 1) || batch_axis != 1 - time_axis) {
    fail(ErrorCode::InvalidModel,
         "time_axis and batch_axis are {} and {}, but must be 0 and 1 in either order", time_axis,
         batch_axis);
  }
  const Value lengths = expect_shape(node.input(1), {x.dim(batch_axis)}, "sequence_lens");
  const Value length = append_axes(unsqueeze(cast(lengths, DType::Int64), time_axis), x.rank());
  const Dim& steps = x.dim(time_axis);
  const Value time = count_along(node.graph(), steps, static_cast<int>(time_axis), x.rank());
  const Value source = select(time < length, length - 1 - time, time);
  std::vector<int> follows = axis_range(0, x.rank());
  follows[time_axis] = ir::kIndexed;
  // A negative length fails the run as one that is too long does: by an index past the end.
  return gather(x, follows, {select(length < 0, steps, source)}, x.shape());
}

constexpr Operator kOperators[] = {
    {"Gather", gather_slices},     {"GatherElements", gather_elements},
    {"GatherND", gather_nd},       {"ReverseSequence", reverse_sequence},
    {"Scatter", scatter_elements}, {"ScatterElements", scatter_elements},
    {"ScatterND", scatter_nd},
};

}  // namespace

std::span<const Operator> indexing_operators() { return kOperators; }

}  // namespace subito::onnx
