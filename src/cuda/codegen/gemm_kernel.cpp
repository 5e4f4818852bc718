// The kernels of kernels/gemm*.cuh.
#include <algorithm>
#include <cmath>
#include <utility>

#include "base/checked.h"
#include "base/dtype.h"
#include "base/text.h"
#include "cuda/codegen/gemm_heuristics.h"
#include "cuda/codegen/region_writer.h"
#include "cuda/codegen/tensor_maps.h"
#include "cuda/codegen/wgmma.h"

namespace subito::cuda {
namespace {

class GemmKernel : public Kernel {
 public:
  GemmKernel(Planner& planner, ir::Step& step, RegionSpec spec, int width)
      : gemm_(describe_gemm(planner, step, width)),
        heuristics_(gemm_, planner.gpu()),
        b_is_constant_(planner.is_constant(gemm_.b.buffer)) {
    spec.quick = ir::is_byte_integer(gemm_.dtype) ? planner.options().use_tf32
                                                  : gemm_.unit != MathUnit::Plain;
    epilogue_ = write_epilogue(spec, width);
    const bool may_be_empty = std::ranges::any_of(
        gemm_.axes, [](const Gemm::Axis& axis) { return !axis.size.is_constant(); });
    generic_ = heuristics_.cover(likely_sizes(planner.examples()), may_be_empty);
    if (heuristics_.partial_elements() > 0) {
      partials_ = planner.add_scratch(gemm_.sum_dtype(), heuristics_.partial_elements());
      step.operands.push_back({*partials_});
    }
  }

