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

void renumber(Access& access, const std::vector<int>& positions) {
  for (Access::Lookup& lookup : access.lookups) lookup.index = positions[lookup.index];
}

std::vector<bool> live_instructions(const Region& region) {
  std::vector<bool> live(region.code.size());
  const auto keep_indices = [&](const Access& access) {
    for (const Access::Lookup& lookup : access.lookups) live[lookup.index] = true;
  };
  for (const Store& store : region.stores) {
    live[store.value] = true;
    keep_indices(store.to);
  }
  for (size_t i = live.size(); i-- > 0;) {
    if (!live[i]) continue;
    for (const int operand : region.code[i].operands) live[operand] = true;
    if (const auto* load = std::get_if<Access>(&region.code[i].what)) keep_indices(*load);
  }
  return live;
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

void renumber(Instruction& instruction, const std::vector<int>& positions) {
  for (int& operand : instruction.operands) operand = positions[operand];
  if (auto* load = std::get_if<Access>(&instruction.what)) renumber(*load, positions);
}

void renumber(Store& store, const std::vector<int>& positions) {
  store.value = positions[store.value];
  renumber(store.to, positions);
}

void drop_dead_code(Region& region) {
  const std::vector<bool> live = live_instructions(region);
  std::vector<int> positions(live.size());
  std::vector<Instruction> code;
  code.reserve(std::count(live.begin(), live.end(), true));
  bool folds = false;
  for (size_t i = 0; i < live.size(); ++i) {
    if (!live[i]) continue;
    positions[i] = static_cast<int>(code.size());
    renumber(code.emplace_back(std::move(region.code[i])), positions);
    folds |= std::holds_alternative<Instruction::Reduce>(code.back().what);
  }
  region.code = std::move(code);
  for (Store& store : region.stores) renumber(store, positions);
  if (!folds) region.reduced = 0;
}

void for_each_access(Region& region, const std::function<void(Access&)>& visit) {
  for (Instruction& instruction : region.code) {
    if (auto* load = std::get_if<Access>(&instruction.what)) visit(*load);
  }
  for (Store& store : region.stores) visit(store.to);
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
