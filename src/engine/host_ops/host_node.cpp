#include "engine/host_ops/host_node.h"

#include <algorithm>

#include "base/checked.h"
#include "base/dtype.h"
#include "ir/build.h"
#include "onnx/limits.h"

namespace subito::engine {
namespace {

/// A tensor seen as rows, one for each index of the axes before `axis`.
struct Rows {
  Rows(const Tensor& tensor, int axis)
      : count(checked_product(std::span(tensor.shape()).first(axis))),
        step(checked_product(std::span(tensor.shape()).subspan(axis + 1)) *
             element_size(tensor.dtype())),
        pitch(step * tensor.shape()[axis]) {}

  size_t count;
  size_t step;  ///< The bytes of one index of the axis.
  size_t pitch;
};

}  // namespace

HostNode::HostNode(BodyRunner& runner, Frame& frame, const Block& block, size_t index)
    : runner_(runner), frame_(frame), block_(block), index_(index), command_(block.code[index]) {}

Slot HostNode::slot(size_t index) const {
  if (!has_input(index)) fail(ErrorCode::InvalidModel, "its input {} is missing", index);
  return command_.inputs[index];
}

int64_t HostNode::integer(size_t index) {
  const Tensor& given = tensor(index);
  if (!is_integer(given.dtype()) || given.size() != 1) {
    fail(ErrorCode::InvalidArgument, "its input {} must be one integer, but it is {}{}", index,
         to_string(given.dtype()), to_string(given.shape()));
  }
  return to_ints(read(index))[0];
}

SlotValue HostNode::take(size_t index) {
  const bool is_last_use = block_.is_dead(slot(index), index_ + 1) && !command_.body &&
                           std::ranges::count(command_.inputs, slot(index)) == 1;
  return is_last_use ? frame_.take(slot(index)) : input(index);
}

void HostNode::set(size_t index, SlotValue held) {
  if (index >= output_count() || command_.outputs[index] == kOmitted) return;
  const Slot output = command_.outputs[index];
  if (!block_.is_dead(output, index_ + 1)) frame_.set(output, std::move(held));
}

std::vector<SlotValue> HostNode::call(std::vector<SlotValue> arguments) {
  return runner_.call(*command_.body, std::move(arguments));
}

std::optional<std::vector<TensorType>> HostNode::infer(std::vector<SlotValue> arguments) {
  return runner_.infer(*command_.body, std::move(arguments));
}

Tensor copy_slice(Frame& frame, const Tensor& tensor, int axis, int64_t start, int64_t size,
                  bool keep_axis) {
  std::vector<int64_t> shape = tensor.shape();
  shape[axis] = size;
  if (!keep_axis) shape.erase(shape.begin() + axis);
  Tensor slice = frame.allocate(tensor.dtype(), std::move(shape));
  const Rows rows(tensor, axis);
  const size_t width = rows.step * size;
  frame.copy(tensor, slice, {width, rows.count, rows.step * start, rows.pitch, 0, width});
  return slice;
}

Tensor concatenate(Frame& frame, std::span<const Tensor> parts, int64_t axis) {
  const Tensor& first = parts.front();
  const int along = ir::normalize_axis(axis, static_cast<int>(first.shape().size()));
  std::vector<int64_t> shape = first.shape();
  int64_t total = 0;
  for (const Tensor& part : parts) {
    if (part.shape().size() == shape.size()) shape[along] = part.shape()[along];
    if (part.dtype() != first.dtype() || part.shape() != shape) {
      fail(ErrorCode::InvalidArgument, "cannot join {}{} and {}{} along axis {}",
           to_string(first.dtype()), to_string(first.shape()), to_string(part.dtype()),
           to_string(part.shape()), along);
    }
    total = checked_add(total, shape[along]);
  }
  shape[along] = total;
  Tensor joined = frame.allocate(first.dtype(), std::move(shape));
  const Rows rows(joined, along);
  size_t offset = 0;
  for (const Tensor& part : parts) {
    const size_t width = rows.step * part.shape()[along];
    frame.copy(part, joined, {width, rows.count, 0, width, offset, rows.pitch});
    offset += width;
  }
  return joined;
}

Tensor stack(Frame& frame, Sequence parts, int64_t axis) {
  const std::vector<int64_t> each = parts.front().shape();
  if (each.size() == onnx::kMaxRank) {
    fail(ErrorCode::NotImplemented, "its result has more than {} axes", onnx::kMaxRank);
  }
  const int along = ir::normalize_axis(axis, static_cast<int>(each.size()) + 1);
  std::vector<int64_t> shape = each;
  shape.insert(shape.begin() + along, 1);
  for (Tensor& part : parts) {
    if (part.shape() != each) {
      fail(ErrorCode::InvalidArgument, "cannot stack tensors of shapes {} and {}", to_string(each),
           to_string(part.shape()));
    }
    part = part.reshaped(shape);
  }
  return concatenate(frame, parts, along);
}

}  // namespace subito::engine