  std::string source(int variant) const override {
    const Tile& tile = heuristics_.tiles()[variant];
    const bool hopper = gemm_.unit == MathUnit::Wgmma;
    const std::string unit =
        hopper
            ? fmt::format(
                  "static constexpr int kChunkBytes = {}, kConsumers = {}, kResident = {};\nstatic "
                  "constexpr "
                  "bool kBStays = {}, kPaired = {};\n{}",
                  gemm_.chunk_bytes, tile.consumers, tile.resident, tile.halo && tile.halo->b_stays,
                  tile.paired, wgmma_function(gemm_.dtype, tile.columns))
            : fmt::format(
                  "static constexpr int kStages = {}, kSlabs = {};\nusing Math = {}<Element, "
                  "kRows, "
                  "kColumns, kThreads>;",
                  heuristics_.fixed_stages(tile), heuristics_.result_slabs(tile),
                  gemm_.unit == MathUnit::Mma ? "TensorCoreMath" : "PlainMath");
    const std::string config = fmt::format(R"(struct Config {{
using Element = {};
static constexpr int kRows = {}, kColumns = {}, kThreads = {}, kSpatial = {};
static constexpr bool kTransposed = {};
{}
}};
)",
                                           memory_type(gemm_.dtype), tile.rows, tile.columns,
                                           tile.threads, gemm_.axes.size(), gemm_.transposed, unit);
    std::string name = "gemm";
    if (hopper) name += tile.consumers > 0 ? "_persistent" : "_hopper";
    if (tile.halo) name = "gemm_halo";
    return anchor_module(name, "GemmProblem", config + epilogue_.source, threads(tile),
                         tile.resident);
  }

  std::vector<int> generic_variants() const override { return generic_; }
  Choice choose(Symbols symbols) const override {
    return heuristics_.best(size(symbols), generic_);
  }
  std::vector<Choice> candidates(Symbols symbols) const override {
    return heuristics_.promising(size(symbols));
  }

  std::string describe(Symbols symbols) const override {
    const GemmSize at = size(symbols);
    const std::string window = join(gemm_.axes, "", [&](const Gemm::Axis& axis) {
      return fmt::format(" {}:{}/{}", axis.size.evaluate(symbols), axis.taps, axis.stride);
    });
    return fmt::format("gemm {}x{}x{}x{}{}", at.batch, at.m, at.n, gemm_.b.depth.evaluate(symbols),
                       window);
  }

  std::string describe(const Choice& choice) const override {
    const Tile& tile = heuristics_.tiles()[choice.variant];
    if (tile.consumers > 0) {
      return fmt::format("{}x{} consumers {}{}{}", tile.rows, tile.columns, tile.consumers,
                         tile.resident > 1
                             ? fmt::format(" warps {} blocks {}", tile.threads / 32, tile.resident)
                             : "",
                         tile.halo ? " halo" : (tile.paired ? " multicast" : ""));
    }
    return fmt::format("{}x{} split {} stages {}{}", tile.rows, tile.columns, choice.split_k,
                       choice.stages,
                       gemm_.unit == MathUnit::Wgmma
                           ? ""
                           : fmt::format(" warps {} blocks {}", tile.threads / 32, tile.resident));
  }

  Launch bind(const Choice& choice, const Bindings& bindings) const override {
    const Tile& tile = heuristics_.tiles()[choice.variant];
    const GemmSize at = size(bindings.symbols);
    if (at.m == 0 || at.n == 0 || at.batch == 0) return {};
    GemmProblem problem = describe_operands(bindings);
    problem.m = at.m;
    problem.n = at.n;
    order_tiles(problem, tile, at);
    problem.rows_per_split = small_divisor(ceil_div(tile.rows, choice.split_k));
    problem.k_tiles = checked_int(at.k_tiles * 8) / 8;
    problem.k_tiles_per_split = static_cast<int>(ceil_div(at.k_tiles, choice.split_k));
    problem.stages = choice.stages;
    if (const auto& halo = tile.halo) {
      problem.m = checked_int(at.m);
      problem.halo = halo->layout;
      problem.tiles_down = small_divisor(ceil_div(at.height, halo->tile_height));
      problem.tiles_across = small_divisor(ceil_div(at.width, halo->tile_width));
      problem.a_map = map_halo(gemm_, bindings, halo->layout);
      problem.b_map = map_interleaved_b(gemm_, bindings, tile.columns, gemm_.chunk_bytes);
    } else if (gemm_.unit == MathUnit::Wgmma && at.k_tiles > 0) {
      problem.a_map = map_a(gemm_, bindings, tile.rows);
      problem.b_map = tile.consumers > 0
                          ? map_interleaved_b(gemm_, bindings, tile.columns / (tile.paired ? 2 : 1),
                                              kStageBytes)
                          : map_b(gemm_, bindings, tile.columns);
    }
    Launch launch{.blocks = heuristics_.tile_count(tile, at),
                  .split_k = choice.split_k,
                  .clustered = gemm_.unit == MathUnit::Wgmma && choice.split_k > 1,
                  .paired = tile.paired,
                  .width = threads(tile),
                  .shared_bytes = heuristics_.shared_bytes(tile, choice),
                  .body = epilogue_.bind(bindings)};
    if (tile.consumers > 0) {
      const GemmHeuristics::Stream stream = heuristics_.stream(tile, at);
      launch.blocks = stream.blocks;
      problem.b_stays = stream.b_stays ? 1 : 0;
      problem.stages = stream.stages;
      launch.shared_bytes = stream.shared_bytes;
    }
    follow_hints(problem, bindings.hints, launch.blocks * launch.split_k);
    launch.set_problem(problem);
    return launch;
  }

  bool can_run_backward() const override { return true; }
  bool can_prefetch() const override { return gemm_.unit == MathUnit::Wgmma; }

 private:
  static void follow_hints(GemmProblem& problem, const CacheHints& hints, int64_t blocks) {
    constexpr int64_t kLeastShare = 4096;
    constexpr int64_t kMostShare = 256 << 10;
    problem.runs_backward = hints.runs_backward ? 1 : 0;
    // With very many blocks, a share's start would not fit an int.
    if (blocks > INT32_MAX / kLeastShare / 2) return;
    problem.prefetched =
        reinterpret_cast<const char*>(hints.prefetched);  // NOLINT(*-no-int-to-ptr)
    problem.prefetched_bytes = checked_int(hints.prefetched_bytes / 16 * 16);
    problem.prefetched_share = checked_int(
        std::min(round_up(ceil_div(hints.prefetched_bytes, blocks), kLeastShare), kMostShare));
  }

  int threads(const Tile& tile) const {
    if (tile.consumers > 0) return tile.consumers * tile.threads + 128;
    return tile.threads + (gemm_.unit == MathUnit::Wgmma ? 32 : 0);
  }

  void order_tiles(GemmProblem& problem, const Tile& tile, const GemmSize& at) const {
    const int64_t down = GemmHeuristics::tiles_m(tile, at);
    const int64_t across = ceil_div(at.n, tile.columns);
    const int64_t band = heuristics_.band_height(tile, at);
    problem.tiles = checked_int(heuristics_.tile_count(tile, at));
    problem.tiles_per_matrix = small_divisor(checked_mul(down, across));
    problem.tiles_per_band = small_divisor(band * across);
    problem.band_height = small_divisor(band);
    problem.last_band = checked_int((down - 1) / band);
    problem.last_band_height = small_divisor(down - problem.last_band * band);
  }

  GemmSize size(Symbols symbols) const {
    const auto element = static_cast<int64_t>(element_size(gemm_.dtype));
    GemmSize at{gemm_.m.evaluate(symbols), gemm_.n.evaluate(symbols),
                ceil_div(gemm_.b.depth.evaluate(symbols) * element, kStageBytes),
                gemm_.batch[0].evaluate(symbols) * gemm_.batch[1].evaluate(symbols)};
    for (const Gemm::Axis& axis : gemm_.axes) {
      at.height = std::exchange(at.width, axis.positions.evaluate(symbols));
      if (axis.size.evaluate(symbols) == 0) at.k_tiles = 0;
      if (axis.outputs.evaluate(symbols) == 0) at.m = 0;
    }
    return at;
  }

  /// From the smallest, in steps of a half, to one that fills any GPU.
  std::vector<GemmSize> likely_sizes(Symbols examples) const {
    constexpr double kManyResults = 1 << 24;
    constexpr int64_t kManyRows = 1 << 19;
    GemmSize at = size(examples);
    if (gemm_.m.is_constant() && gemm_.batch[0].is_constant() && gemm_.batch[1].is_constant()) {
      return {at};
    }
    const bool is_image_fixed = std::ranges::all_of(
        gemm_.axes, [](const Gemm::Axis& axis) { return axis.positions.is_constant(); });
    const std::vector<int64_t> ones(examples.size(), 1);
    const int64_t unit = std::max<int64_t>(gemm_.m.evaluate(ones), 1);
    const double columns = static_cast<double>(at.n) * static_cast<double>(at.batch);
    std::vector<GemmSize> sizes;
    for (int64_t count = 1;; count += (count + 1) / 2) {
      at.m = unit * count;
      if (!is_image_fixed) {
        at.height = gemm_.axes.size() > 1 ? std::lround(std::sqrt(at.m)) : 1;
        at.width = ceil_div(at.m, at.height);
        at.m = at.height * at.width;
      }
      sizes.push_back(at);
      if (at.m > kManyRows || static_cast<double>(at.m) * columns > kManyResults) return sizes;
    }
  }

  GemmProblem describe_operands(const Bindings& bindings) const {
    const auto element = static_cast<int64_t>(element_size(gemm_.dtype));
    GemmProblem problem{};
    problem.a = bindings.pointer(gemm_.a.buffer, bindings(gemm_.a.offset) * element);
    problem.b = bindings.pointer(gemm_.b.buffer, bindings(gemm_.b.offset) * element);
    problem.a_depth = bindings(gemm_.a.depth);
    problem.b_depth = bindings(gemm_.b.depth);
    problem.a_pitch = bindings(gemm_.a.pitch);
    problem.b_pitch = bindings(gemm_.b.pitch);
    for (const int i : {0, 1}) {
      problem.a_batch_pitch[i] = bindings(gemm_.a.batch_pitch[i]);
      problem.b_batch_pitch[i] = bindings(gemm_.b.batch_pitch[i]);
    }
    problem.rows_per_batch = bindings(gemm_.rows_per_batch);
    problem.columns_per_batch = bindings(gemm_.columns_per_batch);
    problem.inner_batch = small_divisor(bindings(gemm_.batch[1]));
    problem.chunks_per_tap = small_divisor(gemm_.chunks_per_tap);
    problem.columns_per_phase = small_divisor(gemm_.columns_per_phase);
    problem.channels = checked_int(gemm_.channels);
    problem.taps = checked_int(gemm_.taps);
    problem.b_is_constant = b_is_constant_ ? 1 : 0;
    problem.partials = partials_ ? bindings.pointer(*partials_) : nullptr;
    problem.arrivals = reinterpret_cast<unsigned*>(bindings.arrivals);  // NOLINT(*-no-int-to-ptr)
    for (size_t a = 0; a < gemm_.axes.size(); ++a) {
      const Gemm::Axis& axis = gemm_.axes[a];
      // Kernels count positions in 32 bits, those in the padding too.
      checked_int(std::max<int64_t>(bindings(axis.first), 0) +
                  (bindings(axis.positions) - 1) * axis.stride + (axis.taps - 1) * axis.dilation);
      problem.axes[a] = {divisor(bindings(axis.positions)),
                         small_divisor(axis.taps),
                         checked_int(axis.stride),
                         checked_int(axis.dilation),
                         checked_int(bindings(axis.first)),
                         checked_int(bindings(axis.size)),
                         bindings(axis.pitch),
                         small_divisor(axis.phases),
                         bindings(axis.first_output),
                         bindings(axis.outputs)};
    }
    return problem;
  }

  Gemm gemm_;
  GemmHeuristics heuristics_;
  bool b_is_constant_;
  Body epilogue_;
  std::vector<int> generic_;
  std::optional<int> partials_;
};

}  // namespace

std::unique_ptr<const Kernel> make_gemm_kernel(Planner& planner, ir::Step& step) {
  RegionSpec spec(step, planner.buffers());
  spec.bake = false;
  spec.merge_rows();
  int limit = 8;
  if (std::holds_alternative<ir::Conv>(step.anchor) && step.operands[1].shape[0] != 1) {
    // A vector must not reach from one group's columns into the next's.
    while (!step.operands[1].shape[1].is_multiple_of(limit)) limit /= 2;
  }
  const int width = spec.vector_width(limit);
  return std::make_unique<GemmKernel>(planner, step, std::move(spec), width);
}

}  // namespace subito::cuda
