// Conv and ConvTranspose as products whose rows are output positions.
#include <algorithm>
#include <cstring>

#include "base/dtype.h"
#include "cpu/compilation.h"
#include "cpu/conv_weights.h"
#include "cpu/region.h"

namespace subito::cpu {
namespace {

/// With fewer channels than this, the taps along a row of the window are read as one run.
constexpr int64_t kFewChannels = 32;

/// One axis of an ordinary convolution, which may be a phase of a transposed one.
struct PhaseAxis {
  int64_t count = 1;  ///< Of outputs.
  int64_t first_output = 0;
  int64_t first_input = 0;  ///< Of the first output's window origin.
  /// The outputs whose taps all fall inside the input.
  int64_t inside_begin = 0;
  int64_t inside_end = 0;
};

struct Phase {
  std::array<PhaseAxis, kWindowAxes> axes;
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

  /// Not past the end of the line.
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

class ConvLaunch final : public Launch {
 public:
  struct Plan {
    Plan(const ir::Step& step, Compilation& compilation)
        : step(step),
          conv(std::get<ir::Conv>(step.anchor)),
          dtype(compilation.dtype_of(step.operands[1])),
          weights(conv, step.operands[1].shape, dtype),
          epilogue(step.region, compilation.buffers()) {
      std::vector<int64_t> tap_order{0};
      for (const ir::WindowAxis& axis : conv.window) {
        if (conv.transposed) tap_order.insert(tap_order.end(), {axis.stride, axis.dilation});
      }
      packed = compilation.pack(
          step.operands[1], tap_order, [&] { return weights.bytes(); },
          [&](const Frame& frame, std::byte* to) {
            weights.pack(frame, {step.operands[1], dtype, {}}, to);
          });
    }

    const ir::Step& step;
    const ir::Conv& conv;
    DType dtype;
    ConvWeights weights;
    RegionCode epilogue;
    Packed packed;
  };

  ConvLaunch(const Plan& plan, Symbols symbols, int threads)
      : plan_(plan),
        weights_(plan.weights),
        x_(plan.step.operands[0], register_type(plan.dtype), symbols),
        w_(plan.step.operands[1], plan.dtype, symbols),
        epilogue_(plan.epilogue, symbols, worker_),
        input_size_(to_point(std::span(x_.shape).subspan(2), 1)),
        input_pitch_(to_point(std::span(x_.pitches).subspan(2), 0)) {
    const Point pads = read_window(symbols);
    const int64_t element = weights_.kernel.element_size;
    if (!plan.conv.transposed && !weights_.depthwise && weights_.depth < kFewChannels &&
        plan.conv.window.back().dilation == 1 && input_pitch_[2] == weights_.depth * element) {
      run_ = weights_.size[2];
      staging_ = worker_.reserve(kMostStripRows * Blocking::kMostDepth * element);
    }
    for (const ConvWeights::Tap& tap : weights_.taps())
      tap_offsets_.push_back(offset_of(tap.shift));
    make_phases(pads);

    const int64_t depth = std::ssize(weights_.taps()) * weights_.depth / std::ssize(phases_);
    blocking_ = {weights_.kernel,  weights_.matrices * std::ssize(phases_),
                 phases_[0].rows,  depth,
                 weights_.columns, threads};
    sums_ = worker_.reserve(blocking_.c_bytes);
    if (!plan.packed) shared_.reserve(weights_.bytes());
  }

  void run(const Frame& frame) const override {
    if (!plan_.packed) weights_.pack(frame, w_, frame.shared_scratch);
    const int64_t tasks =
        weights_.matrices * blocking_.row_blocks * std::ssize(phases_) * blocking_.column_blocks;
    frame.for_each(tasks, blocking_.cycles,
                   [&](int64_t task, std::byte* scratch) { run_block(frame, task, scratch); });
  }

 private:
  /// Sets the output's size and the steps, and returns the pads.
  Point read_window(Symbols symbols) {
    Point pads{};
    size_t a = kWindowAxes - plan_.conv.window.size();
    for (const ir::WindowAxis& axis : plan_.conv.window) {
      output_size_[a] = axis.output.evaluate(symbols);
      (plan_.conv.transposed ? output_step_ : input_step_)[a] = axis.stride;
      pads[a++] = axis.pad_before.evaluate(symbols);
    }
    return pads;
  }

