// The operators that run a body many times.
#include <algorithm>
#include <limits>

#include "base/dtype.h"
#include "base/error.h"
#include "engine/host_ops/host_node.h"
#include "engine/host_ops/registry.h"
#include "ir/build.h"

namespace subito::engine {
namespace {

const onnx::Graph& checked_body(const HostNode& node, size_t inputs, size_t fewest_outputs) {
  const onnx::Graph& body = node.node().subgraph("body");
  if (body.inputs.size() != inputs) {
    fail(ErrorCode::InvalidModel, "its body takes {} inputs, but is given {}", body.inputs.size(),
         inputs);
  }
  if (body.outputs.size() < fewest_outputs) {
    fail(ErrorCode::InvalidModel, "its body has {} outputs, but must have {}", body.outputs.size(),
         fewest_outputs);
  }
  return body;
}

/// State is data even if it starts as a constant, or the body would be specialised to that value.
SlotValue as_state(SlotValue held) {
  if (held.kind != SlotValue::Kind::Placeholder) held.kind = SlotValue::Kind::Data;
  held.fixed_elements = 0;
  return held;
}

/// The types of the outputs of a body that never ran: as lowering it finds them, else as declared.
std::vector<TensorType> unrun_types(HostNode& node, std::vector<SlotValue> arguments) {
  if (auto inferred = node.infer(std::move(arguments))) return std::move(*inferred);
  std::vector<TensorType> types;
  for (const onnx::Port& output : node.node().subgraph("body").outputs) {
    std::vector<int64_t>& shape = types.emplace_back(output.info.dtype).shape;
    for (const DeclaredAxis& size : output.info.shape.value_or(std::vector<DeclaredAxis>())) {
      shape.push_back(std::holds_alternative<int64_t>(size) ? std::get<int64_t>(size) : 0);
    }
  }
  return types;
}

/// Collects one tensor from each iteration.
class Stacker {
 public:
  void add(const SlotValue& held) {
    const Tensor& part = parts_.emplace_back(as_tensor(held.value));
    if (parts_.size() == 1) each_ = {part.dtype(), part.shape()};
    fixed_axes_ &= held.fixed_axes;
  }

  /// Stands in for `add` if there is no iteration.
  void expect(TensorType each) {
    each_ = std::move(each);
    fixed_axes_ = 0;
  }

  /// Adds tensors of zeros until there are `count`.
  void pad(size_t count) {
    if (parts_.size() >= count) return;
    const Tensor zeros(each_.dtype, each_.shape);
    if (zeros.dtype() != DType::String) {
      std::fill_n(static_cast<char*>(zeros.data()), zeros.byte_size(), '\0');
    }
    parts_.resize(count, zeros);
  }

  SlotValue finish(Frame& frame, int64_t axis = 0, bool reverse = false) && {
    const int along = ir::normalize_axis(axis, static_cast<int>(each_.shape.size()) + 1);
    if (parts_.empty()) {
      each_.shape.insert(each_.shape.begin() + along, 0);
      return {Tensor(each_.dtype, std::move(each_.shape))};
    }
    if (reverse) std::ranges::reverse(parts_);
    return {stack(frame, std::move(parts_), along), SlotValue::Kind::Data,
            with_axis(fixed_axes_, along)};
  }

