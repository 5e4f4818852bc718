#include "passes/schedule/regions.h"

#include <algorithm>

#include "passes/schedule/strides.h"

namespace subito::passes {

using namespace ir;

namespace {

/// `R` is `Region`, const or not.
template <class R, class Visit>
void for_each_affine(R& region, const Visit& visit) {
  for (auto& instruction : region.code) {
    if (auto* index = std::get_if<Affine>(&instruction.what)) visit(*index);
    if (auto* load = std::get_if<Access>(&instruction.what)) visit(load->at);
  }
  for (auto& store : region.stores) visit(store.to.at);
}

}  // namespace

bool is_reduced(const Region& region, int axis) {
  return axis >= 0 && axis < 32 && (region.reduced >> axis & 1) != 0;
}

bool scatters(const Region& region) {
  return !region.stores.empty() && !region.stores[0].to.lookups.empty();
}

bool has_anchor(const Step& step) { return !std::holds_alternative<std::monostate>(step.anchor); }

int add_instruction(Region& region, Instruction instruction) {
  const auto found = std::ranges::find(region.code, instruction);
  const auto position = static_cast<int>(found - region.code.begin());
  if (found == region.code.end()) region.code.push_back(std::move(instruction));
  return position;
}

void reindex(Region& region, const View& view) {
  for_each_affine(region, [&](Affine& at) { at = through(at, view); });
  uint32_t reduced = 0;
  for (size_t axis = 0; axis < view.axes.size(); ++axis) {
    if (is_reduced(region, view.axes[axis].source)) reduced |= uint32_t{1} << axis;
  }
  region.reduced = reduced;
  region.shape = shape_of(view);
}

bool can_join(const Region& region, int outer, int inner) {
  bool joins = is_reduced(region, outer) == is_reduced(region, inner);
  for_each_affine(region, [&](const Affine& at) {
    joins = joins && at.strides[outer] == at.strides[inner] * region.shape[inner];
  });
  return joins;
}

void coalesce(Region& region) {
  View view{Shape(region.shape.size()), {}};
  for (int axis = 0; axis < std::ssize(region.shape); ++axis) {
    const Dim& size = region.shape[axis];
    if (size == 1) continue;
    if (!view.axes.empty() && can_join(region, view.axes.back().source, axis)) {
      view.axes.back() = {view.axes.back().size * size, axis};
    } else {
      view.axes.push_back({size, axis});
    }
  }
  if (view.axes.empty()) view.axes.push_back({1});
  if (view.axes.size() != region.shape.size()) reindex(region, view);
}

}  // namespace subito::passes
