// Pooling, a stretch of an output line at a time: each tap is one loop over the outputs it reaches.
#include <algorithm>

#include "cpu/compilation.h"
#include "cpu/conv_weights.h"
#include "cpu/region/region.h"

namespace subito::cpu {
namespace {

struct Range {
  int64_t begin;
  int64_t end;
  int64_t size() const { return std::max<int64_t>(end - begin, 0); }
};

/// The `i` in `among` for which `start + i * step` is in `target`.
Range reaching(Range among, int64_t start, int64_t step, Range target) {
  return {std::max(among.begin, -floor_div(start - target.begin, step)),
          std::min(among.end, floor_div(target.end - 1 - start, step) + 1)};
}

struct PoolAxis {
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad = 0;
  int64_t outputs = 1;
  int64_t pitch = 0;
  Range input{0, 1};
  Range counted{0, 1};  ///< The positions that an average counts.

  int64_t origin(int64_t output) const { return output * stride - pad; }
  Range taps_in(int64_t output, Range target) const {
    return reaching({0, taps}, origin(output), dilation, target);
  }
};

class PoolLaunch final : public Launch {
 public:
  struct Setup {
    Setup(const ir::Step& step, Compilation& compilation)
        : x(step.operands[0]),
          pool(std::get<ir::Pool>(step.anchor)),
          dtype(compilation.dtype_of(x)),
          epilogue(step.region, compilation.buffers()) {}

    const ir::Strided& x;
    const ir::Pool& pool;
    DType dtype;
    RegionCode epilogue;
  };

  PoolLaunch(const Setup& plan, Symbols symbols, int /*threads*/)
      : x_(plan.x, plan.dtype, symbols),
        epilogue_(plan.epilogue, symbols, worker_),
        averages_(plan.pool.kind != ir::Pool::Kind::Max),
        combine_(function_loop(averages_ ? ir::Fn::Add : ir::Fn::Max, plan.dtype)),
        divide_(averages_ ? function_loop(ir::Fn::Div, plan.dtype) : nullptr),
        identity_(fold_identity(averages_ ? ir::Fn::Add : ir::Fn::Max, plan.dtype)),
        size_(size_of(plan.dtype)),
        width_(std::min<int64_t>(x_.shape[1], kTileElements / 4)) {
    const size_t absent = kWindowAxes - plan.pool.window.size();
    for (size_t a = 0; a < plan.pool.window.size(); ++a) {
      const ir::WindowAxis& given = plan.pool.window[a];
      const Range input{0, x_.shape[2 + a]};
      PoolAxis& axis = axes_[absent + a];
      axis = {given.taps,
              given.stride,
              given.dilation,
              given.pad_before.evaluate(symbols),
              given.output.evaluate(symbols),
              x_.pitches[2 + a],
              input,
              input};
      if (plan.pool.kind == ir::Pool::Kind::AverageWithPads) {
        axis.counted = {-axis.pad, input.end + given.pad_after.evaluate(symbols)};
      }
    }
    sums_ = worker_.reserve(kTileElements * size_);
    counts_ = worker_.reserve(kTileElements * size_);
  }

  void run(const Workspace& workspace) const override {
    const int64_t channels = x_.shape[1];
    const int64_t lines = x_.shape[0] * axes_[0].outputs * axes_[1].outputs;
    const int64_t outputs = axes_[2].outputs;
    const int64_t length = kTileElements / width_;
    const int64_t stretches = ceil_div(outputs, length);
    double cycles = static_cast<double>(lines * outputs * channels) / 4;
    for (const PoolAxis& axis : axes_) cycles *= static_cast<double>(axis.taps);

    workspace.for_each(lines * stretches, cycles, [&](int64_t task, std::byte* scratch) {
      const int64_t line = task / stretches;
      const int64_t first = task % stretches * length;
      const Range stretch{first, std::min(first + length, outputs)};
      for (int64_t channel = 0; channel < channels; channel += width_) {
        const int64_t width = std::min(width_, channels - channel);
        const Tile sums{scratch + sums_, width * size_, size_};
        reduce(x_.data(workspace) + channel * size_, line, stretch, width, sums);
        if (averages_) divide(line, stretch, width, sums, {scratch + counts_, size_, 0});
        epilogue_.run(workspace, scratch,
                      {line * outputs + first, stretch.size(), channel, width, sums});
      }
    });
  }

 private:
  /// The line's output position along one of the first two axes.
  int64_t position(int64_t line, int axis) const {
    return (axis == 0 ? line / axes_[1].outputs : line) % axes_[axis].outputs;
  }

  void reduce(std::byte* x, int64_t line, Range stretch, int64_t width, const Tile& sums) const {
    fill_tile(size_, stretch.size(), width, identity_, sums);
    const auto& [deep, high, wide] = axes_;
    x += line / high.outputs / deep.outputs * x_.pitches[0];
    const Range planes = deep.taps_in(position(line, 0), deep.input);
    const Range rows = high.taps_in(position(line, 1), high.input);
    for (int64_t p = planes.begin; p < planes.end; ++p) {
      for (int64_t r = rows.begin; r < rows.end; ++r) {
        reduce_row(x + (deep.origin(position(line, 0)) + p * deep.dilation) * deep.pitch +
                       (high.origin(position(line, 1)) + r * high.dilation) * high.pitch,
                   stretch, width, sums);
      }
    }
  }

  /// Loops over whichever are fewer, the taps or the outputs, and leaves the others to `combine_`.
  void reduce_row(std::byte* row, Range stretch, int64_t width, const Tile& sums) const {
    const PoolAxis& axis = axes_[2];
    const bool by_tap = axis.taps <= stretch.size();
    const Range outer = by_tap ? Range{0, axis.taps} : stretch;
    const int64_t step = by_tap ? axis.stride : axis.dilation;
    for (int64_t i = outer.begin; i < outer.end; ++i) {
      const int64_t start = by_tap ? i * axis.dilation - axis.pad : axis.origin(i);
      const Range inner = reaching(by_tap ? stretch : Range{0, axis.taps}, start, step, axis.input);
      if (inner.size() == 0) continue;
      const Tile into{sums.at((by_tap ? inner.begin : i) - stretch.begin),
                      by_tap ? sums.row_pitch : 0, size_};
      const Tile terms{row + (start + inner.begin * step) * axis.pitch, step * axis.pitch, size_};
      combine_({inner.size(), width, into, {into, terms}});
    }
  }

  void divide(int64_t line, Range stretch, int64_t width, const Tile& sums,
              const Tile& counts) const {
    const auto counted = [&](int a, int64_t output) {
      return static_cast<double>(axes_[a].taps_in(output, axes_[a].counted).size());
    };
    const double rows = counted(0, position(line, 0)) * counted(1, position(line, 1));
    for (int64_t i = 0; i < stretch.size(); ++i) {
      const double count = rows * counted(2, stretch.begin + i);
      if (size_ == sizeof(double))
        *counts.row<double>(i) = count;
      else
        *counts.row<float>(i) = static_cast<float>(count);
    }
    divide_({stretch.size(), width, sums, {sums, counts}});
  }

  Operand x_;
  Epilogue epilogue_;
  bool averages_;
  Loop combine_;
  Loop divide_;
  uint64_t identity_;
  int64_t size_;
  int64_t width_;
  std::array<PoolAxis, kWindowAxes> axes_;
  int64_t sums_ = 0;
  int64_t counts_ = 0;
};

}  // namespace

std::unique_ptr<Kernel> compile_pool(const ir::Step& step, Compilation& compilation) {
  return std::make_unique<KernelOf<PoolLaunch>>(step, compilation);
}

}  // namespace subito::cpu
