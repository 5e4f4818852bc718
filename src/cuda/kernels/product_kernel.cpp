// The kernels of device/gemm*.cuh.
#include <algorithm>
#include <cmath>
#include <utility>

#include "base/checked.h"
#include "base/dtype.h"
#include "base/text.h"
#include "cuda/kernels/region_writer.h"
#include "cuda/kernels/tensor_maps.h"
#include "cuda/kernels/tiling.h"
#include "cuda/kernels/wgmma.h"

namespace subito::cuda {
namespace {

class ProductKernel : public Kernel {
 public:
  ProductKernel(Planner& planner, ir::Step& step, RegionSpec spec, int width)
      : product_(describe_product(planner, step, width)),
        tiling_(product_, planner.gpu()),
        b_is_constant_(planner.is_constant(product_.b.buffer)) {
    spec.quick = product_.engine != Engine::Plain;
    epilogue_ = write_epilogue(spec, width);
    const bool may_be_empty = std::ranges::any_of(
        product_.axes, [](const Product::Axis& axis) { return !axis.size.is_constant(); });
    generic_ = tiling_.cover(likely_sizes(planner.examples()), may_be_empty);
    if (tiling_.partial_elements() > 0) {
      partials_ = planner.add_scratch(register_type(product_.dtype), tiling_.partial_elements());
      step.operands.push_back({*partials_});
    }
  }

