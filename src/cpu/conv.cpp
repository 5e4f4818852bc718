// Conv and ConvTranspose as products whose rows are output positions.
#include <algorithm>
#include <cstring>

#include "base/dtype.h"
#include "cpu/compilation.h"
#include "cpu/conv_geometry.h"
#include "cpu/region/region.h"
#include "cpu/simd/line_kernels.h"

namespace subito::cpu {
namespace {

/// The most input lines that the windows of a `LineKernel` may cross.
constexpr int64_t kMostSources = 64;

/// Finds the input of a block's rows, for one strip after another.
class InputCursor {
 public:
  /// `x` is the first channel that the block reads. `staging` has room for the A of a strip.
  InputCursor(const ConvGeometry& geometry, const ConvWeights& weights, const Phase& phase,
              const std::byte* x, int64_t image_pitch, int64_t first_row, std::byte* staging)
      : geometry_(geometry),
        weights_(weights),
        phase_(phase),
        x_(x),
        image_pitch_(image_pitch),
        element_(weights.kernel.element_size),
        staging_(staging),
        start_(phase, first_row),
        position_(start_) {}

  /// The block's next outputs, up to `most` of them or the end of their line.
  Line next_line(int64_t most, std::array<Line::Source, kMostSources>& sources) {
    const Point origin = window_origin();
    size_t count = 0;
    for (size_t t = 0; t < weights_.taps().size(); t += weights_.size[2]) {
      const Point& shift = weights_.taps()[t].shift;
      if (!has_line(origin, shift)) continue;
      sources[count++] = {
          image() + geometry_.offset_of({origin[0] + shift[0], origin[1] + shift[1], 0}),
          static_cast<int64_t>(t)};
    }
    const int64_t outputs = std::min(most, phase_.axes[2].count - position_.at[2]);
    position_.advance(phase_, outputs);
    return {{sources.data(), count},
            geometry_.input_size[2],
            geometry_.input_pitch[2],
            origin[2],
            outputs};
  }

  Regularity locate(const Window& window, RowPointers* pointers) {
    if (window.row == 0)
      position_ = start_;
    else
      position_.advance(phase_, window.row - row_);  // Past the repeats of the last strip.
    row_ = window.row + window.rows;

    const int64_t pitch = geometry_.input_step[2] * geometry_.input_pitch[2];
    const Regularity regularity{rows_inside(), pitch};
    for (int64_t r = 0; r < window.rows;) {
      const int64_t inside = std::min(rows_inside(), window.rows - r);
      const Point origin = window_origin();
      const std::byte* pixel = image() + geometry_.offset_of(origin) + window.first * element_;
      for (int64_t t = 0; t < window.taps; ++t) {
        const int64_t tap = phase_.first_tap + (window.tap + t) * geometry_.run;
        const std::byte* run = pixel + geometry_.tap_offsets[tap];
        if (inside == 0) {
          pointers[t][r] =
              clip(run, origin, weights_.taps()[tap].shift, window, r * window.taps + t);
        }
        for (int64_t i = 0; i < inside; ++i) pointers[t][r + i] = run + i * pitch;
      }
      position_.advance(phase_, std::max<int64_t>(inside, 1));
      r += std::max<int64_t>(inside, 1);
    }
    return regularity;
  }

 private:
  const std::byte* image() const { return x_ + position_.image * image_pitch_; }

  Point window_origin() const {
    Point origin;
    for (int a = 0; a < kWindowAxes; ++a)
      origin[a] = phase_.axes[a].first_input + position_.at[a] * geometry_.input_step[a];
    return origin;
  }

  /// Whether a tap falls on a line of the input.
  bool has_line(const Point& origin, const Point& shift) const {
    for (int a = 0; a < 2; ++a) {
      if (origin[a] + shift[a] < 0 || origin[a] + shift[a] >= geometry_.input_size[a]) return false;
    }
    return true;
  }

  /// How many outputs from here along the line have all their taps inside the input.
  int64_t rows_inside() const {
    for (int a = 0; a < kWindowAxes; ++a) {
      if (position_.at[a] < phase_.axes[a].inside_begin ||
          position_.at[a] >= phase_.axes[a].inside_end)
        return 0;
    }
    return phase_.axes[2].inside_end - position_.at[2];
  }

