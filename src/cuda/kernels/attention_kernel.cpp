// The kernel of device/attention.cuh.
#include <algorithm>
#include <array>
#include <bit>

#include "base/checked.h"
#include "cuda/kernels/planner.h"
#include "cuda/kernels/region_writer.h"

namespace subito::cuda {
namespace {

/// How a block's warps share out queries and keys.
struct Layout {
  int query_warps;
  int key_warps;
  int keys;  ///< For a warp at a time.
};

/// For many queries, for few, and then those that only tuning tries.
constexpr std::array kLayouts{Layout{4, 1, 64}, Layout{1, 4, 32}, Layout{2, 2, 64},
                              Layout{2, 4, 32}, Layout{8, 1, 64}, Layout{4, 1, 32},
                              Layout{4, 2, 32}, Layout{7, 1, 32}};

struct HeadSizes {
  int64_t element;
  int64_t head;
  int64_t value;

  int64_t shared_bytes(const Layout& layout) const {
    const int64_t head_pitch = round_up(head, 16) * element + 16;
    const int64_t value_pitch = round_up(value, 16) * element + 16;
    const int64_t queries = int64_t{16} * layout.query_warps;
    return std::max(
        queries * head_pitch + (head_pitch + value_pitch) * 2 * layout.keys * layout.key_warps,
        (round_up(value, 16) + kTilePadding) * 4 * queries * layout.key_warps);
  }

  /// With fewer keys at a time until two blocks fit a multiprocessor, or failing that, one.
  std::optional<Layout> fitted(Layout layout, const GpuInfo& gpu) const {
    while (layout.keys > 16 && shared_bytes(layout) > gpu.shared_per_multiprocessor / 2 - 1024) {
      layout.keys /= 2;
    }
    return shared_bytes(layout) <= gpu.shared_per_block ? std::optional(layout) : std::nullopt;
  }
};

class AttentionKernel : public Kernel {
 public:
  AttentionKernel(Planner& planner, ir::Step& step)
      : op_(std::get<ir::Attention>(step.anchor)),
        dtype_(planner.dtype(step.operands[0])),
        mask_dtype_(planner.dtype(step.operands.back())),
        sizes_{static_cast<int64_t>(element_size(dtype_)), step.operands[0].shape[3].constant(),
               step.operands[2].shape[3].constant()},
        multiprocessors_(planner.gpu().multiprocessors) {
    for (size_t i = 0; i < 3; ++i)
      step.operands[i] = planner.with_aligned_rows(step.operands[i], 3);
    operands_ = step.operands;
    for (const Layout& layout : kLayouts) {
      layouts_.push_back(
          sizes_.fitted(layout, planner.gpu()).value_or(layouts_.empty() ? layout : layouts_[0]));
    }
    RegionSpec spec(step, planner.buffers());
    spec.bake = false;
    spec.quick = true;
    spec.merge_rows();
    epilogue_ = write_epilogue(spec, spec.vector_width());
  }

