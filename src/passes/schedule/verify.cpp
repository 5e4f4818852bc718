// Checks the contracts of ir/schedule.h. Bounds are checked at the example's sizes.
#include <algorithm>
#include <bit>

#include "base/checked.h"
#include "base/dtype.h"
#include "passes/schedule/regions.h"
#include "passes/schedule/scheduler.h"

namespace subito::passes {

using namespace ir;

namespace {

bool has_unit_stride(const Strided& operand, size_t axis) {
  return operand.shape[axis] == 1 || operand.at.strides[axis] == 1;
}

bool is_dense(const Strided& operand) {
  return operand.at == Affine{0, dense_strides(operand.shape)};
}

void check_window(const Step& step, const std::vector<WindowAxis>& window, const Dim& channels) {
  const Strided& x = step.operands[0];
  Shape shape{x.shape[0]};
  for (const WindowAxis& axis : window) shape.push_back(axis.output);
  shape.push_back(channels);
  ensure(has_unit_stride(x, 1), "a window slides over channels-last data");
  ensure(step.region.shape == shape, "a window's epilogue runs over its result, channels last");
}

void check_anchor(const Step& step) {
  const std::vector<Strided>& operands = step.operands;
  const bool is_product = std::holds_alternative<MatMul>(step.anchor);
  if (const auto* conv = std::get_if<Conv>(&step.anchor)) {
    check_window(step, conv->window, operands[1].shape[0] * operands[1].shape[1]);
  } else if (const auto* pool = std::get_if<Pool>(&step.anchor)) {
    check_window(step, pool->window, operands[0].shape[1]);
  } else if (std::holds_alternative<QuantizedMatMul>(step.anchor)) {
    ensure(has_unit_stride(operands[0], 1) &&
               std::all_of(operands.begin() + 1, operands.end(), is_dense) &&
               step.region.shape == Shape{operands[0].shape[0], operands[1].shape[0]},
           "a quantised product reads whole rows, and its epilogue runs over its result");
  } else if (is_product || std::holds_alternative<Attention>(step.anchor)) {
    Shape shape = operands[0].shape;
    for (size_t i = 0; i < (is_product ? 1U : 3U); ++i) {
      ensure(has_unit_stride(operands[i], shape.size() - 1), "a product's rows are contiguous");
    }
    shape.back() = operands[is_product ? 1 : 2].shape.back();
    ensure(step.region.shape == shape, "a product's epilogue runs over its result");
  } else {
    ensure(step.result && is_dense(*step.result) && std::ranges::all_of(operands, is_dense) &&
               step.region.code.empty(),
           "an anchor without an epilogue reads and writes dense arrays");
  }
  ensure(step.region.reduced == 0 && !scatters(step.region),
         "an epilogue neither folds nor scatters");
}

class Verifier {
 public:
  explicit Verifier(const Schedule& schedule)
      : schedule_(schedule), written_(schedule.buffers.size()) {}

  void run() {
    for (const Step& step : schedule_.steps) check_step(step);
    std::vector<int> buffers(schedule_.outputs.size());
    for (size_t i = 0; i < written_.size(); ++i) {
      const Buffer& buffer = schedule_.buffers[i];
      if (buffer.kind != Buffer::Kind::Output) continue;
      const Type& type = schedule_.outputs.at(buffer.index);
      ensure(buffer.dtype == type.dtype && buffer.elements == product(type.shape),
             "an output's buffer has its type");
      ensure(written_[i] || example(buffer.elements) == 0, "each output is written");
      ++buffers[buffer.index];
    }
    ensure(std::ranges::count(buffers, 1) == std::ssize(buffers), "each output has one buffer");
  }

 private:
  int64_t example(const Dim& dim) const { return dim.evaluate(schedule_.examples); }

  void check_step(const Step& step) {
    if (has_anchor(step)) check_anchor(step);
    for (const Strided& operand : step.operands)
      check_place(operand.shape, {operand.buffer, operand.at});
    if (!step.result) check_region(step.region, has_anchor(step));
    for (const int index : buffers_read(step)) {
      const Buffer& buffer = schedule_.buffers[index];
      ensure(written_[index] || !is_writable(buffer) || example(buffer.elements) == 0,
             "a buffer is written before it is read");
    }
    for (const int index : buffers_written(step)) {
      ensure(is_writable(schedule_.buffers[index]), "no step writes an input or a constant");
      written_[index] = true;
    }
  }

