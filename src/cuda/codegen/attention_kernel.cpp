// The kernels of kernels/attention.cuh and kernels/attention_hopper.cuh.
#include <algorithm>
#include <array>
#include <bit>

#include <utility>
#include "base/checked.h"
#include "cuda/codegen/attention_masks.h"
#include "cuda/codegen/planner.h"
#include "cuda/codegen/region_writer.h"
#include "cuda/codegen/tensor_maps.h"
#include "cuda/codegen/wgmma.h"

namespace subito::cuda {
namespace {

/// How a block's warps share out queries and keys.
struct Layout {
  int query_warps;
  int key_warps;
  int keys;          ///< For a warp at a time.
  int stages = 0;    ///< If not 0, it uses wgmma.
  int resident = 1;  ///< How many blocks the compiler must leave registers for.
  /// For a single query. Its rows are the heads that share a key head, and blocks may split the
  /// keys.
  bool by_group = false;

  int queries() const { return 16 * query_warps; }
  int threads() const { return 32 * query_warps * key_warps; }
  bool operator==(const Layout&) const = default;
};

/// For many queries, for few, and then those that only tuning tries.
constexpr std::array kLayouts{Layout{4, 1, 64}, Layout{1, 4, 32}, Layout{2, 2, 64},
                              Layout{2, 4, 32}, Layout{8, 1, 64}, Layout{4, 1, 32},
                              Layout{4, 2, 32}, Layout{7, 1, 32}};
/// For many queries, and then those that only tuning tries.
constexpr std::array kWgmmaLayouts{Layout{4, 1, 64},  Layout{8, 1, 64},   Layout{4, 1, 128},
                                   Layout{8, 1, 128}, Layout{12, 1, 128}, Layout{4, 1, 32}};
constexpr int64_t kPanel = 64;
constexpr int64_t kMostKeySplits = 32;

struct HeadSizes {
  int64_t element;
  int64_t head;
  int64_t value;

  int64_t shared_bytes(const Layout& layout) const {
    const int64_t queries = layout.queries();
    if (layout.stages > 0) {
      const int64_t keys = int64_t{layout.stages} * layout.keys;
      const int64_t columns = round_up(value, kPanel);
      return kBarrierBytes +
             std::max(((queries + keys) * round_up(head, kStageBytes / element) + keys * columns) *
                          element,
                      (columns + kTilePadding) * 4 * queries);
    }
    const int64_t head_pitch = round_up(head, 16) * element + 16;
    const int64_t value_pitch = round_up(value, 16) * element + 16;
    return std::max(
        queries * head_pitch + (head_pitch + value_pitch) * 2 * layout.keys * layout.key_warps,
        (round_up(value, 16) + kTilePadding) * 4 * queries * layout.key_warps);
  }

  /// With fewer keys at a time until two blocks fit a multiprocessor, or failing that, one.
  std::optional<Layout> fitted(Layout layout, const GpuInfo& gpu) const {
    while (layout.keys > 16 &&
           shared_bytes(layout) > gpu.shared_per_multiprocessor / 2 - kReservedBytes) {
      layout.keys /= 2;
    }
    if (value <= 64) layout.resident = std::max(1, 512 / layout.threads());
    return shared_bytes(layout) <= gpu.shared_per_block ? std::optional(layout) : std::nullopt;
  }

