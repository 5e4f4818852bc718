// Sequences and optionals. An optional that holds something is just that value.
#include <algorithm>

#include "base/checked.h"
#include "base/dtype.h"
#include "engine/host_ops/host_node.h"
#include "engine/host_ops/registry.h"
#include "ir/build.h"

namespace subito::engine {
namespace {

/// The position that an input gives, which must be below `end` once it is counted from the front.
ptrdiff_t position_in(HostNode& node, size_t input, int64_t end) {
  const int64_t length = std::ssize(node.sequence(0));
  const int64_t given = node.has_input(input) ? node.integer(input) : end - 1;
  if (given < -length || given >= end) {
    fail(ErrorCode::InvalidArgument, "a sequence of {} tensors has no position {}", length, given);
  }
  return given < 0 ? given + length : given;
}

void insert(SlotValue& held, ptrdiff_t position, const SlotValue& element) {
  auto& sequence = std::get<Sequence>(held.value);
  const Tensor& tensor = as_tensor(element.value);
  if (!sequence.empty() && sequence[0].dtype() != tensor.dtype()) {
    fail(ErrorCode::InvalidModel, "a sequence of {} cannot hold {}", to_string(sequence[0].dtype()),
         to_string(tensor.dtype()));
  }
  held.fixed_axes = element.fixed_axes & (sequence.empty() ? SlotValue::kAllAxes : held.fixed_axes);
  sequence.insert(sequence.begin() + position, tensor);
}

void sequence_empty(HostNode& node) { node.set(0, {Sequence()}); }

void sequence_construct(HostNode& node) {
  SlotValue sequence{Sequence()};
  for (size_t index = 0; index < node.input_count(); ++index) {
    insert(sequence, static_cast<ptrdiff_t>(index), node.input(index));
  }
  node.set(0, std::move(sequence));
}

void sequence_insert(HostNode& node) {
  const ptrdiff_t position = position_in(node, 2, std::ssize(node.sequence(0)) + 1);
  SlotValue sequence = node.take(0);
  insert(sequence, position, node.input(1));
  node.set(0, std::move(sequence));
}

void sequence_erase(HostNode& node) {
  const ptrdiff_t position = position_in(node, 1, std::ssize(node.sequence(0)));
  SlotValue held = node.take(0);
  auto& sequence = std::get<Sequence>(held.value);
  sequence.erase(sequence.begin() + position);
  node.set(0, std::move(held));
}

void sequence_at(HostNode& node) {
  const Sequence& sequence = node.sequence(0);
  const Tensor& element = sequence[position_in(node, 1, std::ssize(sequence))];
  node.set(0, {element, SlotValue::Kind::Data, node.input(0).fixed_axes});
}

void sequence_length(HostNode& node) {
  node.set(0, {scalar_tensor<int64_t>(std::ssize(node.sequence(0))), SlotValue::Kind::Sizes});
}

std::vector<int64_t> listed_sizes(HostNode& node, int64_t length) {
  if (!is_integer(node.tensor(1).dtype()))
    fail(ErrorCode::InvalidModel, "split must hold integers");
  std::vector<int64_t> sizes = to_ints(node.read(1));
  int64_t total = 0;
  for (const int64_t size : sizes) total = checked_add(total, size);
  if (total != length || std::ranges::any_of(sizes, [](int64_t size) { return size < 0; })) {
    fail(ErrorCode::InvalidArgument, "cannot split {} into {}", length, to_string(sizes));
  }
  return sizes;
}

void split_to_sequence(HostNode& node) {
  const Tensor& tensor = node.tensor(0);
  const int axis = ir::normalize_axis(node.node().attribute<int64_t>("axis", 0),
                                      static_cast<int>(tensor.shape().size()));
  const bool keep_axis = node.has_input(1) || node.node().attribute<int64_t>("keepdims", 1) != 0;
  Sequence parts;
  int64_t start = 0;
  const auto take = [&](int64_t size) {
    parts.push_back(copy_slice(node.frame(), tensor, axis, start, size, keep_axis));
    start += size;
  };
  const int64_t length = tensor.shape()[axis];
  if (node.has_input(1) && !node.tensor(1).shape().empty()) {
    std::ranges::for_each(listed_sizes(node, length), take);
  } else {
    // These sizes are not listed first: in a dry run the length is only a declaration.
    const int64_t each = node.has_input(1) ? node.integer(1) : 1;
    if (each < 1) fail(ErrorCode::InvalidArgument, "split is {}, but must be positive", each);
    while (start < length) take(std::min(each, length - start));
  }
  const uint32_t others = without_axis(node.input(0).fixed_axes, axis);
  node.set(0,
           {std::move(parts), SlotValue::Kind::Data, keep_axis ? with_axis(others, axis) : others});
}

void concat_from_sequence(HostNode& node) {
  const Sequence& parts = node.sequence(0);
  if (parts.empty()) fail(ErrorCode::InvalidArgument, "the sequence is empty");
  const auto axis = node.node().attribute<int64_t>("axis");
  const bool new_axis = node.node().attribute<int64_t>("new_axis", 0) != 0;
  Tensor joined =
      new_axis ? stack(node.frame(), parts, axis) : concatenate(node.frame(), parts, axis);
  const int along = ir::normalize_axis(axis, static_cast<int>(joined.shape().size()));
  const uint32_t fixed = node.input(0).fixed_axes;
  node.set(0, {std::move(joined), SlotValue::Kind::Data,
               with_axis(new_axis ? fixed : without_axis(fixed, along), along)});
}

bool has_element(const HostNode& node) {
  return node.has_input(0) && !std::holds_alternative<std::monostate>(node.input(0).value);
}

void optional(HostNode& node) { node.set(0, node.has_input(0) ? node.take(0) : SlotValue{}); }

void optional_has_element(HostNode& node) {
  node.set(0, {scalar_tensor(has_element(node)), SlotValue::Kind::Sizes});
}

void optional_get_element(HostNode& node) {
  if (!has_element(node)) fail(ErrorCode::InvalidArgument, "the optional is empty");
  node.set(0, node.take(0));
}

constexpr HostOperator kOperators[] = {
    {"ConcatFromSequence", concat_from_sequence},
    {"Optional", optional},
    {"OptionalGetElement", optional_get_element},
    {"OptionalHasElement", optional_has_element},
    {"SequenceAt", sequence_at},
    {"SequenceConstruct", sequence_construct},
    {"SequenceEmpty", sequence_empty},
    {"SequenceErase", sequence_erase},
    {"SequenceInsert", sequence_insert},
    {"SequenceLength", sequence_length},
    {"SplitToSequence", split_to_sequence},
};

}  // namespace

std::span<const HostOperator> sequence_operators() { return kOperators; }

}  // namespace subito::engine
