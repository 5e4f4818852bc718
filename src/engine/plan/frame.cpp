#include "engine/plan/frame.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/dtype.h"
#include "base/error.h"
#include "base/paged_tensor.h"

namespace subito::engine {
namespace {

/// A smaller tensor costs no more to upload again than to give memory of its own.
constexpr size_t kResidentBytes = 1024;

std::string_view kind_of(const Value& value) {
  if (std::holds_alternative<Tensor>(value)) return "a tensor";
  if (std::holds_alternative<Map>(value)) return "a map";
  if (std::holds_alternative<MapSequence>(value)) return "a sequence of maps";
  return std::holds_alternative<Sequence>(value) ? "a sequence" : "an empty optional";
}

void copy_on_host(const Tensor& from, const Tensor& to, const RowCopy& rows) {
  for (size_t row = 0; row < rows.rows; ++row) {
    const size_t source = rows.from_offset + row * rows.from_pitch;
    const size_t target = rows.to_offset + row * rows.to_pitch;
    if (from.dtype() == DType::String) {
      constexpr size_t kSize = sizeof(std::string);
      std::ranges::copy(from.values<std::string>().subspan(source / kSize, rows.width / kSize),
                        &to.values<std::string>()[target / kSize]);
    } else {
      std::memcpy(static_cast<char*>(to.data()) + target, static_cast<char*>(from.data()) + source,
                  rows.width);
    }
  }
}

Observer::Movement movement_between(const Tensor& from, const Tensor& to) {
  if (on_host(from) == on_host(to)) return Observer::Movement::Copy;
  return on_host(from) ? Observer::Movement::Upload : Observer::Movement::Download;
}

}  // namespace

void Frame::begin(const Plan& plan, Observer* observer) {
  if (cells_.size() < plan.slot_count) cells_.resize(plan.slot_count);
  plan_ = &plan;
  observer_ = observer;
}

void Frame::clear() {
  for (const Slot slot : listed_) cells_[slot] = {};
  listed_.clear();
  plan_ = nullptr;
  command_ = nullptr;
  if (std::exchange(observer_, nullptr) != nullptr) context_->record(nullptr);
}

const SlotValue* Frame::find(Slot slot) const {
  if (slot == kOmitted) return nullptr;
  if (const std::optional<SlotValue>& held = cells_[slot].held) return &*held;
  const auto constant = plan_->constants.find(slot);
  return constant != plan_->constants.end() ? &constant->second : nullptr;
}

const SlotValue& Frame::get(Slot slot) const {
  const SlotValue* held = find(slot);
  if (held == nullptr) fail(ErrorCode::InvalidModel, "one of its inputs has no value");
  return *held;
}

const Tensor& Frame::tensor(Slot slot) const { return as_tensor(get(slot).value); }

void Frame::set(Slot slot, SlotValue held) {
  Cell& cell = cells_[slot];
  if (!cell.listed) listed_.push_back(slot);
  cell = {std::move(held), std::nullopt, true};
}

SlotValue Frame::take(Slot slot) {
  Cell& cell = cells_[slot];
  if (!cell.held) return get(slot);
  cell.host_copy.reset();
  return *std::exchange(cell.held, std::nullopt);
}

const Tensor& Frame::read(Slot slot) {
  const Tensor& held = tensor(slot);
  if (on_host(held)) return held;
  std::optional<Tensor>& host_copy = cells_[slot].host_copy;
  if (!host_copy) host_copy = read(held, slot);
  return *host_copy;
}

void Frame::read_together(std::span<const Slot> slots) {
  std::vector<std::pair<Slot, Tensor>> copies;
  for (const Slot slot : slots) {
    const Tensor& held = tensor(slot);
    if (on_host(held) || cells_[slot].host_copy) continue;
    copy(held, copies.emplace_back(slot, Tensor(held.dtype(), held.shape())).second, slot);
  }
  if (copies.empty()) return;
  wait(copies[0].first);
  for (auto& [slot, copy] : copies) cells_[slot].host_copy = std::move(copy);
}

void Frame::wait(Slot slot) {
  report(Observer::Movement::Wait, 0, slot);
  context_->synchronize();
  ++counters_.readbacks;
}

Tensor Frame::read(const Tensor& tensor, Slot slot) {
  if (on_host(tensor)) return tensor;
  Tensor result(tensor.dtype(), tensor.shape());
  copy(tensor, result, slot);
  wait(slot);
  return result;
}

void Frame::make_resident(Slot slot) {
  Cell& cell = cells_[slot];
  if (device_.kind == DeviceKind::Cpu || !cell.held || cell.held->kind != SlotValue::Kind::Data)
    return;
  auto* held = std::get_if<Tensor>(&cell.held->value);
  if (held != nullptr && on_host(*held) && held->byte_size() > kResidentBytes &&
      held->dtype() != DType::String) {
    cell.host_copy = std::exchange(*held, clone(*held, slot));
  }
}

Tensor Frame::allocate(DType dtype, std::vector<int64_t> shape) {
  if (dtype == DType::String) return {dtype, std::move(shape)};
  return context_->allocate(dtype, std::move(shape));
}

Tensor Frame::allocate_on_host(DType dtype, std::vector<int64_t> shape) {
  return paged_tensor(dtype, std::move(shape), &host_pages_);
}

void Frame::trim() {
  context_->trim();
  host_pages_ = {};
}

void Frame::copy(const Tensor& from, const Tensor& to, const RowCopy& rows, Slot slot) {
  if (rows.width == 0 || rows.rows == 0) return;
  report(movement_between(from, to), rows.width * rows.rows, slot);
  if (on_host(from) && on_host(to)) {
    copy_on_host(from, to, rows);
  } else {
    context_->copy(from, to, rows);
  }
}

Tensor Frame::clone(const Tensor& tensor, Slot slot) {
  Tensor result = allocate(tensor.dtype(), tensor.shape());
  copy(tensor, result, slot);
  return result;
}

const Tensor& as_tensor(const Value& value) {
  if (const auto* tensor = std::get_if<Tensor>(&value)) return *tensor;
  fail(ErrorCode::InvalidModel, "a tensor is needed, but the value is {}", kind_of(value));
}

const Sequence& as_sequence(const Value& value) {
  if (const auto* sequence = std::get_if<Sequence>(&value)) return *sequence;
  fail(ErrorCode::InvalidModel, "a sequence is needed, but the value is {}", kind_of(value));
}

bool as_condition(const Tensor& tensor) {
  if (tensor.dtype() != DType::Bool || tensor.size() != 1) {
    fail(ErrorCode::InvalidArgument, "the condition must be one bool, but it is {}{}",
         to_string(tensor.dtype()), to_string(tensor.shape()));
  }
  return *static_cast<const uint8_t*>(tensor.data()) != 0;
}

}  // namespace subito::engine
