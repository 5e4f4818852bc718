#include "ort/common/providers.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <initializer_list>
#include <mutex>
#include <set>

#include "base/os/paths.h"
#include "base/os/system.h"
#include "subito/device.h"
#include "subito/error.h"

namespace subito::ort {
namespace {

const ProviderOptions& cuda_defaults() {
  static const ProviderOptions defaults{
      {"device_id", "0"},
      {"precision", "fp32"},
      {"deterministic", "0"},
      {"use_tf32", "1"},
      {"enable_cuda_graph", "1"},
      {"gpu_mem_limit", "0"},
      {"has_user_compute_stream", "0"},
      {"user_compute_stream", "0"},
      {"kernels", "fastest"},
      {"cudnn_conv_algo_search", "EXHAUSTIVE"},
      {"cudnn_conv_use_max_workspace", "1"},
      {"cudnn_conv1d_pad_to_nc1d", "0"},
      {"fuse_conv_bias", "1"},
      {"prefer_nhwc", "1"},
      // The rest are checked and have no effect.
      {"arena_extend_strategy", "kNextPowerOfTwo"},
      {"do_copy_in_default_stream", "1"},
      {"enable_skip_layer_norm_strict_mode", "0"},
      {"gpu_external_alloc", "0"},
      {"gpu_external_empty_cache", "0"},
      {"gpu_external_free", "0"},
      {"sdpa_kernel", "0"},
      {"tunable_op_enable", "0"},
      {"tunable_op_max_tuning_duration_ms", "0"},
      {"tunable_op_tuning_enable", "0"},
      {"use_ep_level_unified_stream", "0"},
  };
  return defaults;
}

/// Typed access to a provider's options. An option that is not given reads as zero.
class OptionReader {
 public:
  explicit OptionReader(const Provider& provider) : provider_(provider) {}

  bool has(const char* key) const { return provider_.options.contains(key); }
  std::string text(const char* key) const { return has(key) ? provider_.options.at(key) : ""; }

  /// The position of the option's value among `choices`.
  size_t choice(const char* key, std::initializer_list<std::string_view> choices) const {
    if (!has(key)) return 0;
    const auto* found = std::ranges::find(choices, text(key));
    if (found != choices.end()) return static_cast<size_t>(found - choices.begin());
    std::string expected = "one of";
    for (const std::string_view name : choices) expected += fmt::format(" {}", name);
    reject(key, expected);
  }

  bool flag(const char* key) const {
    return choice(key, {"0", "1", "false", "true", "False", "True"}) % 2 == 1;
  }

  bool unless_off(const char* key) const { return !has(key) || flag(key); }

  template <class T>
  T number(const char* key) const {
    if (!has(key)) return 0;
    const std::string digits = text(key);
    T value = 0;
    const char* last = digits.data() + digits.size();
    const auto [end, error] = std::from_chars(digits.data(), last, value);
    if (error != std::errc{} || end != last || digits[0] == '-') {
      reject(key, "a whole number that is not negative");
    }
    return value;
  }

  Precision precision() const {
    return static_cast<Precision>(choice("precision", {"fp32", "fp16", "bf16"}));
  }

 private:
  [[noreturn]] void reject(const char* key, std::string_view expected) const {
    throw Error(ErrorCode::InvalidArgument, fmt::format("{}: {} is \"{}\", but must be {}",
                                                        provider_.name, key, text(key), expected));
  }

