#include "cuda/codegen/attention_masks.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/checked.h"
#include "cuda/codegen/dense_kernel.h"

namespace subito::cuda {
namespace {

bool is_dense_map(const ir::Step& step, const ir::Buffer& buffer) {
  const ir::Region& region = step.region;
  if (!std::holds_alternative<std::monostate>(step.anchor) || region.reduced != 0 ||
      region.stores.size() != 1)
    return false;
  const ir::Access& to = region.stores[0].to;
  const ir::Shape dense = ir::dense_strides(region.shape);
  for (size_t axis = 0; axis < dense.size(); ++axis) {
    if (region.shape[axis] != 1 && to.at.strides[axis] != dense[axis]) return false;
  }
  return to.lookups.empty() && to.at.offset == 0 && ir::product(region.shape) == buffer.elements;
}

/// Whether it has whole rows, and differs from query to query and from head to head.
bool is_full_size(const ir::Strided& mask) {
  const auto has_whole_rows = [&](const ir::Dim& stride) {
    return stride == 0 || exact_div(stride, mask.shape[3]).has_value();
  };
  const std::vector<ir::Dim>& strides = mask.at.strides;
  return mask.at.offset == 0 && strides[3] == 1 && strides[2] != 0 &&
         (strides[1] != 0 || mask.shape[1] == 1) && mask.shape[3] != 0 &&
         std::ranges::all_of(std::span(strides).first(3), has_whole_rows);
}

/// Whether what `early` reads is still the same after these steps.
bool can_wait(const ir::Step& early, std::span<const ir::Step> steps) {
  const std::vector<int> read = ir::buffers_read(early);
  return std::ranges::none_of(steps, [&](const ir::Step& step) {
    std::vector<int> changed = ir::buffers_written(step);
    if (step.copies_input) changed.push_back(*step.copies_input);
    return std::ranges::find_first_of(read, changed) != read.end();
  });
}

}  // namespace

void absorb_mask_formulas(ir::Schedule& schedule) {
  std::vector<ir::Step>& steps = schedule.steps;
  std::vector<int> users(schedule.buffers.size());
  std::vector<size_t> last_writer(users.size());
  for (size_t index = 0; index < steps.size(); ++index) {
    for (const int buffer : ir::buffers_read(steps[index])) ++users[buffer];
    for (const int buffer : ir::buffers_written(steps[index]))
      ++users[buffer], last_writer[buffer] = index;
  }
  for (size_t index = 0; index < steps.size(); ++index) {
    ir::Step& step = steps[index];
    const auto* attention = std::get_if<ir::Attention>(&step.anchor);
    if (attention == nullptr || !attention->has_mask(step.operands.size())) continue;
    const ir::Strided& mask = step.operands[3];
    const ir::Buffer& buffer = schedule.buffers[mask.buffer];
    const size_t writer = last_writer[mask.buffer];
    const auto is_mask = [&](const ir::Strided& operand) { return operand.buffer == mask.buffer; };
    if (buffer.kind != ir::Buffer::Kind::Temporary || users[mask.buffer] != 2 ||
        std::ranges::count_if(step.operands, is_mask) > 1 ||
        std::ranges::count(ir::buffers_read({.region = step.region}), mask.buffer) > 0 ||
        !is_full_size(mask) || !is_dense_map(steps[writer], buffer) ||
        !can_wait(steps[writer], std::span(steps).subspan(writer + 1, index - writer - 1)) ||
        !write_mask_formula(steps[writer], schedule.buffers, mask.shape[3])) {
      continue;
    }
    absorb_origins(step, steps[writer]);
    step.absorbed.push_back(std::exchange(steps[writer], {}));
    schedule.buffers[mask.buffer].elements = 0;
  }
  std::erase_if(steps,
                [](const ir::Step& step) { return !step.result && step.region.stores.empty(); });
}

std::optional<Body> write_mask_formula(const ir::Step& map, const std::vector<ir::Buffer>& buffers,
                                       const ir::Dim& keys) {
  const RegionSpec spec(map, buffers);
  const ir::Shape& shape = spec.region.shape;
  size_t row_axes = shape.size() - 1;
  while (row_axes > 0 && ir::product(std::span(shape).subspan(row_axes)) != keys) --row_axes;
  if (ir::product(std::span(shape).subspan(row_axes)) != keys) return std::nullopt;
  std::vector<int> axes(shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  RegionWriter writer(spec, 1);
  writer.block("float at(i64 row, unsigned key) const", [&] {
    writer.coordinates("row", std::span(axes).first(row_axes));
    writer.coordinates("i64(key)", std::span(axes).subspan(row_axes));
    writer.define(stored_values(spec.region.stores));
    writer.line("{{ constexpr int v = 0; return {}; }}", writer.value(spec.region.stores[0].value));
  });
  Body body = std::move(writer).finish();
  return body.words.size() <= kMostMaskWords ? std::optional(std::move(body)) : std::nullopt;
}

ir::Strided plan_visible_keys(Planner& planner, const ir::Step& attention) {
  const ir::Strided mask = attention.operands[3];
  for (const auto& [earlier, ranges] : planner.visible_keys) {
    if (earlier.buffer == mask.buffer && earlier.at == mask.at && earlier.shape == mask.shape)
      return ranges;
  }
  ir::Shape moving;
  for (size_t axis = 0; axis < 3; ++axis)
    moving.push_back(mask.at.strides[axis] == 0 ? 1 : mask.shape[axis]);
  const ir::Dim rows = ir::product(moving);
  ir::Strided ranges{
      planner.add_scratch(DType::Int64, rows), moving, {0, ir::dense_strides(moving)}};
  for (size_t axis = 0; axis < 3; ++axis) {
    if (moving[axis] == 1) ranges.at.strides[axis] = 0;
  }
  constexpr int kThreads = 128;
  const DenseArray first(planner, mask);
  const auto bind = [=](const Bindings& bindings) {
    if (!skips_hidden_keys(bindings(mask.shape[2]), bindings(mask.shape[3]))) return Launch{};
    const std::vector<ir::Dim>& strides = mask.at.strides;
    Launch launch{.blocks = ceil_div(bindings(rows), kThreads / 32), .width = kThreads};
    launch.set_problem(VisibleKeysProblem{
        {first(bindings), bindings(strides[0]), bindings(strides[1]), bindings(strides[2])},
        static_cast<int*>(bindings.pointer(ranges.buffer)),
        bindings(rows),
        divisor(bindings(moving[2])),
        divisor(bindings(moving[1])),
        checked_int(bindings(mask.shape[3]))});
    return launch;
  };
  const std::string call = fmt::format("visible_keys<{}>(p);", memory_type(planner.dtype(mask)));
  add_dense_kernel(planner, {.operands = {mask}, .result = ranges, .origins = attention.origins},
                   {}, {"visible_keys", "VisibleKeysProblem", call, kThreads, bind});
  return planner.visible_keys.emplace_back(mask, ranges).second;
}

}  // namespace subito::cuda
