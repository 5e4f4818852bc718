#include "onnx/ops/window.h"

#include <algorithm>

#include "onnx/ops/layers.h"

namespace subito::onnx {
namespace {

enum class AutoPad { Explicit, Valid, SameUpper, SameLower };

AutoPad auto_pad(const NodeImporter& node) {
  return choice<AutoPad>(node, "auto_pad",
                         {{"NOTSET", AutoPad::Explicit},
                          {"", AutoPad::Explicit},
                          {"VALID", AutoPad::Valid},
                          {"SAME_UPPER", AutoPad::SameUpper},
                          {"SAME_LOWER", AutoPad::SameLower}});
}

bool is_same(AutoPad mode) { return mode == AutoPad::SameUpper || mode == AutoPad::SameLower; }

// Kernels multiply a window's steps by the pitches of a tensor, without a check.
constexpr int64_t kLargestStep = 1 << 28;

void check_step(std::string_view name, int64_t step) {
  if (step >= -kLargestStep && step <= kLargestStep) return;
  fail(ErrorCode::NotImplemented, "{} of {}: the limit is {}", name, step, kLargestStep);
}

std::vector<int64_t> list(const NodeImporter& node, std::string_view name, size_t count,
                          int64_t fallback) {
  std::vector<int64_t> values = node.attribute(name, std::vector<int64_t>{});
  if (values.empty()) values.assign(count, fallback);
  check_length(name, values.size(), count);
  for (const int64_t value : values) check_step(name, value);
  return values;
}

// The window as the attributes spell it, before the input's size has a say.
Window declared_window(const NodeImporter& node, size_t rank, const std::vector<int64_t>& taps) {
  expect(rank > 0, "there must be at least one spatial axis");
  expect(taps.size() == rank, "the kernel has {} axes, but the input has {} spatial axes",
         taps.size(), rank);
  const std::vector<int64_t> strides = list(node, "strides", rank, 1);
  const std::vector<int64_t> dilations = list(node, "dilations", rank, 1);
  const std::vector<int64_t> pads = auto_pad(node) == AutoPad::Explicit
                                        ? list(node, "pads", 2 * rank, 0)
                                        : std::vector<int64_t>(2 * rank);
  Window window;
  for (size_t a = 0; a < rank; ++a) {
    expect(std::min({taps[a], strides[a], dilations[a]}) > 0,
           "the kernel {}, strides {} and dilations {} must be positive", to_string(taps),
           to_string(strides), to_string(dilations));
    check_step("a kernel", taps[a]);
    check_step("a dilated kernel", (taps[a] - 1) * dilations[a] + 1);
    window.push_back({taps[a], strides[a], dilations[a], pads[a], pads[rank + a]});
  }
  return window;
}

Dim reach(const ir::WindowAxis& axis) { return Dim(axis.taps - 1) * axis.dilation + 1; }

// A negative total pads nothing.
void share_padding(ir::WindowAxis& axis, const Dim& wanted, AutoPad mode) {
  const Dim total = max(wanted, 0);
  axis.pad_before = mode == AutoPad::SameUpper ? floor_div(total, 2) : ceil_div(total, 2);
  axis.pad_after = total - axis.pad_before;
}

// Pads for `ceil(size / stride)` windows that are `length` long. If they leave more than `ignored`
// elements over, ONNX Runtime starts the first window half of the rest in.
void pad_to_same(ir::WindowAxis& axis, const Dim& size, const Dim& length, AutoPad mode,
                 int64_t ignored) {
  const Dim wanted = (ceil_div(size, axis.stride) - 1) * axis.stride + length - size;
  share_padding(axis, wanted, mode);
  if (mode == AutoPad::SameLower) ++ignored;
  if (provably_at_most(axis.stride - length - ignored, 1)) return;
  const Dim skipped = floor_div(max(-wanted - ignored, 0), 2);
  axis.pad_before += -skipped;
  axis.pad_after += skipped;
}

Dim whole_windows(const ir::WindowAxis& axis, const Dim& size) {
  return floor_div(axis.pad_before + size + axis.pad_after - reach(axis), axis.stride) + 1;
}

// The last window may overhang the padding, but may not start in it.
Dim overhanging_windows(const ir::WindowAxis& axis, const Dim& size) {
  const Dim overhang = min(axis.pad_after - reach(axis) + axis.stride, 0);
  return ceil_div(axis.pad_before + size + overhang, axis.stride);
}

Window checked(NodeImporter& node, const Shape& input, Window window) {
  ir::Assumptions& assume = node.assume();
  for (const ir::WindowAxis& axis : window) {
    if (assume.at_most(0, axis.output)) continue;
    fail(ErrorCode::InvalidArgument,
         "an input with spatial sizes {} is too small for the kernel {}: the output would be {}",
         assume.describe(input), assume.describe(tap_counts(window)),
         assume.describe(output_sizes(window)));
  }
  return window;
}

// `start + output_step * o + tap_step * t` on one axis, to broadcast to [output..., taps...].
Value window_index(ir::Graph& graph, const Window& window, size_t axis, const Dim& start,
                   const Dim& output_step, const Dim& tap_step) {
  const size_t rank = window.size();
  ir::Index index{Shape(2 * rank, 1), start, Shape(2 * rank, 0)};
  index.shape[axis] = window[axis].output;
  index.steps[axis] = output_step;
  index.shape[rank + axis] = window[axis].taps;
  index.steps[rank + axis] = tap_step;
  return graph.add(index);
}

}  // namespace

Window sliding_window(NodeImporter& node, const Shape& input, const std::vector<int64_t>& taps) {
  const AutoPad mode = auto_pad(node);
  Window window = declared_window(node, input.size(), taps);
  for (size_t a = 0; a < window.size(); ++a) {
    ir::WindowAxis& axis = window[a];
    if (is_same(mode)) pad_to_same(axis, input[a], reach(axis), mode, 1);
    axis.output = is_same(mode) ? ceil_div(input[a], axis.stride) : whole_windows(axis, input[a]);
  }
  return checked(node, input, window);
}

Window pooling_window(NodeImporter& node, const Shape& input, bool may_skip, bool pads_overhang) {
  const AutoPad mode = auto_pad(node);
  Window window =
      declared_window(node, input.size(), node.attribute<std::vector<int64_t>>("kernel_shape"));
  for (size_t a = 0; a < window.size(); ++a) {
    ir::WindowAxis& axis = window[a];
    const Dim& size = input[a];
    // ONNX Runtime pads as if there were no dilation.
    if (is_same(mode)) pad_to_same(axis, size, axis.taps, mode, may_skip ? 0 : axis.stride);
    if (is_same(mode) && reach(axis) == axis.taps) {
      axis.output = ceil_div(size, axis.stride);
      continue;
    }
    const Dim missing = reach(axis) - axis.pad_before - size - axis.pad_after;
    if (node.flag("ceil_mode")) {
      axis.output = overhanging_windows(axis, size);
    } else if (axis.stride == 1 || node.assume().at_most(missing, 0) ||
               node.assume().equal(size, 0)) {
      axis.output = whole_windows(axis, size);
    } else {
      // ONNX Runtime's division truncates, so a kernel that passes the input can still give one.
      axis.output = 1 - floor_div(missing, axis.stride);
      if (pads_overhang) axis.pad_after += missing;
    }
  }
  return checked(node, input, window);
}

Window transposed_window(NodeImporter& node, const Shape& input, const std::vector<int64_t>& taps) {
  const size_t rank = input.size();
  const AutoPad mode = auto_pad(node);
  const std::vector<int64_t> extra = list(node, "output_padding", rank, 0);
  // Some exporters put the batch and the channels in front.
  const auto wanted = node.attribute("output_shape", std::vector<int64_t>{});
  expect(wanted.empty() || wanted.size() == rank || wanted.size() == rank + 2,
         "output_shape must have {} values, not {}", rank, wanted.size());

  Window window = declared_window(node, rank, taps);
  for (size_t a = 0; a < rank; ++a) {
    ir::WindowAxis& axis = window[a];
    const Dim unpadded = (input[a] - 1) * axis.stride + reach(axis) + extra[a];
    if (wanted.empty() && !is_same(mode)) {
      axis.output = unpadded - axis.pad_before - axis.pad_after;
    } else {
      // With `SAME_*`, ONNX Runtime does not fill up what a short kernel leaves of the last stride.
      axis.output =
          wanted.empty() ? min(input[a] * axis.stride, unpadded) : wanted[wanted.size() - rank + a];
      share_padding(axis, unpadded - axis.output, mode);
    }
  }
  return checked(node, input, window);
}

Shape output_sizes(const Window& window) {
  Shape sizes;
  for (const ir::WindowAxis& axis : window) sizes.push_back(axis.output);
  return sizes;
}

Shape tap_counts(const Window& window) {
  Shape counts;
  for (const ir::WindowAxis& axis : window) counts.emplace_back(axis.taps);
  return counts;
}

Value tap_positions(ir::Graph& graph, const Window& window, size_t axis) {
  const ir::WindowAxis& along = window[axis];
  return window_index(graph, window, axis, -along.pad_before, along.stride, along.dilation);
}

Value unfold(Value x, const Window& window) {
  std::vector<Value> positions;
  for (size_t a = 0; a < window.size(); ++a) {
    positions.push_back(tap_positions(x.graph(), window, a));
  }
  const Shape shape =
      joined({x.dim(0), x.dim(1)}, joined(output_sizes(window), tap_counts(window)));
  return gather(x, joined({0, 1}, std::vector(window.size(), ir::kIndexed)), positions, shape,
                ir::OutOfRange::Skip);
}

Value fold(Value patches, const Window& window) {
  std::vector<Value> sources;
  for (size_t a = 0; a < window.size(); ++a) {
    const ir::WindowAxis& axis = window[a];
    const Value offset =
        window_index(patches.graph(), window, a, axis.pad_before, 1, -Dim(axis.dilation));
    const Value source = offset / axis.stride;
    sources.push_back(axis.stride == 1 ? offset
                                       : select(equal(source * axis.stride, offset), source, -1));
  }
  const Shape image = joined({patches.dim(0), patches.dim(1)}, output_sizes(window));
  const std::vector<int> tap_axes = axis_range(static_cast<int>(image.size()), patches.rank());
  const std::vector<int> follows =
      joined({0, 1}, joined(std::vector(window.size(), ir::kIndexed), tap_axes));
  const Value terms =
      gather(patches, follows, sources, joined(image, tap_counts(window)), ir::OutOfRange::Skip);
  const Fn fn = terms.dtype() == DType::Bool ? Fn::Max : Fn::Add;
  constexpr int64_t kFewTaps = 16;
  const int64_t taps = product(tap_counts(window)).constant();
  if (taps > kFewTaps) return reshape(reduce(fn, terms, tap_axes), image);
  // A few taps are a sum of as many gathers, each of which reads whole runs.
  std::optional<Value> total;
  for (int64_t tap = 0; tap < taps; ++tap) {
    ir::View one = whole_view(terms);
    one.axes.resize(image.size());
    for (int64_t rest = tap; const int axis : tap_axes) {
      one.starts[axis] = rest % terms.dim(axis).constant();
      rest /= terms.dim(axis).constant();
    }
    const Value term = view(terms, std::move(one));
    total = total ? pointwise(fn, {*total, term}) : term;
  }
  return *total;
}

}  // namespace subito::onnx
