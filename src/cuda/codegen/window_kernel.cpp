// The kernel of kernels/window.cuh: pooling and depthwise convolution.
#include <algorithm>
#include <array>

#include "base/checked.h"
#include "base/dtype.h"
#include "base/text.h"
#include "cuda/codegen/planner.h"
#include "cuda/codegen/region_writer.h"

namespace subito::cuda {
namespace {

constexpr int kThreads = 128;

const char* kind_name(const ir::Step& step) {
  constexpr std::array kPools{"Max", "Average", "AverageWithPads"};
  const auto* pool = std::get_if<ir::Pool>(&step.anchor);
  return pool != nullptr ? kPools[static_cast<size_t>(pool->kind)] : "Depthwise";
}

class WindowKernel : public Kernel {
 public:
  WindowKernel(Planner& planner, ir::Step& step)
      : kind_(kind_name(step)),
        x_(step.operands[0]),
        dtype_(planner.dtype(x_)),
        multiprocessors_(planner.gpu().multiprocessors) {
    if (const auto* conv = std::get_if<ir::Conv>(&step.anchor)) {
      window_ = conv->window;
      weights_ = pack_weights(planner, step.operands[1]);
      step.operands[1] = {*weights_};
    } else {
      window_ = std::get<ir::Pool>(step.anchor).window;
    }
    RegionSpec spec(step, planner.buffers());
    spec.bake = false;
    spec.quick = element_size(dtype_) == 2;
    spec.merge_rows();
    int widest = spec.vector_width(static_cast<int>(16 / element_size(dtype_)));
    while (!is_aligned(widest)) widest /= 2;

    const auto add = [&](int width, int strip) {
      const auto same = [&](const Variant& v) { return v.width == width && v.strip == strip; };
      if (std::ranges::none_of(variants_, same))
        variants_.push_back({width, strip, write_epilogue(spec, width)});
    };
    // Neighbouring outputs are worth a strip if they share inputs, and those fit in registers.
    const ir::WindowAxis& last = window_.back();
    const bool overlaps =
        last.taps <= 11 && last.stride <= 2 && last.stride < last.taps && last.dilation <= 2;
    add(weights_ ? std::min(widest, 4) : widest, overlaps && weights_ ? 4 : 1);
    add(std::min(widest, weights_ ? 2 : 4), 1);
    generic_count_ = static_cast<int>(variants_.size());
    for (const int width : {widest, std::min(widest, 4)}) {
      for (const int strip : {1, 2, 4, 7}) add(width, overlaps && strip * width <= 32 ? strip : 1);
    }
  }

