// The operators that run a body many times.
#include <algorithm>
#include <limits>

#include "base/dtype.h"
#include "base/error.h"
#include "flow/host_node.h"
#include "flow/operators.h"
#include "ir/build.h"

namespace subito::flow {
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

/// State is data even if it starts as a constant, or the body would be specialised to its first
/// value.
Held as_state(Held held) { return {std::move(held.value), Held::Kind::Data, held.fixed_axes}; }

/// Collects one tensor from each iteration.
class Stacker {
 public:
  void add(const Held& held) {
    parts_.push_back(as_tensor(held.value));
    fixed_axes_ &= held.fixed_axes;
  }

  /// Adds tensors of zeros until there are `count`.
  void pad(size_t count) {
    if (parts_.empty() || parts_.size() >= count) return;
    const Tensor zeros(parts_[0].dtype(), parts_[0].shape());
    if (zeros.dtype() != DType::String) {
      std::fill_n(static_cast<char*>(zeros.data()), zeros.byte_size(), '\0');
    }
    parts_.resize(count, zeros);
  }

  /// With no iteration to go by, the result has the type that the body declares.
  Held finish(Frame& frame, const onnx::Port& declared, int64_t axis, bool reverse) && {
    if (parts_.empty()) return {empty(declared.info, axis)};
    if (reverse) std::ranges::reverse(parts_);
    Tensor stacked = stack(frame, std::move(parts_), axis);
    const int along = ir::normalize_axis(axis, static_cast<int>(stacked.shape().size()));
    return {std::move(stacked), Held::Kind::Data, with_axis(fixed_axes_, along)};
  }

 private:
  static Tensor empty(const ValueInfo& declared, int64_t axis) {
    if (!declared.shape) return {declared.dtype, {0}};
    std::vector<int64_t> shape;
    for (const DeclaredAxis& size : *declared.shape) {
      shape.push_back(std::holds_alternative<int64_t>(size) ? std::get<int64_t>(size) : 0);
    }
    shape.insert(shape.begin() + ir::normalize_axis(axis, static_cast<int>(shape.size()) + 1), 0);
    return {declared.dtype, std::move(shape)};
  }

  Sequence parts_;
  uint32_t fixed_axes_ = Held::kAllAxes;
};

/// Some exporters declare the counter and the condition as vectors of one element.
template <class T>
Held body_scalar(T number, const onnx::Port& declared, Held::Kind kind) {
  const bool is_vector = declared.info.shape && declared.info.shape->size() == 1;
  const Tensor tensor = scalar_tensor(number);
  return {is_vector ? tensor.reshaped({1}) : tensor, kind, Held::kAllAxes};
}

void loop(HostNode& node) {
  const size_t carried = std::max<size_t>(node.input_count(), 2) - 2;
  const onnx::Graph& body =
      checked_body(node, 2 + carried, 1 + std::max(carried, node.output_count()));
  const int64_t limit = node.has_input(0) ? node.integer(0) : std::numeric_limits<int64_t>::max();
  // A count without a condition makes a for loop, whatever the body says.
  const bool conditional = node.has_input(1) || !node.has_input(0);
  bool going = !node.has_input(1) || as_condition(node.read(1));
  const Held yes = body_scalar(true, body.inputs[1], Held::Kind::Constant);

  std::vector<Held> state;
  for (size_t index = 0; index < carried; ++index) state.push_back(node.input(2 + index));
  std::vector<Stacker> stackers(body.outputs.size() - 1 - carried);
  for (int64_t iteration = 0; going && iteration < limit; ++iteration) {
    std::vector<Held> arguments{body_scalar(iteration, body.inputs[0], Held::Kind::Sizes), yes};
    for (Held& held : state) arguments.push_back(as_state(std::move(held)));
    std::vector<Held> results = node.call(std::move(arguments));
    auto result = results.begin();
    if (conditional) going = as_condition(node.frame().read(as_tensor(result->value)));
    for (Held& held : state) held = std::move(*++result);
    for (Stacker& stacker : stackers) stacker.add(*++result);
  }

  size_t output = 0;
  for (Held& held : state) node.set(output++, as_state(std::move(held)));
  for (Stacker& stacker : stackers) {
    node.set(output, std::move(stacker).finish(node.frame(), body.outputs[1 + output], 0, false));
    ++output;
  }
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
    body = &checked_body(node, input_count, std::max(carried, node.output_count()));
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
    output_axes = list("scan_output_axes", body->outputs.size() - carried);
    output_directions = list("scan_output_directions", output_axes.size());
  }