 private:
  Sequence parts_;
  TensorType each_{};
  uint32_t fixed_axes_ = SlotValue::kAllAxes;
};

/// Tells the stackers, which are for a body's last outputs, what they would have been given.
void expect_unrun(HostNode& node, std::vector<SlotValue> arguments, std::span<Stacker> stackers) {
  if (stackers.empty()) return;
  const std::vector<TensorType> types = unrun_types(node, std::move(arguments));
  for (size_t index = 0; index < stackers.size(); ++index) {
    stackers[index].expect(std::span(types).last(stackers.size())[index]);
  }
}

/// Some exporters declare the counter and the condition as vectors of one element.
template <class T>
SlotValue body_scalar(T number, const onnx::Port& declared, SlotValue::Kind kind) {
  const bool is_vector = declared.info.shape && declared.info.shape->size() == 1;
  const Tensor tensor = scalar_tensor(number);
  return {is_vector ? tensor.reshaped({1}) : tensor, kind, SlotValue::kAllAxes};
}

std::vector<SlotValue> loop_arguments(const onnx::Graph& body, int64_t iteration,
                                      std::vector<SlotValue> state) {
  std::vector<SlotValue> arguments{body_scalar(iteration, body.inputs[0], SlotValue::Kind::Sizes),
                                   body_scalar(true, body.inputs[1], SlotValue::Kind::Constant)};
  for (SlotValue& held : state) arguments.push_back(as_state(std::move(held)));
  return arguments;
}

void loop(HostNode& node) {
  const size_t carried = std::max<size_t>(node.input_count(), 2) - 2;
  const onnx::Graph& body =
      checked_body(node, 2 + carried, 1 + std::max(carried, node.output_count()));
  const int64_t limit = node.has_input(0) ? node.integer(0) : std::numeric_limits<int64_t>::max();
  bool going = !node.has_input(1) || as_condition(node.read(1));

  std::vector<SlotValue> state;
  for (size_t index = 0; index < carried; ++index) state.push_back(node.input(2 + index));
  std::vector<Stacker> stackers(body.outputs.size() - 1 - carried);
  if (!going || limit <= 0) expect_unrun(node, loop_arguments(body, 0, state), stackers);
  for (int64_t iteration = 0; going && iteration < limit; ++iteration) {
    std::vector<SlotValue> results = node.call(loop_arguments(body, iteration, std::move(state)));
    auto result = results.begin();
    // Even with no condition input, where ONNX's text ignores it: onnxscript exports `break` so.
    going = as_condition(node.frame().read(as_tensor(result->value)));
    state = std::vector<SlotValue>(carried);
    for (SlotValue& held : state) held = std::move(*++result);
    for (Stacker& stacker : stackers) stacker.add(*++result);
  }

  size_t output = 0;
  for (SlotValue& held : state) node.set(output++, as_state(std::move(held)));
  for (Stacker& stacker : stackers) node.set(output++, std::move(stacker).finish(node.frame()));
}

/// The attributes of Scan. Opset 8 has only `directions`.
struct ScanLayout {
  ScanLayout(const HostNode& node, size_t input_count) {
    const onnx::Node& attributes = node.node();
    const auto scanned = attributes.attribute<int64_t>("num_scan_inputs");
    if (scanned < 1 || static_cast<size_t>(scanned) > input_count) {
      fail(ErrorCode::InvalidModel, "num_scan_inputs is {}, but it has {} inputs", scanned,
           input_count);
    }
    carried = input_count - scanned;
    const onnx::Graph& body =
        checked_body(node, input_count, std::max(carried, node.output_count()));
    const auto list = [&](std::string_view name, size_t count) {
      auto values = attributes.attribute(name, std::vector<int64_t>(count));
      if (values.size() != count) {
        fail(ErrorCode::InvalidModel, "{} has {} entries, but needs {}", name, values.size(),
             count);
      }
      return values;
    };
    input_axes = list("scan_input_axes", scanned);
    input_directions = list(attributes.opset < 9 ? "directions" : "scan_input_directions", scanned);
    output_axes = list("scan_output_axes", body.outputs.size() - carried);
    output_directions = list("scan_output_directions", output_axes.size());
  }

