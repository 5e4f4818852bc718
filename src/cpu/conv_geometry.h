#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "cpu/conv_weights.h"

namespace subito::cpu {

/// An ordinary convolution: a whole Conv, or one phase of a transposed one's output. Its rows are
/// its output positions, image after image.
struct Phase {
  struct Axis {
    int64_t count = 1;  ///< Of outputs.
    int64_t first_output = 0;
    int64_t first_input = 0;  ///< The origin of the first output's window.
    /// The outputs whose taps all fall inside the input.
    int64_t inside_begin = 0;
    int64_t inside_end = 0;
  };
  std::array<Axis, kWindowAxes> axes;
  int64_t first_tap = 0;
  int64_t taps = 0;
  int64_t rows = 0;
};

/// An output position of a phase.
struct Position {
  Position(const Phase& phase, int64_t row) {
    for (int a = kWindowAxes - 1; a >= 0; --a) {
      at[a] = row % phase.axes[a].count;
      row /= phase.axes[a].count;
    }
    image = row;
  }

  /// By no more than the rest of the line.
  void advance(const Phase& phase, int64_t count) {
    at[2] += count;
    for (int a = kWindowAxes - 1; a >= 0 && at[a] == phase.axes[a].count; --a) {
      at[a] = 0;
      ++(a > 0 ? at[a - 1] : image);
    }
  }

  int64_t image;
  Point at;
};

/// Where a convolution's outputs and taps meet its input, under some symbols.
struct ConvGeometry {
  ConvGeometry(const ir::Conv& conv, const ConvWeights& weights, const Operand& x, Symbols symbols);

  /// In bytes, within an image of the input.
  int64_t offset_of(const Point& at) const {
    return at[0] * input_pitch[0] + at[1] * input_pitch[1] + at[2] * input_pitch[2];
  }
  /// Among the rows of all phases together.
  int64_t output_row(const Phase& phase, const Position& position) const;

  Point input_size;
  Point input_pitch;
  Point input_step{1, 1, 1};
  Point output_size{1, 1, 1};
  Point output_step{1, 1, 1};
  std::vector<Phase> phases;  ///< The first has the most rows.
  std::vector<int64_t> tap_offsets;
  /// How many taps are read as one. With few channels, those along the last axis are, if they are
  /// adjacent in memory.
  int64_t run = 1;
};

}  // namespace subito::cpu
