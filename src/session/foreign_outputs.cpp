#include "session/foreign_outputs.h"

#include <algorithm>

#include "subito/device.h"

namespace subito {

ForeignOutputs::ForeignOutputs(std::span<const OutputRequest> requests, Device own)
    : wanted_(requests), own_(own) {
  if (std::ranges::none_of(requests, [&](const auto& it) { return is_foreign(it); })) return;
  for (const OutputRequest& request : requests) {
    OutputRequest& local = local_.emplace_back(request);
    if (!is_foreign(request)) continue;
    local.device = Device::cpu();
    if (request.into) local.into.emplace(request.into->dtype(), request.into->shape());
  }
}

bool ForeignOutputs::is_foreign(const OutputRequest& request) const {
  const Device device = request.into ? request.into->device() : request.device;
  return device.kind != DeviceKind::Cpu && device != own_;
}

void ForeignOutputs::deliver(std::span<Value> values) const {
  for (size_t index = 0; index < local_.size(); ++index) {
    const OutputRequest& request = wanted_[index];
    if (!is_foreign(request)) continue;
    const auto move_over = [&](Tensor& tensor) {
      if (tensor.dtype() == DType::String) return;
      Tensor target =
          request.into ? *request.into : allocate(tensor.dtype(), tensor.shape(), request.device);
      copy(tensor, target);
      tensor = std::move(target);
    };
    if (auto* tensor = std::get_if<Tensor>(&values[index])) move_over(*tensor);
    if (auto* sequence = std::get_if<Sequence>(&values[index])) {
      std::ranges::for_each(*sequence, move_over);
    }
  }
}

}  // namespace subito