  const Provider& provider_;
};

void check_inert_cuda_options(const OptionReader& read) {
  read.choice("arena_extend_strategy", {"kNextPowerOfTwo", "kSameAsRequested", "0", "1"});
  for (const char* key :
       {"do_copy_in_default_stream", "enable_skip_layer_norm_strict_mode", "tunable_op_enable",
        "tunable_op_tuning_enable", "use_ep_level_unified_stream"}) {
    read.flag(key);
  }
  for (const char* key : {"gpu_external_alloc", "gpu_external_empty_cache", "gpu_external_free",
                          "sdpa_kernel", "tunable_op_max_tuning_duration_ms"}) {
    read.number<size_t>(key);
  }
}

std::optional<void*> user_stream(const OptionReader& read) {
  const auto address = read.number<uintptr_t>("user_compute_stream");
  // Stream 0 is CUDA's default stream, unless the flag beside it says that there is none.
  const bool wanted = read.has("has_user_compute_stream") ? read.flag("has_user_compute_stream")
                                                          : read.has("user_compute_stream");
  if (address == 0 && !wanted) return std::nullopt;
  return reinterpret_cast<void*>(address);
}

CudnnOptions cudnn_options(const OptionReader& read) {
  const size_t search =
      read.choice("cudnn_conv_algo_search", {"EXHAUSTIVE", "HEURISTIC", "DEFAULT", "0", "1", "2"});
  return {.search = static_cast<CudnnOptions::Search>(search % 3),
          .prefer_nhwc = read.unless_off("prefer_nhwc"),
          .fuse_conv_bias = read.unless_off("fuse_conv_bias"),
          .conv1d_pad_to_nc1d = read.flag("cudnn_conv1d_pad_to_nc1d"),
          .use_max_workspace = read.unless_off("cudnn_conv_use_max_workspace")};
}

SessionOptions cuda_options(const Provider& provider) {
  const OptionReader read(provider);
  check_inert_cuda_options(read);
  return {.device = DeviceKind::Cuda,
          .precision = read.precision(),
          .cuda = {.device_index = read.number<int>("device_id"),
                   .use_tf32 = read.unless_off("use_tf32"),
                   .use_graphs = read.unless_off("enable_cuda_graph"),
                   .deterministic = read.flag("deterministic"),
                   .stream = user_stream(read),
                   .memory_limit = read.number<size_t>("gpu_mem_limit"),
                   .kernels = static_cast<KernelFamily>(
                       read.choice("kernels", {"fastest", "own", "cudnn", "cublaslt"})),
                   .cudnn = cudnn_options(read)}};
}

/// Carries over what TensorRT's options ask for, unless the CUDA provider's own say otherwise.
void stand_in_for_tensorrt(const Provider& tensorrt, ProviderOptions& cuda) {
  const OptionReader read(tensorrt);
  const bool fp16 = read.flag("trt_fp16_enable");
  if (read.flag("trt_bf16_enable") || fp16) cuda.try_emplace("precision", fp16 ? "fp16" : "bf16");
  if (read.has("device_id"))
    cuda.try_emplace("device_id", fmt::format("{}", read.number<int>("device_id")));
  if (const auto stream = user_stream(read); stream && !cuda.contains("user_compute_stream")) {
    cuda["has_user_compute_stream"] = "1";
    cuda["user_compute_stream"] = fmt::format("{}", reinterpret_cast<uintptr_t>(*stream));
  }
}

std::filesystem::path engine_cache(const Provider& tensorrt) {
  const OptionReader read(tensorrt);
  return read.flag("trt_engine_cache_enable") ? path_from_utf8(read.text("trt_engine_cache_path"))
                                              : "";
}

std::vector<InputShapes> shapes_to_tune(const Provider& tensorrt) {
  return parse_profiles(OptionReader(tensorrt).text("trt_profile_opt_shapes"));
}

std::vector<std::string> providers_given(const std::optional<std::string>& problem,
                                         std::vector<std::string>& warnings) {
  if (!problem) return {kCudaProvider, kCpuProvider};
  static const bool kHasGpu = has_nvidia_gpu();
  if (kHasGpu) warnings.push_back("This machine's NVIDIA GPU is left out. " + *problem);
  return {kCpuProvider};
}

void warn_of_unknown_keys(const Provider& provider, const ProviderOptions& known,
                          std::vector<std::string>& warnings) {
  for (const auto& [key, value] : provider.options) {
    if (!known.contains(key)) {
      warnings.push_back(fmt::format("{}: ignoring the unknown option \"{}\"", provider.name, key));
    }
  }
}

void take_cpu(const Provider& cpu, Placement& placement) {
  warn_of_unknown_keys(cpu, {{"precision", ""}, {"arena_extend_strategy", ""}, {"use_arena", ""}},
                       placement.warnings);
  placement.options = {.device = DeviceKind::Cpu, .precision = OptionReader(cpu).precision()};
  placement.providers = {cpu};
}

/// Returns why the GPU cannot be taken, if it cannot.
std::optional<std::string> take_cuda(Provider cuda, const Provider* tensorrt,
                                     Placement& placement) {
  warn_of_unknown_keys(cuda, cuda_defaults(), placement.warnings);
  if (tensorrt) stand_in_for_tensorrt(*tensorrt, cuda.options);
  placement.options = cuda_options(cuda);
  if (auto problem = why_cuda_is_unusable(placement.options.cuda.device_index)) return problem;
  if (tensorrt) {
    placement.options.cache_directory = engine_cache(*tensorrt);
    placement.shapes_to_tune = shapes_to_tune(*tensorrt);
    placement.warnings.emplace_back(
        "Subito has no TensorRT provider, so its CUDA provider runs the model");
  }
  cuda.options["has_user_compute_stream"] = placement.options.cuda.stream ? "1" : "0";
  placement.providers = {{kCudaProvider, with_cuda_defaults(cuda.options)}, {kCpuProvider}};
  return std::nullopt;
}

}  // namespace

Placement place(std::span<const Provider> wanted) {
  Placement placement;
  if (wanted.empty()) {
    const std::vector<Provider> best{
        {providers_given(why_cuda_is_unusable(0), placement.warnings).front()}};
    Placement chosen = place(best);
    chosen.warnings = placement.warnings;
    return chosen;
  }
  const Provider* tensorrt = nullptr;
  std::optional<std::string> problem;
  for (const Provider& provider : wanted) {
    if (provider.name == kTensorRtProvider) {
      tensorrt = &provider;
      check_options(provider);
      if (!problem) problem = "Subito has no TensorRT provider: ask for CUDAExecutionProvider too";
    } else if (provider.name == kCudaProvider) {
      problem = take_cuda(provider, tensorrt, placement);
      if (!problem) return placement;
    } else if (provider.name == kCpuProvider) {
      if (problem) placement.warnings.push_back("The model runs on the CPU. " + *problem);
      take_cpu(provider, placement);
      return placement;
    } else {
      placement.warnings.push_back(fmt::format("Subito has no {}; ignoring it", provider.name));
    }
  }
  if (problem) throw Error(ErrorCode::DeviceUnavailable, *problem);
  take_cpu({kCpuProvider}, placement);
  return placement;
}

std::vector<std::string> available_providers(std::vector<std::string>& warnings) {
  return providers_given(why_cuda_is_missing(), warnings);
}

ProviderOptions with_cuda_defaults(ProviderOptions given) {
  given.insert(cuda_defaults().begin(), cuda_defaults().end());
  return given;
}

void check_options(const Provider& provider) {
  if (provider.name == kCudaProvider) cuda_options(provider);
  if (provider.name == kTensorRtProvider) {
    ProviderOptions cuda;
    stand_in_for_tensorrt(provider, cuda);
    engine_cache(provider);
    shapes_to_tune(provider);
  }
}

void require_cuda(const ProviderOptions& options) {
  const int device_index = cuda_options({kCudaProvider, options}).cuda.device_index;
  if (const auto problem = why_cuda_is_unusable(device_index)) {
    throw Error(ErrorCode::DeviceUnavailable, *problem);
  }
}

bool is_news(const std::string& warning) {
  static std::mutex mutex;
  static std::set<std::string> told;
  const std::scoped_lock lock(mutex);
  return told.insert(warning).second;
}

}  // namespace subito::ort
