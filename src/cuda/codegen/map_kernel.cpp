// Kernels for regions that stand alone: a map over every point, or several side by side.
#include <algorithm>
#include <numeric>

#include "base/checked.h"
#include "base/dtype.h"
#include "base/text.h"
#include "cuda/codegen/planner.h"
#include "cuda/codegen/region_kernel.h"

namespace subito::cuda {
namespace {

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

}  // namespace

std::unique_ptr<const Kernel> make_region_kernel(const Planner& planner, const ir::Step& step,
                                                 bool bake) {
  if (step.copies_input) return make_side_by_side_kernel(planner, {&step, 1});
  RegionSpec spec(step, planner.buffers());
  spec.bake = bake;
  if (step.region.reduced != 0) return make_reduction_kernel(spec, planner.gpu());
  spec.merge_rows();
  return std::make_unique<MapKernel>(spec.region.shape, Map(spec, planner.options().deterministic));
}

std::unique_ptr<const Kernel> make_side_by_side_kernel(const Planner& planner,
                                                       std::span<const ir::Step> steps) {
  return std::make_unique<SideBySideKernel>(planner, steps);
}

}  // namespace subito::cuda
