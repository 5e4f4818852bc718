// Kernels for regions that stand alone: a map over every point, or folds along rows or columns.
#include <algorithm>
#include <bit>
#include <numeric>

#include "base/checked.h"
#include "base/dtype.h"
#include "base/text.h"
#include "cuda/codegen/planner.h"
#include "cuda/codegen/region_writer.h"

namespace subito::cuda {
namespace {

constexpr int kMapThreads = 256;
constexpr int kMostThreads = 1024;

int power_of_two_above(int64_t value, int limit) {
  return static_cast<int>(
      std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(value, 1, limit))));
}

class RegionKernel : public Kernel {
 public:
  std::string source(int variant) const override {
    return fmt::format(R"(#include "cuda/kernels/region.cuh"
using namespace subito::cuda;
{}
extern "C" __global__ void __launch_bounds__({}) run(const __grid_constant__ Argument argument) {{
const Body& body = argument;
body.run();
publish_extremes(body);
}}
)",
                       bodies_[variant].source, variant == 0 ? most_threads_ : kMapThreads);
  }

  std::string describe(Symbols symbols) const override {
    return fmt::format("{} {}", name_, to_string(ir::evaluate(shape_, symbols)));
  }

 protected:
  RegionKernel(const char* name, ir::Shape shape, int most_threads)
      : name_(name), shape_(std::move(shape)), most_threads_(most_threads) {}

  void add_variant(Body body) { bodies_.push_back(std::move(body)); }
  const Body& body(int variant = 0) const { return bodies_[variant]; }
  int variants() const { return static_cast<int>(bodies_.size()); }

 private:
  const char* name_;
  ir::Shape shape_;
  int most_threads_;
  std::vector<Body> bodies_;
};

/// In a transposing copy, neighbouring threads go along the axis that is contiguous in the
/// source. Each still stores a whole vector.
std::vector<int> thread_order(const RegionSpec& spec) {
  std::vector<int> axes(spec.region.shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  int across = -1;
  for (const ir::Instruction& instruction : spec.region.code) {
    const auto* load = std::get_if<ir::Access>(&instruction.what);
    if (load == nullptr || !load->lookups.empty() || !spec.bake) continue;
    const std::vector<ir::Dim>& strides = load->at.strides;
    const auto unit = std::ranges::find(strides, ir::Dim(1));
    if (unit == strides.end() || strides.back() == 0 || strides.back() == 1) continue;
    across = static_cast<int>(unit - strides.begin());
  }
  if (across >= 0 && spec.region.shape[across].upper_bound() >= 8) {
    std::rotate(axes.begin() + across, axes.begin() + across + 1, axes.end());
  }
  return axes;
}

/// A thread for each vector. For a scatter that must be `ordered`, a thread instead goes through
/// all the points that may store to the same places.
struct Map {
  Map(const RegionSpec& spec, bool ordered) {
    RegionWriter writer(spec, spec.vector_width());
    std::vector<int> axes;
    std::vector<int> in_order;
    for (const int axis : thread_order(spec)) {
      const ir::Access& to = spec.region.stores.at(0).to;
      (ordered && !to.lookups.empty() && to.at.strides[axis] == 0 ? in_order : axes)
          .push_back(axis);
    }
    threads = writer.extent(axes);
    const auto write_point = [&] {
      writer.define(stored_values(spec.region.stores));
      for (const ir::Store& store : spec.region.stores) writer.store(store);
    };
    writer.block("void run(i64 block = blockIdx.x) const", [&] {
      writer.line("const i64 thread = block * blockDim.x + threadIdx.x;");
      writer.line("if (thread >= {}) return;", writer.size(threads));
      writer.coordinates("thread", axes);
      writer.define_constants(in_order.empty() ? 0 : ~0U);
      writer.line("await_inputs();");
      if (in_order.empty()) return write_point();
      writer.block(
          fmt::format("for (i64 at = 0; at < {}; ++at)", writer.size(writer.extent(in_order))),
          [&] {
            writer.coordinates("at", in_order);
            write_point();
          });
    });
    body = std::move(writer).finish();
  }

  Body body;
  ir::Dim threads;
};

class MapKernel : public RegionKernel {
 public:
  MapKernel(const ir::Shape& shape, Map map)
      : RegionKernel("map", shape, kMapThreads), threads_(std::move(map.threads)) {
    add_variant(std::move(map.body));
  }

  Launch bind(const Choice& /*choice*/, const Bindings& bindings) const override {
    const int64_t threads = bindings(threads_);
    const int width = threads < 32768 ? kMapThreads / 2 : kMapThreads;
    return {.blocks = ceil_div(threads, width), .width = width, .body = body().bind(bindings)};
  }

 private:
  ir::Dim threads_;
};

/// Each map has a range of the blocks.
class SideBySideKernel : public Kernel {
 public:
  SideBySideKernel(const Planner& planner, std::span<const ir::Step> steps) {
    for (const ir::Step& step : steps) {
      RegionSpec spec(step, planner.buffers());
      spec.merge_rows();
      parts_.push_back({Map(spec, planner.options().deterministic), step.copies_input,
                        step.region.stores[0].to.buffer});
    }
  }

  std::string source(int /*variant*/) const override {
    std::string bodies;
    std::string members;
    std::string calls;
    for (size_t i = 0; i < parts_.size(); ++i) {
      bodies += fmt::format("namespace part{} {{\n{}}}\n", i, parts_[i].map.body.source);
      members += fmt::format("i64 blocks{0}; part{0}::Body body{0};\n", i);
      calls += fmt::format(
          "if (block < parts.blocks{0}) return parts.body{0}.run(block);\nblock -= "
          "parts.blocks{0};\n",
          i);
    }
    return fmt::format(R"(#include "cuda/kernels/region.cuh"
using namespace subito::cuda;
{}struct Parts {{
{}}};
extern "C" __global__ void __launch_bounds__({}) run(const __grid_constant__ Parts parts) {{
i64 block = blockIdx.x;
let_next_start();
{}}}
)",
                       bodies, members, kThreads, calls);
  }

  std::string describe(Symbols symbols) const override {
    return "maps " + join(parts_, " ", [&](const Part& part) {
             return std::to_string(part.map.threads.evaluate(symbols));
           });
  }

  Launch bind(const Choice& /*choice*/, const Bindings& bindings) const override {
    Launch launch{.width = kThreads};
    for (const Part& part : parts_) {
      const bool is_in_place =
          part.copied && bindings.addresses[*part.copied] == bindings.addresses[part.target];
      const int64_t blocks = is_in_place ? 0 : ceil_div(bindings(part.map.threads), kThreads);
      launch.blocks += blocks;
      launch.body.push_back(blocks);
      std::ranges::copy(part.map.body.bind(bindings), std::back_inserter(launch.body));
    }
    return launch;
  }

 private:
  static constexpr int kThreads = 128;
  struct Part {
    Map map;
    std::optional<int> copied;
    int target;
  };
  std::vector<Part> parts_;
};