  const onnx::Graph* body;
  size_t carried;
  std::vector<int64_t> input_axes;
  std::vector<int64_t> input_directions;
  std::vector<int64_t> output_axes;
  std::vector<int64_t> output_directions;
};

/// The size that the values share, each along its axis.
int64_t common_length(std::span<const Held> values, std::span<const int64_t> axes) {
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

Held element_at(Frame& frame, const Held& held, int64_t axis, int64_t index) {
  const Tensor& tensor = as_tensor(held.value);
  const int along = ir::normalize_axis(axis, static_cast<int>(tensor.shape().size()));
  return {copy_slice(frame, tensor, along, index, 1, false), Held::Kind::Data,
          without_axis(held.fixed_axes, along)};
}

/// Takes the state and the scanned inputs, and gives the state and the stacked outputs. If it makes
/// fewer `steps` than the inputs are long, zeros follow.
std::vector<Held> scan_once(HostNode& node, const ScanLayout& layout, std::vector<Held> values,
                            std::optional<int64_t> steps) {
  const std::vector<Held> scanned(values.begin() + static_cast<ptrdiff_t>(layout.carried),
                                  values.end());
  const int64_t length = common_length(scanned, layout.input_axes);
  const int64_t count = steps.value_or(length);
  if (count < 0 || count > length) {
    fail(ErrorCode::InvalidArgument, "the sequence length {} is outside [0, {}]", count, length);
  }
  values.resize(layout.carried);
  std::vector<Stacker> stackers(layout.output_axes.size());
  for (int64_t step = 0; step < count; ++step) {
    for (Held& held : values) held = as_state(std::move(held));
    for (size_t index = 0; index < scanned.size(); ++index) {
      const int64_t at = layout.input_directions[index] != 0 ? count - 1 - step : step;
      values.push_back(element_at(node.frame(), scanned[index], layout.input_axes[index], at));
    }
    values = node.call(std::move(values));
    for (size_t index = 0; index < stackers.size(); ++index) {
      stackers[index].add(values[layout.carried + index]);
    }
    values.resize(layout.carried);
  }
  for (size_t index = 0; index < stackers.size(); ++index) {
    stackers[index].pad(length);
    values.push_back(std::move(stackers[index])
                         .finish(node.frame(), layout.body->outputs[values.size()],
                                 layout.output_axes[index], layout.output_directions[index] != 0));
  }
  return values;
}

/// In opset 8, all inputs and outputs have a batch axis in front, and each row its own length.
std::vector<Held> scan_rows(HostNode& node, const ScanLayout& layout,
                            const std::vector<Held>& inputs) {
  const int64_t rows = common_length(inputs, std::vector<int64_t>(inputs.size()));
  std::vector<int64_t> lengths;
  if (node.has_input(0)) {
    if (!is_integer(node.tensor(0).dtype()) || node.tensor(0).size() != rows) {
      fail(ErrorCode::InvalidArgument, "sequence_lens must hold {} integers", rows);
    }
    lengths = to_ints(node.read(0));
  }
  std::vector<Stacker> stackers(layout.body->outputs.size());
  for (int64_t row = 0; row < rows; ++row) {
    std::vector<Held> values;
    for (const Held& input : inputs) values.push_back(element_at(node.frame(), input, 0, row));
    values = scan_once(node, layout, std::move(values),
                       lengths.empty() ? std::nullopt : std::optional(lengths[row]));
    for (size_t index = 0; index < stackers.size(); ++index) stackers[index].add(values[index]);
  }
  std::vector<Held> outputs;
  for (Stacker& stacker : stackers) {
    outputs.push_back(
        std::move(stacker).finish(node.frame(), layout.body->outputs[outputs.size()], 0, false));
  }
  return outputs;
}

void scan(HostNode& node) {
  const bool has_rows = node.node().opset < 9;
  std::vector<Held> values;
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
  std::vector<Held> outputs(body.outputs.size(), {Sequence(), Held::Kind::Data, Held::kAllAxes});
  for (size_t position = 0; position < length; ++position) {
    std::vector<Held> arguments;
    for (size_t index = 0; index < node.input_count(); ++index) {
      const Held& input = node.input(index);
      const auto* sequence = std::get_if<Sequence>(&input.value);
      if (sequence != nullptr && sequence->size() != length) {
        fail(ErrorCode::InvalidArgument, "its sequences have the lengths {} and {}", length,
             sequence->size());
      }
      arguments.push_back(sequence == nullptr
                              ? input
                              : Held{(*sequence)[position], Held::Kind::Data, input.fixed_axes});
    }
    const std::vector<Held> results = node.call(std::move(arguments));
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

}  // namespace subito::flow