  std::string source(int variant) const override {
    const Tile& tile = tiling_.tiles()[variant];
    const bool hopper = product_.engine == Engine::Wgmma;
    const std::string engine =
        hopper
            ? fmt::format("static constexpr int kChunkBytes = {}, kTeams = {}, kBStays = {};\n{}",
                          product_.chunk_bytes, tile.teams, tile.patches && tile.patches->b_stays,
                          wgmma_function(product_.dtype, tile.columns))
            : fmt::format(
                  "static constexpr int kStages = {};\nusing Math = {}<Element, kRows, "
                  "kColumns, kThreads>;",
                  tiling_.fixed_stages(tile),
                  product_.engine == Engine::Mma ? "TensorCoreMath" : "PlainMath");
    const std::string config =
        fmt::format(R"(struct Config {{
using Element = {};
static constexpr int kRows = {}, kColumns = {}, kThreads = {}, kSpatial = {};
static constexpr bool kTransposed = {};
{}
}};
)",
                    memory_type(product_.dtype), tile.rows, tile.columns, tile.threads,
                    product_.axes.size(), product_.transposed, engine);
    std::string name = "gemm";
    if (hopper) name += tile.teams > 0 ? "_stream" : "_hopper";
    if (tile.patches) name = "gemm_patches";
    return anchor_module(name, "GemmProblem", config + epilogue_.source, threads(tile),
                         tile.resident);
  }

  std::vector<int> generic_variants() const override { return generic_; }
  Choice choose(Symbols symbols) const override { return tiling_.best(size(symbols), generic_); }
  std::vector<Choice> candidates(Symbols symbols) const override {
    return tiling_.promising(size(symbols));
  }

  std::string describe(Symbols symbols) const override {
    const ProductSize at = size(symbols);
    const std::string window = join(product_.axes, "", [&](const Product::Axis& axis) {
      return fmt::format(" {}:{}/{}", axis.size.evaluate(symbols), axis.taps, axis.stride);
    });
    return fmt::format("product {}x{}x{}x{}{}", at.batch, at.m, at.n,
                       product_.b.depth.evaluate(symbols), window);
  }

  std::string describe(const Choice& choice) const override {
    const Tile& tile = tiling_.tiles()[choice.variant];
    if (tile.teams > 0) {
      return fmt::format("{}x{} teams {}{}", tile.rows, tile.columns, tile.teams,
                         tile.patches ? " patches" : "");
    }
    return fmt::format("{}x{} split {} stages {}", tile.rows, tile.columns, choice.splits,
                       choice.stages);
  }

  Launch bind(const Choice& choice, const Bindings& bindings) const override {
    const Tile& tile = tiling_.tiles()[choice.variant];
    const ProductSize at = size(bindings.symbols);
    if (at.m == 0 || at.n == 0 || at.batch == 0) return {};
    GemmProblem problem = describe_operands(bindings);
    problem.m = at.m;
    problem.n = at.n;
    problem.tiles_m = small_divisor(Tiling::tiles_m(tile, at));
    problem.tiles_n = small_divisor(ceil_div(at.n, tile.columns));
    problem.k_tiles = checked_int(at.k_tiles * 8) / 8;
    problem.k_tiles_per_split = static_cast<int>(ceil_div(at.k_tiles, choice.splits));
    problem.stages = choice.stages;
    if (const auto& patches = tile.patches) {
      problem.m = checked_int(at.m);
      problem.patch = patches->layout;
      problem.tiles_down = small_divisor(ceil_div(at.height, patches->tile_height));
      problem.tiles_across = small_divisor(ceil_div(at.width, patches->tile_width));
      problem.a_map = map_patches(product_, bindings, patches->layout);
      problem.b_map = map_interleaved_b(product_, bindings, tile.columns, product_.chunk_bytes);
    } else if (product_.engine == Engine::Wgmma && at.k_tiles > 0) {
      problem.a_map = map_a(product_, bindings, tile.rows);
      problem.b_map = tile.teams > 0
                          ? map_interleaved_b(product_, bindings, tile.columns, kStageBytes)
                          : map_b(product_, bindings, tile.columns);
    }
    Launch launch{.blocks = tiling_.tile_count(tile, at),
                  .splits = choice.splits,
                  .clustered = product_.engine == Engine::Wgmma && choice.splits > 1,
                  .width = threads(tile),
                  .shared_bytes = tiling_.shared_bytes(tile, choice.stages),
                  .body = epilogue_.bind(bindings)};
    if (tile.teams > 0) {
      const Tiling::Stream stream = tiling_.stream(tile, at);
      problem.tiles = checked_int(std::exchange(launch.blocks, stream.blocks));
      problem.b_stays = stream.b_stays ? 1 : 0;
      problem.stages = stream.stages;
      launch.shared_bytes = stream.shared_bytes;
    }
    launch.set_problem(problem);
    return launch;
  }

 private:
  int threads(const Tile& tile) const {
    if (tile.teams > 0) return tile.teams * tile.threads + 128;
    return tile.threads + (product_.engine == Engine::Wgmma ? 32 : 0);
  }

  ProductSize size(Symbols symbols) const {
    const auto element = static_cast<int64_t>(element_size(product_.dtype));
    ProductSize at{product_.m.evaluate(symbols), product_.n.evaluate(symbols),
                   ceil_div(product_.b.depth.evaluate(symbols) * element, kStageBytes),
                   product_.batch[0].evaluate(symbols) * product_.batch[1].evaluate(symbols)};
    for (const Product::Axis& axis : product_.axes) {
      at.height = std::exchange(at.width, axis.positions.evaluate(symbols));
      if (axis.size.evaluate(symbols) == 0) at.k_tiles = 0;
      if (axis.outputs.evaluate(symbols) == 0) at.m = 0;
    }
    return at;
  }

  /// From the smallest, in steps of a half, to one that fills any GPU.
  std::vector<ProductSize> likely_sizes(Symbols examples) const {
    constexpr double kManyResults = 1 << 24;
    constexpr int64_t kManyRows = 1 << 19;
    ProductSize at = size(examples);
    if (product_.m.is_constant() && product_.batch[0].is_constant() &&
        product_.batch[1].is_constant()) {
      return {at};
    }
    const bool is_image_fixed = std::ranges::all_of(
        product_.axes, [](const Product::Axis& axis) { return axis.positions.is_constant(); });
    const std::vector<int64_t> ones(examples.size(), 1);
    const int64_t unit = std::max<int64_t>(product_.m.evaluate(ones), 1);
    const double columns = static_cast<double>(at.n) * static_cast<double>(at.batch);
    std::vector<ProductSize> sizes;
    for (int64_t count = 1;; count += (count + 1) / 2) {
      at.m = unit * count;
      if (!is_image_fixed) {
        at.height = product_.axes.size() > 1 ? std::lround(std::sqrt(at.m)) : 1;
        at.width = ceil_div(at.m, at.height);
        at.m = at.height * at.width;
      }
      sizes.push_back(at);
      if (at.m > kManyRows || static_cast<double>(at.m) * columns > kManyResults) return sizes;
    }
  }

  GemmProblem describe_operands(const Bindings& bindings) const {
    const auto element = static_cast<int64_t>(element_size(product_.dtype));
    GemmProblem problem{};
    problem.a = bindings.pointer(product_.a.buffer, bindings(product_.a.offset) * element);
    problem.b = bindings.pointer(product_.b.buffer, bindings(product_.b.offset) * element);
    problem.a_depth = bindings(product_.a.depth);
    problem.b_depth = bindings(product_.b.depth);
    problem.a_pitch = bindings(product_.a.pitch);
    problem.b_pitch = bindings(product_.b.pitch);
    for (const int i : {0, 1}) {
      problem.a_batch_pitch[i] = bindings(product_.a.batch_pitch[i]);
      problem.b_batch_pitch[i] = bindings(product_.b.batch_pitch[i]);
    }
    problem.rows_per_batch = bindings(product_.rows_per_batch);
    problem.columns_per_batch = bindings(product_.columns_per_batch);
    problem.inner_batch = small_divisor(bindings(product_.batch[1]));
    problem.chunks_per_tap = small_divisor(product_.chunks_per_tap);
    problem.columns_per_phase = small_divisor(product_.columns_per_phase);
    problem.channels = checked_int(product_.channels);
    problem.taps = checked_int(product_.taps);
    problem.b_is_constant = b_is_constant_ ? 1 : 0;
    problem.partials = partials_ ? bindings.pointer(*partials_) : nullptr;
    problem.arrivals = reinterpret_cast<unsigned*>(bindings.arrivals);  // NOLINT(*-no-int-to-ptr)
    for (size_t a = 0; a < product_.axes.size(); ++a) {
      const Product::Axis& axis = product_.axes[a];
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

  Product product_;
  Tiling tiling_;
  bool b_is_constant_;
  Body epilogue_;
  std::vector<int> generic_;
  std::optional<int> partials_;
};

}  // namespace

std::unique_ptr<const Kernel> make_product_kernel(Planner& planner, ir::Step& step) {
  RegionSpec spec(step, planner.buffers());
  spec.bake = false;
  spec.merge_rows();
  int limit = 8;
  if (std::holds_alternative<ir::Conv>(step.anchor) && step.operands[1].shape[0] != 1) {
    // A vector must not reach from one group's columns into the next's.
    while (!step.operands[1].shape[1].is_multiple_of(limit)) limit /= 2;
  }
  const int width = spec.vector_width(limit);
  return std::make_unique<ProductKernel>(planner, step, std::move(spec), width);
}

}  // namespace subito::cuda
