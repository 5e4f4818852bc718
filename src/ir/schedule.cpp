#include "ir/schedule.h"

#include <algorithm>
#include <bit>
#include <iterator>

namespace subito::ir {
namespace {

uint32_t moving_axes(const Affine& at) {
  uint32_t axes = 0;
  for (size_t axis = 0; axis < at.strides.size(); ++axis) {
    if (at.strides[axis] != 0) axes |= 1U << axis;
  }
  return axes;
}

std::vector<int> without_repeats(std::vector<int> buffers) {
  std::ranges::sort(buffers);
  buffers.erase(std::unique(buffers.begin(), buffers.end()), buffers.end());
  return buffers;
}

}  // namespace

bool Instruction::Literal::operator==(const Literal& other) const {
  return std::bit_cast<uint64_t>(real) == std::bit_cast<uint64_t>(other.real) &&
         integer == other.integer;
}

std::vector<uint32_t> varying_axes(const Region& region) {
  std::vector<uint32_t> varying;
  varying.reserve(region.code.size());
  for (const Instruction& instruction : region.code) {
    uint32_t axes = 0;
    for (const int operand : instruction.operands) axes |= varying[static_cast<size_t>(operand)];
    if (std::holds_alternative<Instruction::Anchor>(instruction.what)) {
      axes = (1U << region.shape.size()) - 1;
    } else if (std::holds_alternative<Instruction::Reduce>(instruction.what)) {
      axes &= ~region.reduced;
    } else if (const auto* at = std::get_if<Affine>(&instruction.what)) {
      axes = moving_axes(*at);
    } else if (const auto* load = std::get_if<Access>(&instruction.what)) {
      axes = moving_axes(load->at);
      for (const auto& lookup : load->lookups) axes |= varying[static_cast<size_t>(lookup.index)];
    }
    varying.push_back(axes);
  }
  return varying;
}

std::vector<int> buffers_read(const Step& step) {
  std::vector<int> buffers;
  buffers.reserve(step.operands.size());
  for (const Strided& operand : step.operands) buffers.push_back(operand.buffer);
  for (const Instruction& instruction : step.region.code) {
    if (const auto* load = std::get_if<Access>(&instruction.what)) buffers.push_back(load->buffer);
  }
  for (const Step& part : step.absorbed) {
    std::ranges::copy(buffers_read(part), std::back_inserter(buffers));
  }
  return without_repeats(std::move(buffers));
}

std::vector<int> buffers_written(const Step& step) {
  std::vector<int> buffers;
  if (step.result) buffers.push_back(step.result->buffer);
  for (const Store& store : step.region.stores) buffers.push_back(store.to.buffer);
  for (const Step& part : step.absorbed) {
    std::ranges::copy(buffers_written(part), std::back_inserter(buffers));
  }
  return without_repeats(std::move(buffers));
}

std::vector<Dim> symbolic_dims(const Step& step) {
  std::vector<Dim> dims;
  const auto add = [&](const std::vector<Dim>& more) {
    std::ranges::remove_copy_if(more, std::back_inserter(dims), &Dim::is_constant);
  };
  const auto add_affine = [&](const Affine& at) {
    add({at.offset});
    add(at.strides);
  };
  const auto add_access = [&](const Access& access) {
    add_affine(access.at);
    for (const Access::Lookup& lookup : access.lookups) add({lookup.extent, lookup.stride});
  };
  add({step.condition});
  add(step.region.shape);
  if (step.result) add(step.result->shape);
  for (const Strided& operand : step.operands) {
    add(operand.shape);
    add_affine(operand.at);
  }
  for (const Instruction& instruction : step.region.code) {
    if (const auto* load = std::get_if<Access>(&instruction.what)) add_access(*load);
    if (const auto* index = std::get_if<Affine>(&instruction.what)) add_affine(*index);
  }
  for (const Store& store : step.region.stores) add_access(store.to);
  std::visit(
      [&](const auto& anchor) {
        if constexpr (requires { anchor.window; }) {
          for (const WindowAxis& axis : anchor.window) add({axis.pad_before, axis.pad_after});
        } else if constexpr (requires { anchor.causal_offset; }) {
          add({anchor.causal_offset.value_or(0)});
        }
      },
      step.anchor);
  for (const Step& part : step.absorbed) add(symbolic_dims(part));
  return dims;
}

std::vector<InPlace> in_place_updates(const Schedule& schedule) {
  std::vector<InPlace> updates;
  const auto add = [&](const Step& step) {
    if (step.copies_input) updates.push_back({*step.copies_input, step.region.stores[0].to.buffer});
  };
  for (const Step& step : schedule.steps) {
    add(step);
    std::ranges::for_each(step.absorbed, add);
  }
  return updates;
}

}  // namespace subito::ir
