#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/backend.h"
#include "subito/diagnosis.h"
#include "subito/options.h"

namespace subito::cuda {

/// Why the GPU cannot be used, with the remedy, or nothing if it can.
std::optional<std::string> why_unusable(int device_index);

/// As far as that can be told without starting CUDA.
std::optional<std::string> why_missing();

void prefer_library_folders(std::vector<std::filesystem::path> folders);

std::vector<Finding> diagnose();

/// Throws `DeviceUnavailable` with the text of `why_unusable`.
std::unique_ptr<Backend> make_backend(const SessionOptions& options,
                                      std::shared_ptr<Counters> counters);

/// GPU memory that belongs to no session.
Tensor allocate(DType dtype, std::vector<int64_t> shape, int device_index);
/// Page-locked host memory.
Tensor allocate_pinned(DType dtype, std::vector<int64_t> shape, int device_index);

/// Copies between tensors of one byte size, at least one of them on a GPU, and waits.
void copy(const Tensor& from, const Tensor& to);

/// Waits for a stream, or without one, for the whole GPU.
void synchronize(int device_index, std::optional<void*> stream);

/// Makes a stream, or without one this thread, wait for the runs that have not finished.
void wait_for_runs(int device_index, std::optional<void*> stream);

}  // namespace subito::cuda
