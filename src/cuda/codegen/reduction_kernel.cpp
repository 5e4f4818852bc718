// The kernel of a region that folds along rows or columns.
#include <algorithm>
#include <bit>

#include "base/checked.h"
#include "cuda/codegen/region_kernel.h"

namespace subito::cuda {
namespace {

constexpr int kMostThreads = 1024;

int power_of_two_above(int64_t value, int limit) {
  return static_cast<int>(
      std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(value, 1, limit))));
}

/// Each item, a point of the kept axes, has lanes that share out the reduced axes. They lie along x
/// if the last axis is reduced, and else along y. Folds that depend on each other take a loop each,
/// unless every lane has just one vector, which then stays in registers. For tuning, a row of a few
/// vectors for each of a warp's lanes has two more variants: one needs no barrier, and in the other
/// a block goes through several rows, and keeps its constants.
class ReductionKernel : public RegionKernel {
 public:
  ReductionKernel(const RegionSpec& spec, const GpuInfo& gpu)
      : RegionKernel("fold", spec.region.shape, kMostThreads),
        width_(spec.vector_width()),
        multiprocessors_(gpu.multiprocessors) {
    const ir::Region& region = spec.region;
    std::vector<int> kept;
    for (int axis = 0; axis < std::ssize(region.shape); ++axis) {
      ((region.reduced >> axis & 1) != 0 ? reduced_ : kept).push_back(axis);
    }
    along_rows_ = reduced_.back() + 1 == std::ssize(region.shape);
    const RegionWriter sizes(spec, width_);
    items_ = sizes.extent(kept);
    length_ = sizes.extent(reduced_);
    in_registers_ =
        along_rows_ && length_.lower_bound() > 0 && length_.upper_bound() <= kMostThreads;
    add_variant(write(spec, kept, in_registers_ ? Sweep::None : Sweep::Loop));
    if (in_registers_ && length_.is_constant() && length_.constant() > 32 &&
        length_.constant() <= 8 * 32) {
      add_variant(write(spec, kept, Sweep::Warp));
      add_variant(write(spec, kept, Sweep::None, /*loops_over_items=*/true));
    }
  }

  /// A choice's `stages` are the rows that a lane goes through.
  std::vector<Choice> candidates(Symbols symbols) const override {
    if (variants() == 1) return {};
    std::vector<Choice> choices{{1}};
    for (const int rows : {2, 3, 4, 6}) {
      if (items_.evaluate(symbols) >= int64_t{4} * rows * multiprocessors_)
        choices.push_back({.variant = 2, .stages = rows});
    }
    return choices;
  }
  using RegionKernel::describe;
  std::string describe(const Choice& choice) const override {
    if (choice.variant == 2) return fmt::format("{} rows in turn", choice.stages);
    return choice.variant == 1 ? "a warp for each row" : "";
  }

  Launch bind(const Choice& choice, const Bindings& bindings) const override {
    const int64_t items = bindings(items_);
    const int64_t length = bindings(length_);
    if (items <= 0) return {};
    // Lanes enough to fill the GPU, as far as there is work for them.
    const int wanted =
        power_of_two_above(ceil_div(int64_t{multiprocessors_} * 1024, items), kMostThreads);
    Launch launch{.body = body(choice.variant).bind(bindings)};
    if (along_rows_) {
      launch.width =
          std::min(power_of_two_above(ceil_div(length, in_registers_ ? 1 : 4), kMostThreads),
                   std::max(wanted, 128));
      if (in_registers_ && length > 32) launch.width = static_cast<int>(round_up(length, 32));
      if (choice.variant == 1) launch.width = 32;
      launch.height = std::max(1, 128 / launch.width);
      launch.blocks = ceil_div(items, int64_t{launch.height} * std::max(choice.stages, 1));
      return launch;
    }
    launch.width = std::clamp(power_of_two_above(items / multiprocessors_ / 2, 32), 2, 32);
    const int most_threads = launch.width <= 4 ? kMostThreads : 256;
    launch.height = std::clamp(
        std::min(wanted, power_of_two_above(ceil_div(length, length > 256 ? 8 : 4), kMostThreads)),
        32 / launch.width, most_threads / launch.width);
    launch.blocks = ceil_div(items, launch.width);
    launch.shared_bytes = launch.width * launch.height / 32 * launch.width * width_ * 8;
    return launch;
  }

 private:
  /// How a lane goes through its points. A warp's loop is unrolled, so its loads are shared.
  enum class Sweep { None, Loop, Warp };

  Body write(const RegionSpec& spec, const std::vector<int>& kept, Sweep sweep,
             bool loops_over_items = false) const {
    const ir::Region& region = spec.region;
    RegionWriter writer(spec, width_);
    const auto write_item = [&] {
      for (const std::vector<int>& folds : fold_rounds(region))
        write_folds(writer, region, sweep, folds);
      write_stores(writer, region, sweep);
    };
    writer.block("void run() const", [&] {
      const char lane = along_rows_ ? 'x' : 'y';
      const char item = along_rows_ ? 'y' : 'x';
      // With a known number of lanes, a fold has no loop.
      std::string lanes = fmt::format("blockDim.{}", lane);
      if (in_registers_ && length_.is_constant() && length_.constant() > 32) {
        lanes = std::to_string(sweep == Sweep::Warp ? 32 : round_up(length_.constant(), 32));
      }
      writer.line("const int lane = threadIdx.{}, lanes = {};", lane, lanes);
      if (sweep == Sweep::Warp) writer.line("__builtin_assume(lane >= 0 && lane < 32);");
      writer.line("i64 item = i64(blockIdx.x) * blockDim.{0} + threadIdx.{0};", item);
      // Spare threads repeat the last one's loads, since all must reach the folds.
      writer.line("const i64 items = {}, length = {};", writer.size(items_), writer.size(length_));
      if (sweep == Sweep::None) writer.coordinates("least<i64>(lane, length - 1)", reduced_);
      if (loops_over_items) return for_each_item(writer, region, kept, write_item);
      writer.coordinates("least(item, items - 1)", kept);
      writer.define_constants(sweep == Sweep::None ? 0 : region.reduced);
      writer.line("await_inputs();");
      write_item();
    });
    return std::move(writer).finish();
  }