  /// With as many blocks on a multiprocessor as its registers allow, and then as many stages.
  std::optional<Layout> fitted_for_wgmma(Layout layout, int64_t mask_element,
                                         const GpuInfo& gpu) const {
    constexpr int64_t kOtherRegisters = 32;
    const int64_t registers =
        round_up(value, kPanel) / 2 + layout.keys / 2 + layout.keys * mask_element / 8 +
        kOtherRegisters +
        (element == 4 ? round_up(value, kPanel) * layout.keys / layout.threads() : 0);
    if (registers > 255) return std::nullopt;
    for (layout.resident = static_cast<int>(65536 / (round_up(registers, 8) * layout.threads()));
         layout.resident > 0; --layout.resident) {
      for (layout.stages = 4; layout.stages >= 2; --layout.stages) {
        if (shared_bytes(layout) + kReservedBytes <=
            gpu.shared_per_multiprocessor / layout.resident) {
          return layout;
        }
      }
    }
    return std::nullopt;
  }
};

class AttentionKernel : public Kernel {
 public:
  AttentionKernel(Planner& planner, ir::Step& step)
      : op_(std::get<ir::Attention>(step.anchor)),
        dtype_(planner.dtype(step.operands[0])),
        has_mask_(op_.has_mask(step.operands.size())),
        mask_dtype_(has_mask_ ? planner.dtype(step.operands[3]) : dtype_),
        sizes_{static_cast<int64_t>(element_size(dtype_)), step.operands[0].shape[3].constant(),
               step.operands[2].shape[3].constant()},
        multiprocessors_(planner.gpu().multiprocessors) {
    for (size_t i = 0; i < 3; ++i)
      step.operands[i] = planner.with_aligned_rows(step.operands[i], 3);
    if (ir::Strided& mask = step.operands[has_mask_ ? 3 : 0];
        has_mask_ && mask.at.strides[3] != 1 && mask.shape[3] != 1) {
      mask = planner.copy_with_aligned_rows(mask, 3);
    }
    operands_ = step.operands;
    if (!step.absorbed.empty()) {
      formula_ = write_mask_formula(step.absorbed[0], planner.buffers(), operands_[3].shape[3]);
    } else if (may_skip_keys()) {
      visible_ = plan_visible_keys(planner, step);
      step.operands.push_back(*visible_);
    }
    for (const Layout& layout : kLayouts) {
      layouts_.push_back(
          sizes_.fitted(layout, planner.gpu()).value_or(layouts_.empty() ? layout : layouts_[0]));
    }
    if (planner.gpu().has_wgmma() && suits_wgmma()) use_wgmma(planner.gpu());
    if (op_.rounding) {
      std::ranges::replace_if(
          layouts_, [](const Layout& it) { return it.key_warps > 1; }, Layout(layouts_[0]));
    } else if (may_decode(planner.examples().size())) {
      add_layout_by_group(planner, step);
    }
    RegionSpec spec(step, planner.buffers());
    spec.bake = false;
    spec.quick = true;
    spec.merge_rows();
    epilogue_ = write_epilogue(spec, spec.vector_width());
  }