  /// Where to read a tap that may be outside the input. A run of taps that is partly outside is
  /// copied to a slot of the staging memory, between zeros.
  const std::byte* clip(const std::byte* run, const Point& origin, const Point& shift,
                        const Window& window, int64_t slot) const {
    const Point& size = geometry_.input_size;
    if (!has_line(origin, shift)) return zeros();
    const int64_t left = origin[2] + shift[2];
    if (left >= 0 && left + geometry_.run <= size[2]) return run;
    if (left + geometry_.run <= 0 || left >= size[2]) return zeros();
    const auto byte_of = [&](int64_t tap) {
      return std::clamp<int64_t>(tap * weights_.depth - window.first, 0, window.depth) * element_;
    };
    std::byte* staged = staging_ + slot * window.depth * element_;
    const int64_t begin = byte_of(-left);
    std::memset(staged, 0, window.depth * element_);
    std::memcpy(staged + begin, run + begin, byte_of(size[2] - left) - begin);
    return staged;
  }

  const ConvGeometry& geometry_;
  const ConvWeights& weights_;
  const Phase& phase_;
  const std::byte* x_;
  int64_t image_pitch_;
  int64_t element_;
  std::byte* staging_;
  Position start_;
  Position position_;
  int64_t row_ = 0;  ///< Of `position_`, in the block.
};

LineKernel line_kernel_for(const ir::Conv& conv, const ConvWeights& weights) {
  const ir::WindowAxis& axis = conv.window.back();
  const bool suits = weights.depthwise && weights.depth == 1 && !conv.transposed &&
                     axis.dilation == 1 && weights.size[0] * weights.size[1] <= kMostSources;
  return suits ? line_kernel(axis.taps, axis.stride) : nullptr;
}

class ConvLaunch final : public Launch {
 public:
  struct Setup {
    Setup(const ir::Step& step, Compilation& compilation)
        : step(step),
          conv(std::get<ir::Conv>(step.anchor)),
          dtype(compilation.dtype_of(step.operands[1])),
          weights(conv, step.operands[1], dtype),
          slide(line_kernel_for(conv, weights)),
          epilogue(step.region, compilation.buffers()) {
      std::vector<int64_t> tap_order{0};
      for (const ir::WindowAxis& axis : conv.window) {
        if (conv.transposed) tap_order.insert(tap_order.end(), {axis.stride, axis.dilation});
      }
      packed = compilation.pack(
          step.operands[1], tap_order, [&] { return weights.bytes(); },
          [&](const Workspace& workspace, std::byte* to) {
            weights.pack(workspace, {step.operands[1], dtype, {}}, to);
          });
      if (packed && dtype == DType::Int8)
        saturated = SaturatingPairs::find(packed.get(), weights.bytes());
    }

    const ir::Step& step;
    const ir::Conv& conv;
    DType dtype;
    ConvWeights weights;
    LineKernel slide;  ///< If there is one, it runs in place of the product.
    RegionCode epilogue;
    Packed packed;
    std::optional<SaturatingPairs> saturated;

    const MicroKernel& fastest() const {
      return saturated ? *saturating_byte_kernel() : weights.kernel;
    }
  };

  ConvLaunch(const Setup& plan, Symbols symbols, int threads)
      : plan_(plan),
        x_(plan.step.operands[0], register_type(plan.dtype), symbols),
        w_(plan.step.operands[1], plan.dtype, symbols),
        geometry_(plan.conv, plan.weights, x_, symbols),
        epilogue_(plan.epilogue, symbols, worker_) {
    const ConvWeights& weights = plan.weights;
    const int64_t phases = std::ssize(geometry_.phases);
    blocking_ = {plan.fastest(),           weights.matrices * phases,
                 geometry_.phases[0].rows, std::ssize(weights.taps()) * weights.depth / phases,
                 weights.columns,          threads};
    sums_ = worker_.reserve(blocking_.c_bytes);
    staging_ = worker_.reserve(kMostStripRows * Blocking::kMostDepth * weights.kernel.element_size);
    if (!plan.packed) shared_.reserve(weights.bytes());
  }

  void run(const Workspace& workspace) const override {
    if (!plan_.packed) plan_.weights.pack(workspace, w_, workspace.shared_scratch);
    const int64_t phases = std::ssize(geometry_.phases);
    const int64_t tasks =
        plan_.weights.matrices * blocking_.row_blocks * phases * blocking_.column_blocks;
    // Tasks that read the same input are neighbours.
    workspace.for_each(tasks, blocking_.cycles, [&](int64_t task, std::byte* scratch) {
      const int64_t column = task % blocking_.column_blocks * blocking_.block_columns;
      task /= blocking_.column_blocks;
      const Phase& phase = geometry_.phases[task % phases];
      task /= phases;
      const int64_t row = task % blocking_.row_blocks * blocking_.block_rows;
      if (row < phase.rows)
        Task(*this, workspace, scratch, phase, task / blocking_.row_blocks, row, column).run();
    });
  }