  std::string source(int variant) const override {
    const auto by_axis = [&](const char* name, int64_t ir::WindowAxis::* field) {
      std::array<int64_t, 3> values{1, 1, 1};
      for (size_t a = 0; a < window_.size(); ++a)
        values[3 - window_.size() + a] = checked_int(window_[a].*field);
      return fmt::format(
          "static constexpr int {}(int a) {{ return a == 0 ? {} : a == 1 ? {} : {}; }}\n", name,
          values[0], values[1], values[2]);
    };
    const std::string config = fmt::format(
        R"(struct Config {{
using Element = {};
static constexpr WindowKind kKind = WindowKind::{};
static constexpr int kSpatial = {}, kStrip = {};
{}{}{}}};
)",
        memory_type(dtype_), kind_, window_.size(), variants_[variant].strip,
        by_axis("taps", &ir::WindowAxis::taps), by_axis("stride", &ir::WindowAxis::stride),
        by_axis("dilation", &ir::WindowAxis::dilation));
    return anchor_module("window", "WindowProblem", config + variants_[variant].epilogue.source,
                         kThreads, 1);
  }

  std::vector<int> generic_variants() const override {
    return generic_count_ == 1 ? std::vector{0} : std::vector{0, 1};
  }

  /// The variant with more work for a thread, if that still leaves the GPU enough threads.
  Choice choose(Symbols symbols) const override {
    const bool enough = threads(variants_[0], symbols) >= int64_t{multiprocessors_} * 2 * kThreads;
    return {enough ? 0 : generic_count_ - 1};
  }

  std::vector<Choice> candidates(Symbols /*symbols*/) const override {
    std::vector<Choice> choices(variants_.size());
    for (int variant = 0; variant < std::ssize(choices); ++variant)
      choices[variant].variant = variant;
    return choices;
  }

  std::string describe(Symbols symbols) const override {
    return fmt::format("{} {} {}/{}", kind_, to_string(ir::evaluate(x_.shape, symbols)),
                       window_.back().taps, window_.back().stride);
  }

  std::string describe(const Choice& choice) const override {
    return fmt::format("width {} strip {}", variants_[choice.variant].width,
                       variants_[choice.variant].strip);
  }

  Launch bind(const Choice& choice, const Bindings& bindings) const override {
    const Variant& variant = variants_[choice.variant];
    WindowProblem problem{};
    problem.x = bindings.pointer(
        x_.buffer, bindings(x_.at.offset) * static_cast<int64_t>(element_size(dtype_)));
    problem.weights = weights_ ? bindings.pointer(*weights_) : nullptr;
    problem.threads = threads(variant, bindings.symbols);
    problem.channels = bindings(x_.shape[1]);
    problem.image_pitch = bindings(x_.at.strides[0]);
    problem.runs_backward = bindings.hints.runs_backward ? 1 : 0;
    problem.vectors = divisor(ceil_div(problem.channels, variant.width));
    for (WindowProblem::Axis& axis : problem.axes) axis.outputs = 1;
    for (size_t a = 0; a < window_.size(); ++a) {
      const int64_t outputs = bindings(window_[a].output);
      problem.axes[3 - window_.size() + a] = {
          divisor(ceil_div(outputs, a + 1 == window_.size() ? variant.strip : 1)),
          outputs,
          bindings(x_.shape[a + 2]),
          bindings(x_.at.strides[a + 2]),
          bindings(window_[a].pad_before),
          bindings(window_[a].pad_after)};
    }
    Launch launch{.blocks = ceil_div(problem.threads, kThreads),
                  .width = kThreads,
                  .body = variant.epilogue.bind(bindings)};
    launch.set_problem(problem);
    return launch;
  }

  bool can_run_backward() const override { return true; }

 private:
  struct Variant {
    int width;
    int strip;
    Body epilogue;
  };

  static int pack_weights(Planner& planner, const ir::Strided& w) {
    std::vector<Planner::CopyAxis> axes;
    for (size_t axis = 3; axis < w.shape.size(); ++axis)
      axes.push_back({w.shape[axis], w.at.strides[axis]});
    axes.push_back({round_up(w.shape[0].constant(), 8), w.at.strides[0], w.shape[0]});
    return planner.add_copy(planner.gather(w, axes));
  }

  bool is_aligned(int width) const {
    for (size_t axis = 0; axis < x_.shape.size(); ++axis) {
      if (axis != 1 && x_.shape[axis] != 1 && !x_.at.strides[axis].is_multiple_of(width))
        return false;
    }
    return x_.at.offset.is_multiple_of(width);
  }

  int64_t threads(const Variant& variant, Symbols symbols) const {
    int64_t total =
        x_.shape[0].evaluate(symbols) * ceil_div(x_.shape[1].evaluate(symbols), variant.width);
    for (const ir::WindowAxis& axis : window_) {
      total *=
          ceil_div(axis.output.evaluate(symbols), &axis == &window_.back() ? variant.strip : 1);
    }
    return total;
  }

  const char* kind_;
  ir::Strided x_;
  DType dtype_;
  int multiprocessors_;
  std::vector<ir::WindowAxis> window_;
  std::optional<int> weights_;
  std::vector<Variant> variants_;
  int generic_count_ = 1;
};

}  // namespace

std::unique_ptr<const Kernel> make_window_kernel(Planner& planner, ir::Step& step) {
  return std::make_unique<WindowKernel>(planner, step);
}

}  // namespace subito::cuda