/// Each item, a point of the kept axes, has lanes that share out the reduced axes. They lie along x
/// if the last axis is reduced, and else along y. Folds that depend on each other take a loop each,
/// unless every lane has just one vector, which then stays in registers. For tuning, a row of a few
/// vectors for each of a warp's lanes has a second variant, which needs no barrier.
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
    }
  }

  std::vector<Choice> candidates(Symbols /*symbols*/) const override {
    return variants() > 1 ? std::vector<Choice>{{1}} : std::vector<Choice>();
  }
  using RegionKernel::describe;
  std::string describe(const Choice& choice) const override {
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
      launch.blocks = ceil_div(items, launch.height);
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

  Body write(const RegionSpec& spec, const std::vector<int>& kept, Sweep sweep) const {
    const ir::Region& region = spec.region;
    RegionWriter writer(spec, width_);
    writer.block("void run() const", [&] {
      const char lane = along_rows_ ? 'x' : 'y';
      const char item = along_rows_ ? 'y' : 'x';
      writer.line("const int lane = threadIdx.{}, lanes = {};", lane,
                  sweep == Sweep::Warp ? "32" : fmt::format("blockDim.{}", lane));
      if (sweep == Sweep::Warp) writer.line("__builtin_assume(lane >= 0 && lane < 32);");
      writer.line("const i64 item = i64(blockIdx.x) * blockDim.{0} + threadIdx.{0};", item);
      // Spare threads repeat the last one's loads, since all must reach the folds.
      writer.line("const i64 items = {}, length = {};", writer.size(items_), writer.size(length_));
      writer.coordinates("least(item, items - 1)", kept);
      if (sweep == Sweep::None) writer.coordinates("least<i64>(lane, length - 1)", reduced_);
      writer.define_constants(sweep == Sweep::None ? 0 : region.reduced);
      writer.line("await_inputs();");
      for (const std::vector<int>& folds : fold_rounds(region))
        write_folds(writer, region, sweep, folds);
      write_stores(writer, region, sweep);
    });
    return std::move(writer).finish();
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

std::unique_ptr<const Kernel> make_region_kernel(const Planner& planner, const ir::Step& step,
                                                 bool bake) {
  if (step.copies_input) return make_side_by_side_kernel(planner, {&step, 1});
  RegionSpec spec(step, planner.buffers());
  spec.bake = bake;
  if (step.region.reduced != 0) return std::make_unique<ReductionKernel>(spec, planner.gpu());
  spec.merge_rows();
  return std::make_unique<MapKernel>(spec.region.shape, Map(spec, planner.options().deterministic));
}

std::unique_ptr<const Kernel> make_side_by_side_kernel(const Planner& planner,
                                                       std::span<const ir::Step> steps) {
  return std::make_unique<SideBySideKernel>(planner, steps);
}

}  // namespace subito::cuda