  std::string source(int variant) const override {
    const Layout& layout = layouts_[variant];
    const bool hopper = layout.stages > 0;
    const std::string engine =
        hopper
            ? fmt::format("static constexpr int kStages = {};\n{}\n{}\n", layout.stages,
                          wgmma_function(dtype_, layout.keys), wgmma_from_registers(dtype_, kPanel))
            : "";
    const std::string config = fmt::format(
        R"(struct Config {{
using Element = {};
using Mask = {};
static constexpr bool kHasMask = {}, kCausal = {}, kZeroIfAllMasked = {}, kZeroIfNan = {};
static constexpr bool kReplaces = {}, kHasLengths = {}, kSplitsKeys = {}, kRounds = {};
static float replaces_up_to() {{ return __uint_as_float({}); }}
static constexpr int kHead = {}, kValue = {}, kQueryWarps = {}, kKeyWarps = {}, kKeys = {};
{}}};
)",
        memory_type(dtype_), memory_type(mask_dtype_), has_mask_,
        op_.causal_offset && !layout.by_group, op_.zero_if_all_masked, op_.zero_if_nan,
        op_.replaces_up_to.has_value(), op_.has_lengths, layout.by_group, op_.rounding.has_value(),
        std::bit_cast<uint32_t>(op_.replaces_up_to.value_or(0)), sizes_.head, sizes_.value,
        layout.query_warps, layout.key_warps, layout.keys, engine + formula_text());
    return anchor_module(hopper ? "attention_hopper" : "attention",
                         hopper ? "MappedAttentionProblem" : "AttentionProblem",
                         config + epilogue_.source, layout.threads(), layout.resident);
  }

  std::vector<int> generic_variants() const override {
    if (!layouts_.back().by_group) return {0, 1};
    return queries() == 1 ? std::vector{last_variant()} : std::vector{0, 1, last_variant()};
  }

  Choice choose(Symbols symbols) const override {
    if (decodes(symbols)) return {last_variant()};
    const bool few = blocks(layouts_[1], symbols) <= int64_t{2} * multiprocessors_ ||
                     operands_[0].shape[2].evaluate(symbols) <= 16;
    return {few ? 1 : 0};
  }

  std::vector<Choice> candidates(Symbols symbols) const override {
    // A step of decoding is timed at one length, or at none, and then runs at all.
    if (decodes(symbols)) return {};
    std::vector<Choice> choices;
    for (auto it = layouts_.begin(); it != layouts_.end(); ++it) {
      if (!it->by_group && std::find(layouts_.begin(), it, *it) == it)
        choices.push_back({static_cast<int>(it - layouts_.begin())});
    }
    return choices;
  }

  std::string describe(Symbols symbols) const override {
    const std::vector<int64_t> q = ir::evaluate(operands_[0].shape, symbols);
    return fmt::format("attention {}x{}x{}x{}", q[0], q[1], q[2],
                       operands_[1].shape[2].evaluate(symbols));
  }

  std::string describe(const Choice& choice) const override {
    const Layout& layout = layouts_[choice.variant];
    return fmt::format("warps {}x{} keys {}{}", layout.query_warps, layout.key_warps, layout.keys,
                       layout.stages > 0 ? " wgmma"
                       : layout.by_group ? " by group"
                                         : "");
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
    if (has_mask_) {
      problem.mask = operand(3, mask_dtype_);
      bind_mask(problem, bindings);
    }
    if (op_.has_lengths && !bindings.are_placeholders) {
      const ir::Strided& lengths = operands_.back();
      problem.lengths =
          static_cast<const int*>(bindings.pointer(lengths.buffer)) + bindings(lengths.at.offset);
    }
    problem.queries = bindings(queries());
    problem.keys = bindings(operands_[1].shape[2]);
    problem.causal_offset = bindings(op_.causal_offset.value_or(0));
    problem.heads = small_divisor(operands_[0].shape[1].constant());
    problem.heads_per_key_head = small_divisor(group());
    problem.scale = static_cast<float>(op_.scale);
    if (op_.rounding) {
      problem.step = op_.rounding->step;
      problem.most_steps = op_.rounding->most;
      problem.worth = op_.rounding->worth;
    }
    Launch launch{.blocks = blocks(layout, bindings.symbols),
                  .width = layout.threads(),
                  .shared_bytes = static_cast<int>(sizes_.shared_bytes(layout)),
                  .body = epilogue_.bind(bindings)};
    if (layout.by_group) bind_by_group(problem, launch, bindings);
    problem.tiles = small_divisor(ceil_div(problem.queries, layout.queries()));
    if (has_mask_) {
      const int64_t starts = bindings(operands_[3].at.offset) | problem.mask.batch_pitch |
                             problem.mask.head_pitch | problem.mask.row_pitch;
      problem.mask_is_aligned = starts % 2 == 0 ? 1 : 0;
    }
    if (layout.stages == 0) {
      launch.set_problem(problem);
      return launch;
    }
    MappedAttentionProblem mapped{.problem = problem};
    if (launch.blocks > 0 && problem.keys > 0) {
      const auto map = [&](const AttentionProblem::Operand& from, size_t index, int rows) {
        return map_head(from, dtype_, ir::evaluate(operands_[index].shape, bindings.symbols), rows);
      };
      mapped.q = map(problem.q, 0, layout.queries());
      mapped.k = map(problem.k, 1, layout.keys);
      mapped.v = map(problem.v, 2, layout.keys);
    }
    launch.set_problem(mapped);
    return launch;
  }

 private:
  const ir::Dim& queries() const { return operands_[0].shape[2]; }
  int64_t group() const {
    return operands_[0].shape[1].constant() / operands_[1].shape[1].constant();
  }
  int last_variant() const { return static_cast<int>(layouts_.size()) - 1; }

  /// Where something else limits the keys too, a row's best visible one is not the mask's alone.
  bool may_skip_keys() const {
    return has_mask_ && !op_.causal_offset && !op_.has_lengths &&
           skips_hidden_keys(queries().upper_bound(), operands_[3].shape[3].upper_bound());
  }

  std::string formula_text() const {
    if (!formula_) return "static constexpr bool kMaskIsFormula = false;\n";
    return fmt::format(R"(static constexpr bool kMaskIsFormula = true;
{}static float mask_at(const i64* words, i64 row, unsigned key) {{
return reinterpret_cast<const Body*>(words)->at(row, key);
}}
)",
                       formula_->source);
  }

  void bind_mask(AttentionProblem& problem, const Bindings& bindings) const {
    const int64_t keys = bindings(operands_[3].shape[3]);
    if (formula_) {
      std::ranges::copy(formula_->bind(bindings), problem.mask_words);
      for (i64* pitch :
           {&problem.mask.batch_pitch, &problem.mask.head_pitch, &problem.mask.row_pitch})
        *pitch /= std::max<int64_t>(keys, 1);
    } else if (visible_ && skips_hidden_keys(bindings(queries()), keys)) {
      const std::vector<ir::Dim>& strides = visible_->at.strides;
      problem.visible = {bindings.pointer(visible_->buffer), bindings(strides[0]),
                         bindings(strides[1]), bindings(strides[2])};
    }
  }

  /// Whether one query may meet many keys.
  bool may_decode(size_t symbols) const {
    return queries().evaluate(std::vector<int64_t>(symbols, 1)) == 1 &&
           operands_[1].shape[2] != queries();
  }
  bool decodes(Symbols symbols) const {
    return layouts_.back().by_group && queries().evaluate(symbols) == 1;
  }

  int64_t floats_per_split() const {
    return std::min<int64_t>(group(), 16) * (round_up(sizes_.value, 16) + kTilePadding);
  }

  void add_layout_by_group(Planner& planner, ir::Step& step) {
    std::optional<Layout> layout = sizes_.fitted({1, 8, 16}, planner.gpu());
    if (!layout) layout = sizes_.fitted({1, 2, 16}, planner.gpu());
    if (!layout) return;
    layout->by_group = true;
    layouts_.push_back(*layout);
    partials_ = planner.add_scratch(DType::Float32, multiprocessors_ * floats_per_split());
    step.operands.push_back({partials_});
  }

  void bind_by_group(AttentionProblem& problem, Launch& launch, const Bindings& bindings) const {
    for (AttentionProblem::Operand* by_head : {&problem.q, &problem.mask}) {
      by_head->row_pitch = std::exchange(by_head->head_pitch, by_head->head_pitch * group());
    }
    if (op_.causal_offset && !op_.has_lengths) {
      problem.keys = std::clamp<int64_t>(problem.causal_offset + 1, 0, problem.keys);
    }
    problem.queries = group();
    problem.heads = small_divisor(operands_[1].shape[1].constant());
    problem.heads_per_key_head = small_divisor(1);
    problem.partials = static_cast<float*>(bindings.pointer(partials_));
    problem.arrivals = reinterpret_cast<unsigned*>(bindings.arrivals);  // NOLINT(*-no-int-to-ptr)
    // The grid suits every length, and the blocks that a length does not need end at once.
    const int64_t most = std::min({kMostKeySplits, launch.shared_bytes / (4 * floats_per_split()),
                                   int64_t{checked_int(problem.keys)} / 64});
    launch.split_k = static_cast<int>(std::max<int64_t>(
        std::min(multiprocessors_ / std::max<int64_t>(launch.blocks, 1), most), 1));
  }

  /// TMA cannot repeat a row.
  bool suits_wgmma() const {
    return std::max(sizes_.head, sizes_.value) <= 2 * kPanel &&
           std::all_of(operands_.begin(), operands_.begin() + 3, [](const ir::Strided& x) {
             return x.at.strides[2] != 0 || x.shape[2] == 1;
           });
  }

  void use_wgmma(const GpuInfo& gpu) {
    const auto mask_element =
        static_cast<int64_t>(has_mask_ ? element_size(mask_dtype_) : 0) + (formula_ ? 4 : 0);
    for (const Layout& layout : kWgmmaLayouts) {
      if (const auto fitted = sizes_.fitted_for_wgmma(layout, mask_element, gpu)) {
        layouts_.push_back(*fitted);
      }
    }
    std::swap(layouts_[0], layouts_.at(kLayouts.size()));
  }

  int64_t blocks(const Layout& layout, Symbols symbols) const {
    const ir::Shape& q = operands_[0].shape;
    if (layout.by_group) {
      return q[0].evaluate(symbols) * (q[1].constant() / group()) *
             ceil_div(group(), layout.queries());
    }
    return q[0].evaluate(symbols) * q[1].constant() *
           ceil_div(q[2].evaluate(symbols), layout.queries());
  }

  ir::Attention op_;
  DType dtype_;
  bool has_mask_;
  DType mask_dtype_;
  HeadSizes sizes_;
  int multiprocessors_;
  std::vector<ir::Strided> operands_;
  std::vector<Layout> layouts_;
  int partials_ = 0;
  std::optional<Body> formula_;
  std::optional<ir::Strided> visible_;
  Body epilogue_;
};

}  // namespace

bool has_attention_kernel(const PlanOptions& options, DType dtype, int64_t head_size,
                          int64_t value_size) {
  // Beyond this, a warp's sums no longer fit its registers.
  constexpr int64_t kLargestSize = 256;
  if (!options.uses_tensor_cores(dtype, false) || std::min(head_size, value_size) < 1 ||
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
