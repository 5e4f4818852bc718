// Finding NVIDIA's libraries on this machine.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/os/shared_library.h"
#include "subito/diagnosis.h"

namespace subito::cuda {

inline constexpr const char* kLoaderPath = "the loader's path";

/// The file of a library with a major version: libcudnn.so.9, or cudnn64_9.dll.
std::string library_file(std::string_view name, int major);

/// Where NVRTC is looked for. The empty path stands for the loader's own search, which covers a
/// copy that PyTorch has loaded, and on Linux NVIDIA's wheels, through our run path.
std::vector<std::filesystem::path> search_folders();
void search_first(std::vector<std::filesystem::path> folders);
/// Where the other libraries are: the preferred folders, then the same, and beside NVRTC.
std::vector<std::filesystem::path> library_folders();
std::vector<std::string> as_text(const std::vector<std::filesystem::path>& folders);

std::optional<SharedLibrary> find_nvidia_library(const std::string& file);
std::optional<SharedLibrary> find_cublaslt(int driver_version);

/// Throws `DeviceUnavailable`, with the problem and its remedy, unless the thing is usable.
void require(const Finding& finding);

}  // namespace subito::cuda
