#include "cpu/conv_geometry.h"

#include <algorithm>

namespace subito::cpu {
namespace {

/// With more channels than this, moving from tap to tap costs little.
constexpr int64_t kFewChannels = 32;

Phase make_phase(const ConvGeometry& geometry, const ConvWeights& weights, int64_t images,
                 const Point& first_output, const Point& pads) {
  Phase phase{.rows = images};
  Point residue;
  for (int a = 0; a < kWindowAxes; ++a) {
    const int64_t step = geometry.output_step[a];
    const int64_t padded = first_output[a] + pads[a];
    phase.axes[a] = {ceil_div(geometry.output_size[a] - first_output[a], step), first_output[a],
                     floor_div(padded, step)};
    residue[a] = padded - phase.axes[a].first_input * step;
    phase.rows *= phase.axes[a].count;
  }
  const std::span<const ConvWeights::Tap> taps = weights.taps_with(residue);
  if (taps.empty()) return phase;
  phase.first_tap = taps.data() - weights.taps().data();
  phase.taps = std::ssize(taps);
  for (int a = 0; a < kWindowAxes; ++a) {
    Phase::Axis& axis = phase.axes[a];
    const auto [low, high] = std::minmax(taps.front().shift[a], taps.back().shift[a]);
    const int64_t step = geometry.input_step[a];
    axis.inside_begin = -floor_div(axis.first_input + low, step);
    axis.inside_end = std::min(
        floor_div(geometry.input_size[a] - 1 - axis.first_input - high, step) + 1, axis.count);
  }
  return phase;
}

}  // namespace

ConvGeometry::ConvGeometry(const ir::Conv& conv, const ConvWeights& weights, const Operand& x,
                           Symbols symbols)
    : input_size(to_point(std::span(x.shape).subspan(2), 1)),
      input_pitch(to_point(std::span(x.pitches).subspan(2), 0)) {
  weights.list_taps();
  Point pads{};  // From a position in the output to the origin of its window.
  Point counts{1, 1, 1};
  size_t a = kWindowAxes - conv.window.size();
  for (const ir::WindowAxis& axis : conv.window) {
    output_size[a] = axis.output.evaluate(symbols);
    (conv.transposed ? output_step : input_step)[a] = axis.stride;
    pads[a] = axis.pad_before.evaluate(symbols) * (conv.transposed ? 1 : -1);
    counts[a] = std::min(output_step[a], output_size[a]);
    ++a;
  }

  // Without taps or padding to mind, the lines of a dense image are one long line.
  const bool is_pointwise = weights.taps().size() == 1 && pads == Point{} &&
                            input_size == output_size && input_step == Point{1, 1, 1} &&
                            output_step == input_step;
  if (is_pointwise && input_size[2] > 1 && input_pitch[1] == input_size[2] * input_pitch[2]) {
    input_size = output_size = {input_size[0], 1, input_size[1] * input_size[2]};
  }

  for (int64_t p = 0; p < checked_product(counts); ++p) {
    const Point first_output{p / counts[2] / counts[1], p / counts[2] % counts[1], p % counts[2]};
    phases.push_back(make_phase(*this, weights, x.shape[0], first_output, pads));
  }
  for (const ConvWeights::Tap& tap : weights.taps()) tap_offsets.push_back(offset_of(tap.shift));
  if (!conv.transposed && !weights.depthwise && weights.depth <= kFewChannels &&
      conv.window.back().dilation == 1 &&
      input_pitch[2] == weights.depth * weights.kernel.element_size) {
    run = weights.size[2];
  }
}

int64_t ConvGeometry::output_row(const Phase& phase, const Position& position) const {
  int64_t row = position.image;
  for (int a = 0; a < kWindowAxes; ++a) {
    row = row * output_size[a] + phase.axes[a].first_output + position.at[a] * output_step[a];
  }
  return row;
}

}  // namespace subito::cpu
