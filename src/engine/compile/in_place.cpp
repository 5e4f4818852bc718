#include "engine/compile/in_place.h"

#include <algorithm>

namespace subito::engine {
namespace {

bool has(std::span<const Slot> slots, Slot slot) {
  return std::ranges::find(slots, slot) != slots.end();
}

bool has_other_reader(const Block& main, Slot input, Slot result) {
  return has(main.outputs, input) || std::ranges::any_of(main.code, [&](const Command& command) {
           if (command.body && has(command.node->reads(), input)) return true;
           return has(command.inputs, input) && !has(command.outputs, result) &&
                  !command.node->is("Shape") && !command.node->is("Size");
         });
}

}  // namespace

void allow_updates_in_place(const Block& main, Variant& variant) {
  std::vector<Result*> computed;
  for (Result& result : variant.results) {
    if (std::holds_alternative<Result::Computed>(result.how)) computed.push_back(&result);
  }
  const ir::Schedule& schedule = variant.program->schedule();
  for (const ir::InPlace& update : ir::in_place_updates(schedule)) {
    const Slot* input = std::get_if<Slot>(&variant.feeds[schedule.buffers[update.input].index]);
    Result& result = *computed[schedule.buffers[update.output].index];
    if (input != nullptr && has(main.inputs, *input) &&
        !has_other_reader(main, *input, result.slots[0])) {
      std::get<Result::Computed>(result.how).replaces = *input;
    }
  }
}

}  // namespace subito::engine