  /// Runs `body` for each of this thread's items, with the next one's loads in flight.
  static void for_each_item(RegionWriter& writer, const ir::Region& region,
                            const std::vector<int>& kept, const std::function<void()>& body) {
    writer.define_constants(~region.reduced);
    writer.line("await_inputs();");
    std::vector<int> loads;
    for (int index = 0; index < std::ssize(region.code); ++index) {
      if (writer.plain_load(index) != nullptr && !writer.is_defined(index)) loads.push_back(index);
    }
    writer.declare_loads("Loaded", loads);
    writer.block("const auto fetch = [&](i64 item) -> Loaded", [&] {
      writer.coordinates("least(item, items - 1)", kept);
      writer.return_loads(loads);
    });
    writer.line(";\nconst i64 step = gridDim.x * blockDim.y;\nLoaded next = fetch(item);");
    writer.block("#pragma unroll 1\nfor (; item - threadIdx.y < items; item += step)", [&] {
      writer.line(
          "const Loaded loaded = next;\nif (item + step < items) next = fetch(item + step);");
      writer.coordinates("least(item, items - 1)", kept);
      writer.unpack_loads("loaded", loads);
      body();
    });
  }

  /// Runs `body` at each of this lane's points, with `wanted` defined.
  void for_each_point(RegionWriter& writer, const ir::Region& region, Sweep sweep,
                      const std::vector<int>& wanted, const std::function<void()>& body) const {
    writer.define(wanted, [&](int index) {
      return sweep == Sweep::None || (writer.varying(index) & region.reduced) == 0;
    });
    if (sweep == Sweep::None) return writer.block("if (lane < length)", body);
    // Loads past the end repeat the last, so that four can be in flight with no branch between.
    const std::string loops =
        sweep == Sweep::Warp
            ? fmt::format("#pragma unroll\nfor (int turn = 0, first = lane; turn < {}; ++turn)",
                          ceil_div(length_.constant(), 32))
            : "#pragma unroll 1\nfor (i64 first = lane; first < length; first += 4 * lanes)\n"
              "#pragma unroll\nfor (int turn = 0; turn < 4; ++turn)";
    writer.block(loops, [&] {
      writer.line("const i64 at = first + turn * lanes;");
      writer.coordinates("least(at, length - 1)", reduced_);
      writer.define(wanted);
      writer.block("if (at < length)", body);
    });
  }

  void write_folds(RegionWriter& writer, const ir::Region& region, Sweep sweep,
                   const std::vector<int>& folds) const {
    const auto function = [&](int fold) {
      return function_name(std::get<ir::Instruction::Reduce>(region.code[fold].what).fn);
    };
    const auto partial = [&](int fold) {
      return fmt::format("f{}[{}]", fold, along_rows_ ? '0' : 'v');
    };
    std::vector<int> operands;
    for (const int fold : folds) {
      const std::string type = register_name(region.code[fold].dtype);
      writer.line("{} f{}[kWidth];", type, fold);
      writer.for_lanes(fmt::format("f{}[v] = identity<{}, {}>();", fold, function(fold), type));
      operands.push_back(region.code[fold].operands[0]);
    }
    for_each_point(writer, region, sweep, operands, [&] {
      for (const int fold : folds) {
        writer.for_lanes(fmt::format("if (v < count) {0} = exact<{1}>({0}, {2});", partial(fold),
                                     function(fold), writer.value(region.code[fold].operands[0])));
      }
    });
    for (const int fold : folds) {
      if (along_rows_) {
        writer.line("const auto r{0} = fold_row<{1}>(f{0}[0], lanes);", fold, function(fold));
      } else {
        writer.line("fold_column<{1}>(f{0});\nconst auto& r{0} = f{0}{2};", fold, function(fold),
                    writer.is_vector(fold) ? "" : "[0]");
      }
      writer.mark_defined(fold);
    }
  }

  void write_stores(RegionWriter& writer, const ir::Region& region, Sweep sweep) const {
    std::vector<ir::Store> once;
    std::vector<ir::Store> everywhere;
    for (const ir::Store& store : region.stores) {
      const bool still =
          std::ranges::all_of(reduced_, [&](int axis) { return store.to.at.strides[axis] == 0; });
      (still && (writer.varying(store.value) & region.reduced) == 0 ? once : everywhere)
          .push_back(store);
    }
    writer.line("if (item >= items) return;");
    writer.define(stored_values(once));
    writer.block("if (lane == 0)", [&] {
      for (const ir::Store& store : once) writer.store(store);
    });
    if (everywhere.empty()) return;
    for_each_point(writer, region, sweep, stored_values(everywhere), [&] {
      for (const ir::Store& store : everywhere) writer.store(store);
    });
  }

  int width_;
  int multiprocessors_;
  std::vector<int> reduced_;
  bool along_rows_ = false;
  bool in_registers_ = false;
  ir::Dim items_;
  ir::Dim length_;
};

}  // namespace

std::unique_ptr<const Kernel> make_reduction_kernel(const RegionSpec& spec, const GpuInfo& gpu) {
  return std::make_unique<ReductionKernel>(spec, gpu);
}

}  // namespace subito::cuda
