#include "engine/execute/output_binding.h"

#include <algorithm>

#include "base/dtype.h"
#include "base/error.h"
#include "base/text.h"

namespace subito::engine {
namespace {

bool overlap(const Tensor& a, const Tensor& b) {
  const auto start_a = reinterpret_cast<uintptr_t>(a.data());
  const auto start_b = reinterpret_cast<uintptr_t>(b.data());
  return a.device() == b.device() &&
         std::max(start_a, start_b) < std::min(start_a + a.byte_size(), start_b + b.byte_size());
}

template <class AnyValue>
auto tensors_of(AnyValue& value) {
  if (auto* tensor = std::get_if<Tensor>(&value)) return std::span(tensor, 1);
  auto* sequence = std::get_if<Sequence>(&value);
  return sequence != nullptr ? std::span(*sequence) : decltype(std::span(*sequence))();
}

bool is_aligned(const Tensor& tensor) {
  return reinterpret_cast<uintptr_t>(tensor.data()) % element_size(tensor.dtype()) == 0;
}

}  // namespace

OutputBinding::OutputBinding(const Block& main, std::span<const OutputRequest> requests,
                             Frame& frame, bool& may_have_written)
    : main_(main),
      requests_(requests),
      frame_(frame),
      may_have_written_(may_have_written),
      overwritten_inputs_(requests.size()),
      placed_(requests.size()) {
  if (std::ranges::any_of(requests, [](const auto& request) { return request.into.has_value(); })) {
    find_overlaps();
  }
}

// By a sweep, since a decoder binds a hundred tensors for each token.
void OutputBinding::find_overlaps() {
  struct Stretch {
    const Tensor* tensor;
    const std::byte* start;
    const std::byte* end;
    std::optional<size_t> output;
  };
  std::vector<Stretch> all;
  all.reserve(main_.inputs.size() + requests_.size());
  const auto add = [&](const Tensor& tensor, std::optional<size_t> output) {
    const auto* start = static_cast<const std::byte*>(tensor.data());
    all.push_back({&tensor, start, start + tensor.byte_size(), output});
  };
  for (const Slot slot : main_.inputs) {
    const SlotValue* input = frame_.find(slot);
    if (input == nullptr) continue;
    for (const Tensor& tensor : tensors_of(input->value)) add(tensor, std::nullopt);
  }
  for (size_t index = 0; index < requests_.size(); ++index) {
    if (const std::optional<Tensor>& into = requests_[index].into) add(*into, index);
  }
  std::ranges::sort(all, {}, &Stretch::start);
  for (auto a = all.begin(); a != all.end(); ++a) {
    for (auto b = a + 1; b != all.end() && b->start < a->end; ++b) {
      if ((!a->output && !b->output) || !overlap(*a->tensor, *b->tensor)) continue;
      if (a->output && b->output) {
        const auto [first, second] = std::minmax(*a->output, *b->output);
        fail(ErrorCode::InvalidArgument, "the outputs {} and {} are given the same memory",
             quote(requests_[first].name), quote(requests_[second].name));
      }
      ++overwritten_inputs_[a->output ? *a->output : *b->output];
    }
  }
}

std::optional<Tensor> OutputBinding::place(Slot slot, size_t next, DType dtype,
                                           const std::vector<int64_t>& shape, Slot replaces) {
  const auto found = main_.lives.find(slot);
  if (found == main_.lives.end() || found->second.listed == 0) return std::nullopt;
  const Block::Life& life = found->second;
  const std::optional<Tensor>& into = requests_[life.output].into;
  if (into && !is_aligned(*into)) return std::nullopt;
  if (const int overwritten = overwritten_inputs_[life.output]; overwritten > 0) {
    if (overwritten > 1 || replaces == kOmitted) return std::nullopt;
    const Tensor& input = frame_.tensor(replaces);
    if (input.data() != into->data() || input.shape() != shape) return std::nullopt;
  }
  // What a GPU writes to the host arrives late, so nothing else may read it.
  const Device device = device_of(life.output);
  const bool has_one_use = life.listed == 1 && life.end <= next;
  if (device != frame_.device() && (device.kind != DeviceKind::Cpu || !has_one_use)) {
    return std::nullopt;
  }
  return placed_[life.output] = destination(life.output, dtype, shape);
}

std::vector<Value> OutputBinding::finish() {
  std::vector<Value> values(requests_.size());
  for (size_t index = 0; index < values.size(); ++index) {
    if (placed_[index]) continue;
    values[index] = frame_.get(main_.outputs[index]).value;
    if (requests_[index].into && !std::holds_alternative<Tensor>(values[index])) {
      fail(ErrorCode::InvalidArgument,
           "the output {} is no tensor, so it cannot be written into one",
           quote(requests_[index].name));
    }
    protect(values[index]);
  }
  for (size_t index = 0; index < values.size(); ++index) {
    for (Tensor& tensor : tensors_of(values[index])) tensor = deliver(index, tensor);
    if (placed_[index]) values[index] = std::move(*placed_[index]);
  }
  return values;
}

Device OutputBinding::device_of(size_t index) const {
  const OutputRequest& request = requests_[index];
  return request.into ? request.into->device() : request.device;
}

Tensor OutputBinding::destination(size_t index, DType dtype, const std::vector<int64_t>& shape) {
  const OutputRequest& request = requests_[index];
  if (request.into) {
    if (request.into->dtype() == dtype && request.into->shape() == shape) {
      may_have_written_ = true;
      return *request.into;
    }
    fail(ErrorCode::InvalidArgument, "the output {} is {}{}, but the tensor given for it is {}{}",
         quote(request.name), to_string(dtype), to_string(shape), to_string(request.into->dtype()),
         to_string(request.into->shape()));
  }
  if (request.device == frame_.device()) return frame_.allocate(dtype, shape);
  return frame_.allocate_on_host(dtype, shape);
}

Tensor OutputBinding::deliver(size_t index, const Tensor& tensor) {
  Tensor target = destination(index, tensor.dtype(), tensor.shape());
  frame_.copy(tensor, target, main_.outputs[index]);
  return target;
}

/// An output that is an input must be saved before any output overwrites that input.
void OutputBinding::protect(Value& value) {
  for (Tensor& tensor : tensors_of(value)) {
    for (size_t index = 0; index < requests_.size(); ++index) {
      if (overwritten_inputs_[index] > 0 && overlap(tensor, *requests_[index].into)) {
        tensor = frame_.clone(tensor);
      }
    }
  }
}

}  // namespace subito::engine