  static bool is_writable(const Buffer& buffer) {
    return buffer.kind == Buffer::Kind::Output || buffer.kind == Buffer::Kind::Temporary;
  }

  void check_region(const Region& region, bool is_epilogue) const {
    ensure(!region.shape.empty() && !region.stores.empty(), "a region has an axis and a store");
    const uint32_t run =
        region.reduced == 0 ? 0 : region.reduced >> std::countr_zero(region.reduced);
    ensure((run & (run + 1)) == 0 && region.reduced >> region.shape.size() == 0,
           "reduced axes are adjacent");
    bool folds = false;
    for (int i = 0; i < std::ssize(region.code); ++i) {
      check_instruction(region, i);
      const auto& what = region.code[i].what;
      folds |= std::holds_alternative<Instruction::Reduce>(what);
      ensure(is_epilogue || !std::holds_alternative<Instruction::Anchor>(what),
             "only an epilogue reads an anchor");
    }
    ensure(folds == (region.reduced != 0), "a region has reduced axes if it folds");
    const std::vector<uint32_t> varying = varying_axes(region);
    for (const Store& store : region.stores) check_store(region, store, varying.at(store.value));
  }

  void check_instruction(const Region& region, int position) const {
    const Instruction& instruction = region.code[position];
    for (const int operand : instruction.operands) {
      ensure(operand >= 0 && operand < position, "an instruction follows its operands");
    }
    if (const auto* index = std::get_if<Affine>(&instruction.what)) {
      ensure(instruction.dtype == DType::Int64 && index->strides.size() == region.shape.size(),
             "an index is an int64 with a stride for each axis");
    } else if (const auto* load = std::get_if<Access>(&instruction.what)) {
      check_access(region, *load, position);
      ensure(instruction.dtype == schedule_.buffers[load->buffer].dtype,
             "a load has its buffer's dtype");
      ensure(std::ranges::none_of(region.stores, [&](const Store& s) { return s.to == *load; }),
             "a region never loads what it stores");
    } else if (const auto* fn = std::get_if<Fn>(&instruction.what)) {
      ensure(std::ssize(instruction.operands) == info(*fn).arity, "a function has its operands");
    }
  }

  void check_store(const Region& region, const Store& store, uint32_t varying) const {
    check_access(region, store.to, static_cast<int>(region.code.size()));
    ensure(register_type(region.code[store.value].dtype) ==
               register_type(schedule_.buffers[store.to.buffer].dtype),
           "a stored value has its buffer's register type");
    if (!store.to.lookups.empty()) {
      ensure(region.stores.size() == 1 && region.reduced == 0, "a scatter is alone in its region");
      return;
    }
    uint32_t still = 0;
    for (size_t axis = 0; axis < region.shape.size(); ++axis) {
      if (store.to.at.strides[axis] == 0 && example(region.shape[axis]) > 1) still |= 1U << axis;
    }
    ensure(!store.combine, "only a scatter combines");
    ensure((still & (varying | ~region.reduced)) == 0, "points store to distinct places");
  }

  void check_access(const Region& region, const Access& access, int position) const {
    for (const Access::Lookup& lookup : access.lookups) {
      ensure(lookup.index >= 0 && lookup.index < position, "a lookup follows its index");
      const DType dtype = region.code[lookup.index].dtype;
      ensure(dtype == DType::Int32 || dtype == DType::Int64, "an index is int32 or int64");
    }
    check_place(region.shape, access);
  }

  void check_place(Shape shape, const Access& access) const {
    Shape strides = access.at.strides;
    ensure(strides.size() == shape.size(), "an access has a stride for each axis");
    for (const Access::Lookup& lookup : access.lookups) {
      shape.push_back(lookup.extent);
      strides.push_back(lookup.stride);
    }
    int64_t first = example(access.at.offset);
    int64_t last = first;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (example(shape[axis]) == 0) return;
      const int64_t reach = checked_mul(example(shape[axis]) - 1, example(strides[axis]));
      int64_t& end = reach < 0 ? first : last;
      end = checked_add(end, reach);
    }
    ensure(first >= 0 && last < example(schedule_.buffers.at(access.buffer).elements),
           "an access stays inside its buffer");
  }

  const Schedule& schedule_;
  std::vector<bool> written_;
};

}  // namespace

void verify(const Schedule& schedule) { Verifier(schedule).run(); }

}  // namespace subito::passes
