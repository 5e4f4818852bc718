#include "ir/region_code.h"

#include <algorithm>

namespace subito::ir {
namespace {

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

}  // namespace subito::ir