  std::string source(int variant) const override {
    const Layout& layout = layouts_[variant];
    const std::string config = fmt::format(
        R"(struct Config {{
using Element = {};
using Mask = {};
static constexpr bool kHasMask = {}, kCausal = {}, kZeroIfAllMasked = {};
static constexpr int kHead = {}, kValue = {}, kQueryWarps = {}, kKeyWarps = {}, kKeys = {};
}};
)",
        memory_type(dtype_), memory_type(mask_dtype_), operands_.size() > 3,
        op_.causal_offset.has_value(), op_.zero_if_all_masked, sizes_.head, sizes_.value,
        layout.query_warps, layout.key_warps, layout.keys);
    const int resident = sizes_.value <= 64 ? std::max(1, 512 / threads(layout)) : 1;
    return anchor_module("attention", "AttentionProblem", config + epilogue_.source,
                         threads(layout), resident);
  }

  std::vector<int> generic_variants() const override { return {0, 1}; }

  Choice choose(Symbols symbols) const override {
    const bool few = blocks(layouts_[1], symbols) <= int64_t{2} * multiprocessors_ ||
                     operands_[0].shape[2].evaluate(symbols) <= 16;
    return {few ? 1 : 0};
  }

  std::vector<Choice> candidates(Symbols /*symbols*/) const override {
    std::vector<Choice> choices(layouts_.size());
    for (int variant = 0; variant < std::ssize(choices); ++variant)
      choices[variant].variant = variant;
    return choices;
  }

  std::string describe(Symbols symbols) const override {
    const std::vector<int64_t> q = ir::evaluate(operands_[0].shape, symbols);
    return fmt::format("attention {}x{}x{}x{}", q[0], q[1], q[2],
                       operands_[1].shape[2].evaluate(symbols));
  }

  std::string describe(const Choice& choice) const override {
    const Layout& layout = layouts_[choice.variant];
    return fmt::format("warps {}x{} keys {}", layout.query_warps, layout.key_warps, layout.keys);
  }

  Launch bind(const Choice& choice, const Bindings& bindings) const override {
    const Layout& layout = layouts_[choice.variant];
    const auto operand = [&](size_t index, DType dtype) {
      const ir::Affine& at = operands_[index].at;
      return AttentionProblem::Operand{
          bindings.pointer(operands_[index].buffer,
                           bindings(at.offset) * static_cast<int64_t>(element_size(dtype))),
          bindings(at.strides[0]), bindings(at.strides[1]), bindings(at.strides[2])};
    };
    AttentionProblem problem{operand(0, dtype_), operand(1, dtype_), operand(2, dtype_)};
    if (operands_.size() > 3) {
      problem.mask = operand(3, mask_dtype_);
      problem.mask_key_pitch = bindings(operands_[3].at.strides[3]);
    }
    const int64_t heads = operands_[0].shape[1].constant();
    problem.queries = bindings(operands_[0].shape[2]);
    problem.keys = bindings(operands_[1].shape[2]);
    problem.causal_offset = bindings(op_.causal_offset.value_or(0));
    problem.tiles = small_divisor(ceil_div(problem.queries, int64_t{16} * layout.query_warps));
    problem.heads = small_divisor(heads);
    problem.heads_per_key_head = small_divisor(heads / operands_[1].shape[1].constant());
    problem.scale = static_cast<float>(op_.scale);
    Launch launch{.blocks = blocks(layout, bindings.symbols),
                  .width = threads(layout),
                  .shared_bytes = static_cast<int>(sizes_.shared_bytes(layout)),
                  .body = epilogue_.bind(bindings)};
    launch.set_problem(problem);
    return launch;
  }

 private:
  static int threads(const Layout& layout) { return 32 * layout.query_warps * layout.key_warps; }

  int64_t blocks(const Layout& layout, Symbols symbols) const {
    const ir::Shape& q = operands_[0].shape;
    return q[0].evaluate(symbols) * q[1].constant() *
           ceil_div(q[2].evaluate(symbols), int64_t{16} * layout.query_warps);
  }

  ir::Attention op_;
  DType dtype_;
  DType mask_dtype_;
  HeadSizes sizes_;
  int multiprocessors_;
  std::vector<ir::Strided> operands_;
  std::vector<Layout> layouts_;
  Body epilogue_;
};

}  // namespace

bool has_attention_kernel(const PlanOptions& options, DType dtype, int64_t head_size,
                          int64_t value_size) {
  // Beyond this, a warp's sums no longer fit its registers.
  constexpr int64_t kLargestSize = 256;
  const bool rounds = dtype == DType::Float32 ? options.use_tf32 : ir::in_float32_family(dtype);
  if (!rounds || !options.gpu.has_tensor_cores() || std::min(head_size, value_size) < 1 ||
      std::max(head_size, value_size) > kLargestSize) {
    return false;
  }
  const HeadSizes sizes{static_cast<int64_t>(element_size(dtype)), head_size, value_size};
  return sizes.fitted(kLayouts[0], options.gpu).has_value();
}

std::unique_ptr<const Kernel> make_attention_kernel(Planner& planner, ir::Step& step) {
  return std::make_unique<AttentionKernel>(planner, step);
}

}  // namespace subito::cuda
