#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "subito/export.h"
#include "subito/tensor.h"

namespace subito {

/// Why a GPU cannot be used, with the remedy, or nothing if it can.
SUBITO_API std::optional<std::string> why_cuda_is_unusable(int device_index = 0);

/// An uninitialised tensor on any device.
SUBITO_API Tensor allocate(DType dtype, std::vector<int64_t> shape, Device device);

/// Copies between tensors of one dtype and shape, on any devices, and waits for the copy.
SUBITO_API void copy(const Tensor& from, const Tensor& to);

/// Waits for the work on a `cudaStream_t`, or without one, for all work on the device.
SUBITO_API void synchronize(Device device, std::optional<void*> stream = {});

}  // namespace subito