  void make_phases(const Point& pads) {
    Point counts;
    for (int a = 0; a < kWindowAxes; ++a) counts[a] = std::min(output_step_[a], output_size_[a]);
    for (int64_t p = 0; p < checked_product(counts); ++p) {
      phases_.push_back(
          make_phase({p / counts[2] / counts[1], p / counts[2] % counts[1], p % counts[2]}, pads));
    }
  }

  Phase make_phase(const Point& first_output, const Point& pads) const {
    Phase phase{.rows = x_.shape[0]};
    Point residue{};
    for (int a = 0; a < kWindowAxes; ++a) {
      PhaseAxis& axis = phase.axes[a];
      axis = {ceil_div(output_size_[a] - first_output[a], output_step_[a]), first_output[a],
              -pads[a]};
      if (plan_.conv.transposed) {
        axis.first_input = floor_div(first_output[a] + pads[a], output_step_[a]);
        residue[a] = first_output[a] + pads[a] - axis.first_input * output_step_[a];
      }
      phase.rows *= axis.count;
    }
    const std::span<const ConvWeights::Tap> taps = weights_.taps_with(residue);
    if (taps.empty()) return phase;
    phase.first_tap = taps.data() - weights_.taps().data();
    phase.taps = std::ssize(taps);
    for (int a = 0; a < kWindowAxes; ++a) {
      PhaseAxis& axis = phase.axes[a];
      const auto [low, high] = std::minmax(taps.front().shift[a], taps.back().shift[a]);
      axis.inside_begin = -floor_div(axis.first_input + low, input_step_[a]);
      axis.inside_end = floor_div(input_size_[a] - 1 - axis.first_input - high, input_step_[a]) + 1;
    }
    return phase;
  }

  int64_t offset_of(const Point& at) const {
    return at[0] * input_pitch_[0] + at[1] * input_pitch_[1] + at[2] * input_pitch_[2];
  }

  void run_block(const Frame& frame, int64_t task, std::byte* scratch) const {
    const int64_t column = task % blocking_.column_blocks * blocking_.block_columns;
    task /= blocking_.column_blocks;
    const Phase& phase = phases_[task % std::ssize(phases_)];
    task /= std::ssize(phases_);
    const int64_t row = task % blocking_.row_blocks * blocking_.block_rows;
    const int64_t matrix = task / blocking_.row_blocks;
    if (row >= phase.rows) return;

    const Packing& packing = weights_.packing;
    const std::byte* b = (plan_.packed ? plan_.packed.get() : frame.shared_scratch) +
                         matrix * packing.bytes() +
                         packing.offset(phase.first_tap * weights_.depth, 0);
    const Tile sums{scratch + sums_, blocking_.c_pitch, weights_.kernel.element_size};
    const Block block{
        .rows = std::min(blocking_.block_rows, phase.rows - row),
        .columns = std::min(blocking_.block_columns, weights_.columns - column),
        .taps = phase.taps > 0 ? phase.taps / run_ : 0,
        .depth = weights_.depth * run_,
        .b = b + packing.offset(0, column),
        .panel_pitch = packing.panel_pitch(),
        .next_b = b + packing.offset(0, blocking_.next_column(column, frame.pool->threads())),
        .c = sums.data,
        .c_pitch = sums.row_pitch};
    const int64_t channel = weights_.depthwise ? column : matrix * weights_.depth;
    const std::byte* x = x_.data(frame) + channel * sums.column_pitch;
    const Position start(phase, row);
    Position next = start;
    const auto locate = [&](const Window& window, RowPointers* pointers) {
      if (window.row == 0) next = start;
      locate_strip(phase, window, x, scratch + staging_, next, pointers);
    };
    multiply(weights_.kernel, block, locate, [&](int64_t first, int64_t rows) {
      finish(
          frame, scratch, phase,
          {row + first, rows, matrix * weights_.columns + column, block.columns, sums.from(first)});
    });
  }