  size_t carried;
  std::vector<int64_t> input_axes;
  std::vector<int64_t> input_directions;
  std::vector<int64_t> output_axes;
  std::vector<int64_t> output_directions;
};

/// The size that the values share, each along its axis.
int64_t common_length(std::span<const SlotValue> values, std::span<const int64_t> axes) {
  std::optional<int64_t> length;
  for (size_t index = 0; index < values.size(); ++index) {
    const std::vector<int64_t>& shape = as_tensor(values[index].value).shape();
    const int64_t size = shape[ir::normalize_axis(axes[index], static_cast<int>(shape.size()))];
    if (length.value_or(size) != size) {
      fail(ErrorCode::InvalidArgument, "its inputs have the lengths {} and {}", *length, size);
    }
    length = size;
  }
  return length.value_or(0);
}

/// One index of an axis. Without an index, a placeholder tensor of that shape.
SlotValue element_at(Frame& frame, const SlotValue& held, int64_t axis,
                     std::optional<int64_t> index) {
  const Tensor& tensor = as_tensor(held.value);
  const int along = ir::normalize_axis(axis, static_cast<int>(tensor.shape().size()));
  const uint32_t fixed_axes = without_axis(held.fixed_axes, along);
  if (index)
    return {copy_slice(frame, tensor, along, *index, 1, false), SlotValue::Kind::Data, fixed_axes};
  std::vector<int64_t> shape = tensor.shape();
  shape.erase(shape.begin() + along);
  return placeholder(tensor.dtype(), std::move(shape), fixed_axes);
}

/// Takes the state and the scanned inputs, and gives the state and the stacked outputs. If it makes
/// fewer `steps` than the inputs are long, zeros follow.
std::vector<SlotValue> scan_once(HostNode& node, const ScanLayout& layout,
                                 std::vector<SlotValue> values, std::optional<int64_t> steps) {
  const std::vector<SlotValue> scanned(values.begin() + static_cast<ptrdiff_t>(layout.carried),
                                       values.end());
  values.resize(layout.carried);
  const int64_t length = common_length(scanned, layout.input_axes);
  const int64_t count = steps.value_or(length);
  if (count < 0 || count > length) {
    fail(ErrorCode::InvalidArgument, "the sequence length {} is outside [0, {}]", count, length);
  }
  const auto arguments = [&](std::vector<SlotValue> state, std::optional<int64_t> step) {
    for (SlotValue& held : state) held = as_state(std::move(held));
    for (size_t index = 0; index < scanned.size(); ++index) {
      const bool backwards = step && layout.input_directions[index] != 0;
      state.push_back(element_at(node.frame(), scanned[index], layout.input_axes[index],
                                 backwards ? count - 1 - *step : step));
    }
    return state;
  };
  std::vector<Stacker> stackers(layout.output_axes.size());
  if (count == 0) expect_unrun(node, arguments(values, std::nullopt), stackers);
  for (int64_t step = 0; step < count; ++step) {
    values = node.call(arguments(std::move(values), step));
    for (size_t index = 0; index < stackers.size(); ++index) {
      stackers[index].add(values[layout.carried + index]);
    }
    values.resize(layout.carried);
  }
  for (size_t index = 0; index < stackers.size(); ++index) {
    stackers[index].pad(length);
    const bool reverse = layout.output_directions[index] != 0;
    values.push_back(
        std::move(stackers[index]).finish(node.frame(), layout.output_axes[index], reverse));
  }
  return values;
}

/// In opset 8, all inputs and outputs have a batch axis in front, and each row its own length.
std::vector<SlotValue> scan_rows(HostNode& node, const ScanLayout& layout,
                                 const std::vector<SlotValue>& inputs) {
  const int64_t rows = common_length(inputs, std::vector<int64_t>(inputs.size()));
  std::vector<int64_t> lengths;
  if (node.has_input(0)) {
    if (!is_integer(node.tensor(0).dtype()) || node.tensor(0).size() != rows) {
      fail(ErrorCode::InvalidArgument, "sequence_lens must hold {} integers", rows);
    }
    lengths = to_ints(node.read(0));
  }
  const auto scan_row = [&](std::optional<int64_t> row, std::optional<int64_t> steps) {
    std::vector<SlotValue> values;
    for (const SlotValue& input : inputs) values.push_back(element_at(node.frame(), input, 0, row));
    return scan_once(node, layout, std::move(values), steps);
  };
  std::vector<Stacker> stackers(layout.carried + layout.output_axes.size());
  if (rows == 0) {
    auto stacker = stackers.begin();
    for (const SlotValue& held : scan_row(std::nullopt, 0)) {
      (stacker++)->expect({as_tensor(held.value).dtype(), as_tensor(held.value).shape()});
    }
  }
  for (int64_t row = 0; row < rows; ++row) {
    auto stacker = stackers.begin();
    const auto steps = lengths.empty() ? std::nullopt : std::optional(lengths[row]);
    for (const SlotValue& held : scan_row(row, steps)) (stacker++)->add(held);
  }
  std::vector<SlotValue> outputs;
  for (Stacker& stacker : stackers) outputs.push_back(std::move(stacker).finish(node.frame()));
  return outputs;
}

void scan(HostNode& node) {
  const bool has_rows = node.node().opset < 9;
  std::vector<SlotValue> values;
  for (size_t index = has_rows ? 1 : 0; index < node.input_count(); ++index) {
    values.push_back(node.input(index));
  }
  const ScanLayout layout(node, values.size());
  values =
      has_rows ? scan_rows(node, layout, values) : scan_once(node, layout, values, std::nullopt);
  for (size_t index = 0; index < values.size(); ++index) {
    node.set(index, as_state(std::move(values[index])));
  }
}

void sequence_map(HostNode& node) {
  const onnx::Graph& body = checked_body(node, node.input_count(), node.output_count());
  const size_t length = node.sequence(0).size();
  std::vector<SlotValue> outputs(body.outputs.size(),
                                 {Sequence(), SlotValue::Kind::Data, SlotValue::kAllAxes});
  for (size_t position = 0; position < length; ++position) {
    std::vector<SlotValue> arguments;
    for (size_t index = 0; index < node.input_count(); ++index) {
      const SlotValue& input = node.input(index);
      const auto* sequence = std::get_if<Sequence>(&input.value);
      if (sequence != nullptr && sequence->size() != length) {
        fail(ErrorCode::InvalidArgument, "its sequences have the lengths {} and {}", length,
             sequence->size());
      }
      arguments.push_back(sequence == nullptr ? input
                                              : SlotValue{(*sequence)[position],
                                                          SlotValue::Kind::Data, input.fixed_axes});
    }
    const std::vector<SlotValue> results = node.call(std::move(arguments));
    for (size_t index = 0; index < outputs.size(); ++index) {
      std::get<Sequence>(outputs[index].value).push_back(as_tensor(results[index].value));
      outputs[index].fixed_axes &= results[index].fixed_axes;
    }
  }
  for (size_t index = 0; index < outputs.size(); ++index)
    node.set(index, std::move(outputs[index]));
}

constexpr HostOperator kOperators[] = {
    {"Loop", loop}, {"Scan", scan}, {"SequenceMap", sequence_map}};

}  // namespace

std::span<const HostOperator> loop_operators() { return kOperators; }

}  // namespace subito::engine
