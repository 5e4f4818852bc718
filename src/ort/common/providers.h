#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ort/common/tuning_profiles.h"
#include "subito/session.h"

namespace subito::ort {

inline constexpr const char* kCpuProvider = "CPUExecutionProvider";
inline constexpr const char* kCudaProvider = "CUDAExecutionProvider";
inline constexpr const char* kTensorRtProvider = "TensorrtExecutionProvider";

using ProviderOptions = std::map<std::string, std::string>;

struct Provider {
  std::string name;
  ProviderOptions options{};
};

/// What a list of providers comes to on this machine.
struct Placement {
  SessionOptions options{};
  /// The providers in use, with the value of every option.
  std::vector<Provider> providers{};
  std::vector<InputShapes> shapes_to_tune{};
  /// What the user should be told, such as why the first choice was not taken.
  std::vector<std::string> warnings{};
};

/// Takes the first usable provider of `wanted`; an empty list takes the GPU if there is one.
/// Throws if a GPU was asked for, none is usable, and the list does not also name the CPU.
Placement place(std::span<const Provider> wanted);

/// The usable providers, best first. A GPU that is present but not usable adds a warning.
std::vector<std::string> available_providers(std::vector<std::string>& warnings);

/// The CUDA provider's options: `given`, and the default of every other.
ProviderOptions with_cuda_defaults(ProviderOptions given);

/// Throws if a known option of that provider has a bad value.
void check_options(const Provider& provider);

/// Throws `DeviceUnavailable`, with the cause, unless the CUDA provider can run with these options.
void require_cuda(const ProviderOptions& options);

/// Whether an `OrtExecutionProviderDevicePolicy` takes a GPU if there is one.
inline bool prefers_gpu(unsigned policy) {
  constexpr unsigned kPreferGpu = 3, kMaxPerformance = 4;
  return policy == kPreferGpu || policy == kMaxPerformance;
}

/// True only the first time that this process asks about `warning`.
bool is_news(const std::string& warning);

}  // namespace subito::ort