  /// Points a strip's rows at their input, and moves `position` past them.
  void locate_strip(const Phase& phase, const Window& window, const std::byte* x,
                    std::byte* staging, Position& position, RowPointers* pointers) const {
    const int64_t first_tap = phase.first_tap + window.tap * run_;
    const int64_t element = weights_.kernel.element_size;
    for (int64_t r = 0; r < window.rows;) {
      Point origin;
      bool inside = true;
      for (int a = 0; a < kWindowAxes; ++a) {
        const PhaseAxis& axis = phase.axes[a];
        origin[a] = axis.first_input + position.at[a] * input_step_[a];
        inside &= position.at[a] >= axis.inside_begin && position.at[a] < axis.inside_end;
      }
      const std::byte* pixel =
          x + position.image * x_.pitches[0] + offset_of(origin) + window.first * element;
      const PhaseAxis& line = phase.axes[2];
      const int64_t count =
          inside ? std::min(window.rows - r, std::min(line.inside_end, line.count) - position.at[2])
                 : 1;
      const int64_t pitch = input_step_[2] * input_pitch_[2];
      for (int64_t t = 0; t < window.taps; ++t) {
        const int64_t tap = first_tap + t * run_;
        const std::byte* run = pixel + tap_offsets_[tap];
        if (inside) {
          for (int64_t i = 0; i < count; ++i) pointers[t][r + i] = run + i * pitch;
        } else {
          pointers[t][r] = clip(run, origin, weights_.taps()[tap].shift, window,
                                staging + (r * window.taps + t) * window.depth * element);
        }
      }
      position.advance(phase, count);
      r += count;
    }
  }

  /// Where to read a tap that may be outside the input. A run of taps that is partly outside is
  /// copied to `staging`, between zeros.
  const std::byte* clip(const std::byte* run, const Point& origin, const Point& shift,
                        const Window& window, std::byte* staging) const {
    for (int a = 0; a < 2; ++a) {
      if (origin[a] + shift[a] < 0 || origin[a] + shift[a] >= input_size_[a]) return zeros();
    }
    const int64_t left = origin[2] + shift[2];
    if (left >= 0 && left + run_ <= input_size_[2]) return run;
    if (left + run_ <= 0 || left >= input_size_[2]) return zeros();
    const auto byte_of = [&](int64_t tap) {
      return std::clamp<int64_t>(tap * weights_.depth - window.first, 0, window.depth) *
             weights_.kernel.element_size;
    };
    const int64_t begin = byte_of(-left);
    std::memset(staging, 0, byte_of(run_));
    std::memcpy(staging + begin, run + begin, byte_of(input_size_[2] - left) - begin);
    return staging;
  }

  /// Runs the epilogue on a part whose rows are counted within its phase.
  void finish(const Frame& frame, std::byte* scratch, const Phase& phase,
              const Epilogue::Part& part) const {
    if (phases_.size() == 1) return epilogue_.run(frame, scratch, part);
    Position position(phase, part.first_row);
    Epilogue::Part line = part;
    line.row_step = output_step_[2];
    for (int64_t done = 0; done < part.rows; done += line.rows) {
      line.first_row = position.image;
      for (int a = 0; a < kWindowAxes; ++a) {
        line.first_row = line.first_row * output_size_[a] + phase.axes[a].first_output +
                         position.at[a] * output_step_[a];
      }
      line.rows = std::min(part.rows - done, phase.axes[2].count - position.at[2]);
      line.values = part.values.from(done);
      epilogue_.run(frame, scratch, line);
      position.advance(phase, line.rows);
    }
  }

  const Plan& plan_;
  const ConvWeights& weights_;
  Operand x_;
  Operand w_;
  Epilogue epilogue_;
  Point input_size_;
  Point input_pitch_;
  Point output_size_{1, 1, 1};
  Point input_step_{1, 1, 1};
  Point output_step_{1, 1, 1};
  int64_t run_ = 1;  ///< How many taps are read as one.
  std::vector<int64_t> tap_offsets_;
  std::vector<Phase> phases_;  ///< The first has the most rows.
  Blocking blocking_;
  int64_t sums_ = 0;
  int64_t staging_ = 0;
};

}  // namespace

std::unique_ptr<Kernel> compile_conv(const ir::Step& step, Compilation& compilation) {
  return std::make_unique<KernelOf<ConvLaunch>>(step, compilation);
}

}  // namespace subito::cpu
