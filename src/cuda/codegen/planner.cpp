#include "cuda/codegen/planner.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/overloaded.h"
#include "cuda/codegen/attention_masks.h"
#include "cuda/codegen/cache_use.h"
#include "cuda/codegen/dense_kernel.h"
#include "cuda/codegen/extremes.h"

namespace subito::cuda {
namespace {

bool is_depthwise(const ir::Conv& conv, const ir::Step& step, DType dtype) {
  const ir::Shape& weights = step.operands[1].shape;
  const bool floats = ir::in_float32_family(dtype) || dtype == DType::Float64;
  return floats && !conv.transposed && weights[0] != 1 && weights[1] == 1 && weights[2] == 1;
}

bool has_constant_sizes(const ir::Region& region) {
  const auto& load = std::get<ir::Access>(region.code.back().what);
  return ir::constant_shape(region.shape) && ir::constant_shape(load.at.strides) &&
         load.at.offset.is_constant() && std::ranges::all_of(load.lookups, [](const auto& lookup) {
           return lookup.extent.is_constant() && lookup.stride.is_constant();
         });
}

}  // namespace

Planner::Planner(KernelPlan& plan, const PlanOptions& options, std::span<const ir::Step> steps)
    : plan_(plan), options_(options), readers_(plan.schedule.buffers.size()) {
  for (const ir::Step& step : steps) {
    for (const int buffer : ir::buffers_read(step)) ++readers_[buffer];
  }
}

int Planner::add_scratch(DType dtype, const ir::Dim& elements) {
  plan_.schedule.buffers.push_back({ir::Buffer::Kind::Temporary, dtype, elements});
  return static_cast<int>(buffers().size()) - 1;
}

int Planner::add_weight_scratch(DType dtype, int64_t elements, const ir::Dim& condition) {
  const int buffer = add_scratch(dtype, condition * elements);
  weight_scratch_[buffer] = condition;
  return buffer;
}

bool Planner::extend_weights(int buffer, int64_t elements) {
  ir::Dim& held = plan_.schedule.buffers[buffer].elements;
  if (const auto scratch = weight_scratch_.find(buffer); scratch != weight_scratch_.end()) {
    held = scratch->second * std::max(held.upper_bound(), elements);
    return true;
  }
  if (is_constant(buffer)) held = max(held, elements);
  return is_constant(buffer);
}

ir::Region Planner::gather(const ir::Strided& source, const std::vector<CopyAxis>& axes) const {
  ir::Region region;
  ir::Access load{source.buffer, {source.at.offset, {}}, {}, ir::OutOfRange::Skip};
  for (size_t a = 0; a < axes.size(); ++a) {
    const bool padded = axes[a].present && *axes[a].present != axes[a].size;
    region.shape.push_back(axes[a].size);
    load.at.strides.push_back(padded ? 0 : axes[a].stride);
    if (!padded) continue;
    ir::Affine coordinate{0, ir::Shape(axes.size(), 0)};
    coordinate.strides[a] = 1;
    load.lookups.push_back(
        {static_cast<int>(region.code.size()), *axes[a].present, axes[a].stride});
    region.code.push_back({coordinate, DType::Int64});
  }
  region.code.push_back({load, dtype(source)});
  return region;
}

int Planner::add_copy(ir::Region region) {
  const int source = std::get<ir::Access>(region.code.back().what).buffer;
  const bool at_load =
      is_constant(source) && !setup_results_.contains(source) && has_constant_sizes(region);
  for (auto [it, end] = setups_of_source_.equal_range(source); at_load && it != end; ++it) {
    const ir::Region& earlier = plan_.setup_steps[it->second].region;
    if (earlier.shape == region.shape && earlier.code == region.code)
      return earlier.stores[0].to.buffer;
  }
  const int copy = add_scratch(region.code.back().dtype, ir::product(region.shape));
  region.stores = {
      {static_cast<int>(region.code.size()) - 1, {copy, {0, ir::dense_strides(region.shape)}}}};
  ir::Step step{.region = std::move(region)};
  auto kernel = make_region_kernel(*this, step, /*bake=*/!at_load);
  if (at_load) {
    plan_.schedule.buffers[copy].kind = ir::Buffer::Kind::Constant;
    setup_results_.insert(copy);
    setups_of_source_.emplace(source, plan_.setup_steps.size());
    plan_.setup_steps.push_back(std::move(step));
    plan_.setup_kernels.push_back(std::move(kernel));
  } else {
    add(std::move(step), std::move(kernel));
  }
  return copy;
}

bool Planner::has_aligned_rows(const ir::Strided& x, size_t inner, size_t first_moving) const {
  const auto unit = static_cast<int64_t>(16 / element_size(dtype(x)));
  for (size_t axis = 0; axis < x.shape.size(); ++axis) {
    const ir::Dim& stride = x.at.strides[axis];
    if (x.shape[axis] == 1 || (stride == 0 && axis < first_moving)) continue;
    // A stride is a product of sizes and a step, so the example shows its sign.
    const bool fits = axis == inner
                          ? stride == 1
                          : stride.is_multiple_of(unit) && stride.evaluate(examples()) > 0;
    if (!fits) return false;
  }
  // A row's last load may be partial, but must still lie inside the buffer.
  return x.at.offset.is_multiple_of(unit) &&
         (x.shape[inner].is_multiple_of(unit) || buffers()[x.buffer].elements.is_multiple_of(unit));
}

ir::Strided Planner::with_aligned_rows(const ir::Strided& x, size_t first_moving) {
  const bool fits = has_aligned_rows(x, x.shape.size() - 1, first_moving);
  return fits ? x : copy_with_aligned_rows(x, first_moving);
}

ir::Strided Planner::copy_with_aligned_rows(const ir::Strided& x, size_t first_moving) {
  const auto unit = static_cast<int64_t>(16 / element_size(dtype(x)));
  std::vector<CopyAxis> axes;
  ir::Shape stored;
  for (size_t axis = 0; axis < x.shape.size(); ++axis) {
    const bool repeats = axis < first_moving && x.at.strides[axis] == 0;
    stored.push_back(repeats ? 1 : x.shape[axis]);
    axes.push_back({stored.back(), x.at.strides[axis]});
  }
  stored.back() = ceil_div(x.shape.back(), unit) * unit;
  axes.back() = {stored.back(), x.at.strides.back(), x.shape.back()};
  ir::Strided copy{add_copy(gather(x, axes)), x.shape, {0, ir::dense_strides(stored)}};
  for (size_t axis = 0; axis < first_moving; ++axis) {
    if (stored[axis] == 1) copy.at.strides[axis] = 0;
  }
  return copy;
}

void Planner::add(ir::Step step, std::unique_ptr<const Kernel> kernel) {
  plan_.schedule.steps.push_back(std::move(step));
  plan_.kernels.push_back(std::move(kernel));
}

void Planner::add(ir::Step step) {
  const auto with = [&](std::unique_ptr<const Kernel> kernel) {
    add(std::move(step), std::move(kernel));
  };
  const Overloaded plan{[&](std::monostate) { with(make_region_kernel(*this, step)); },
                        [&](const ir::MatMul&) { with(make_gemm_kernel(*this, step)); },
                        [](const ir::QuantizedMatMul&) {
                          ensure(false, "packed weights are planned with their twins");
                        },
                        [&](const ir::Conv& conv) {
                          const bool is_window = is_depthwise(conv, step, dtype(step.operands[0]));
                          with((is_window ? make_window_kernel : make_gemm_kernel)(*this, step));
                        },
                        [&](const ir::Pool&) { with(make_window_kernel(*this, step)); },
                        [&](const ir::Attention&) { with(make_attention_kernel(*this, step)); },
                        [&](const ir::Recurrent&) { with(make_recurrent_kernel(*this, step)); },
                        [&](const ir::Sort&) { plan_sort(*this, step); },
                        [&](const ir::Scan&) { plan_scan(*this, step); },
                        [&](const ir::Nms&) { plan_nms(*this, step); },
                        [&](const ir::RoiAlign&) { plan_roi_align(*this, step); },
                        [&](const ir::Fft&) { plan_fft(*this, step); }};
  std::visit(plan, step.anchor);
}

ir::Step Planner::add_if(const ir::Dim& condition, ir::Step step) {
  std::vector<ir::Step>& steps = plan_.schedule.steps;
  const size_t first = steps.size();
  add(std::move(step));
  for (ir::Step& added : std::span(steps).subspan(first)) added.condition = condition;
  return steps.back();
}

void absorb_origins(ir::Step& step, const ir::Step& absorbed) {
  for (const auto& origin : absorbed.origins) {
    if (std::ranges::count(step.origins, origin) == 0) step.origins.push_back(origin);
  }
}

KernelPlan plan_kernels(ir::Schedule schedule, const PlanOptions& options) {
  if (!options.for_library) {
    find_extremes_in_producers(schedule);
    absorb_mask_formulas(schedule);
  }
  std::vector<ir::Step> steps = std::exchange(schedule.steps, {});
  KernelPlan plan{std::move(schedule)};
  plan.has_exact_sizes = options.for_library;
  Planner planner(plan, options, steps);
  for (std::span<ir::Step> rest = steps; !rest.empty();) {
    size_t planned = plan_weight_matmul(planner, rest);
    if (planned == 0) planned = plan_cache_update(planner, rest);
    if (planned == 0) planned = plan_squeeze_excitation(planner, rest);
    if (planned == 0) planner.add(std::move(rest[0]));
    rest = rest.subspan(std::max<size_t>(planned, 1));
  }
  // A library may write its result before it has read a residual.
  if (!options.for_library) overwrite_operands(plan.schedule);
  plan.cache_uses = plan_cache_use(plan);
  return plan;
}

}  // namespace subito::cuda
