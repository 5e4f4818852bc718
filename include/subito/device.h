#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "subito/export.h"
#include "subito/tensor.h"

namespace subito {

/// Why a GPU cannot be used, with the remedy, or nothing if it can. This starts CUDA, which a child
/// that is forked afterwards then cannot use.
SUBITO_API std::optional<std::string> why_cuda_is_unusable(int device_index = 0);
/// The same for the first GPU, as far as that can be told without starting CUDA.
SUBITO_API std::optional<std::string> why_cuda_is_missing();

/// Folders to search first for cuDNN and cuBLASLt, unless the process has them loaded. It can hold
/// one copy of each, so name those of a framework that it may load later.
SUBITO_API void prefer_library_folders(std::vector<std::filesystem::path> folders);

/// An uninitialised tensor on any device.
SUBITO_API Tensor allocate(DType dtype, std::vector<int64_t> shape, Device device);

/// An uninitialised host tensor in page-locked memory, which a GPU reads and writes with no copy by
/// the CPU. For strings, or where that GPU is not usable, it is ordinary memory.
SUBITO_API Tensor allocate_pinned(DType dtype, std::vector<int64_t> shape, int device_index = 0);

/// Copies between tensors of one dtype and shape, on any devices, and waits for the copy.
SUBITO_API void copy(const Tensor& from, const Tensor& to);

/// Waits for the work on a `cudaStream_t`, or without one, for all work on the device.
SUBITO_API void synchronize(Device device, std::optional<void*> stream = {});

/// Makes a `cudaStream_t`, or without one this thread, wait for the runs on the device that
/// returned before they had finished.
SUBITO_API void wait_for_runs(Device device, std::optional<void*> stream = {});

}  // namespace subito