 private:
  /// One block of one phase and group.
  class Task final : BlockRows {
   public:
    Task(const ConvLaunch& launch, const Workspace& workspace, std::byte* scratch,
         const Phase& phase, int64_t matrix, int64_t row, int64_t column)
        : launch_(launch),
          weights_(launch.plan_.weights),
          workspace_(workspace),
          scratch_(scratch),
          phase_(phase),
          matrix_(matrix),
          row_(row),
          column_(column),
          columns_(std::min(launch.blocking_.block_columns, weights_.columns - column)),
          sums_{scratch + launch.sums_, launch.blocking_.c_pitch, weights_.kernel.sum_size},
          input_(
              launch.geometry_, weights_, phase,
              launch.x_.data(workspace) + (weights_.depthwise ? column : matrix * weights_.depth) *
                                              weights_.kernel.element_size,
              launch.x_.pitches[0], row, scratch + launch.staging_) {}

    void run() {
      const Packing& packing = weights_.packing;
      const std::byte* b =
          (launch_.plan_.packed ? launch_.plan_.packed.get() : workspace_.shared_scratch) +
          matrix_ * packing.bytes() + packing.offset(phase_.first_tap * weights_.depth, 0);
      const int64_t rows = std::min(launch_.blocking_.block_rows, phase_.rows - row_);
      if (launch_.plan_.slide != nullptr) return slide(rows, b + packing.offset(0, column_));
      const int64_t next_column = launch_.blocking_.next_column(column_);
      const auto& saturated = launch_.plan_.saturated;
      multiply(launch_.plan_.fastest(),
               {.rows = rows,
                .columns = columns_,
                .taps = phase_.taps / launch_.geometry_.run,
                .depth = weights_.depth * launch_.geometry_.run,
                .b = b + packing.offset(0, column_),
                .panel_pitch = packing.panel_pitch(),
                .next_b = b + packing.offset(0, next_column),
                .c = sums_.data,
                .c_pitch = sums_.row_pitch,
                .saturating = saturated ? &*saturated : nullptr},
               *this);
    }

   private:
    void slide(int64_t rows, const std::byte* b) {
      const int64_t batch = round_up(ceil_div(kTileElements, columns_), kLineOutputs);
      std::array<Line::Source, kMostSources> sources;
      for (int64_t row = 0, finished = 0; row < rows;) {
        Line line = input_.next_line(std::min(batch, rows - row), sources);
        line.channels = columns_;
        line.b = b;
        line.panel_pitch = weights_.packing.panel_pitch();
        line.c = sums_.from(row);
        launch_.plan_.slide(line);
        row += line.outputs;
        if (row - finished < batch && row < rows) continue;
        finish(finished, row - finished);
        finished = row;
      }
    }

    Regularity locate(const Window& window, RowPointers* pointers) override {
      return input_.locate(window, pointers);
    }

    void finish(int64_t row, int64_t rows) override {
      const ConvGeometry& geometry = launch_.geometry_;
      Epilogue::Part part{row_ + row, rows, matrix_ * weights_.columns + column_, columns_,
                          sums_.from(row)};
      if (geometry.phases.size() == 1) return launch_.epilogue_.run(workspace_, scratch_, part);
      // A phase's rows are evenly spaced in the result only within a line.
      part.row_step = geometry.output_step[2];
      for (Position position(phase_, part.first_row); rows > 0;
           position.advance(phase_, part.rows)) {
        part.first_row = geometry.output_row(phase_, position);
        part.rows = std::min(rows, phase_.axes[2].count - position.at[2]);
        launch_.epilogue_.run(workspace_, scratch_, part);
        part.values = part.values.from(part.rows);
        rows -= part.rows;
      }
    }

    const ConvLaunch& launch_;
    const ConvWeights& weights_;
    const Workspace& workspace_;
    std::byte* scratch_;
    const Phase& phase_;
    int64_t matrix_;
    int64_t row_;
    int64_t column_;
    int64_t columns_;
    Tile sums_;
    InputCursor input_;
  };

  const Setup& plan_;
  Operand x_;
  Operand w_;
  ConvGeometry geometry_;
  Epilogue epilogue_;
  Blocking blocking_;
  int64_t sums_ = 0;
  int64_t staging_ = 0;
};

}  // namespace

std::unique_ptr<Kernel> compile_conv(const ir::Step& step, Compilation& compilation) {
  if (std::unique_ptr<Kernel> winograd = compile_winograd(step, compilation)) return winograd;
  return std::make_unique<KernelOf<ConvLaunch>>(step, compilation);
}

}  // namespace subito::cpu
