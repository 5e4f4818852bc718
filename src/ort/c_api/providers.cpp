#include "ort/c_api/objects.h"
#include "ort/c_api/table.h"
#include "subito/export.h"

struct OrtCUDAProviderOptionsV2 {
  subito::ort::Provider provider{subito::ort::kCudaProvider};
};

struct OrtTensorRTProviderOptionsV2 {
  subito::ort::Provider provider{subito::ort::kTensorRtProvider};
};

namespace subito::ort {
namespace {

using Strings = const char* const*;

std::string address_text(const void* pointer) {
  return std::to_string(reinterpret_cast<uintptr_t>(pointer));
}

void set_pointer(Provider& provider, std::string_view key, void* pointer) {
  if (key == "default_memory_arena_cfg") return;
  if (key != "user_compute_stream") reject("{} has no pointer named \"{}\"", provider.name, key);
  provider.options["user_compute_stream"] = address_text(pointer);
  provider.options["has_user_compute_stream"] = "1";
}

void* get_pointer(const Provider& provider, const std::string& key) {
  if (key != "user_compute_stream") reject("{} has no pointer named \"{}\"", provider.name, key);
  const auto found = provider.options.find(key);
  return found == provider.options.end() ? nullptr
                                         : reinterpret_cast<void*>(std::stoull(found->second));
}

char* options_text(const ProviderOptions& options, OrtAllocator* allocator) {
  std::string text;
  for (const auto& [key, value] : options) {
    text += fmt::format("{}{}={}", text.empty() ? "" : ";", key, value);
  }
  return copy_string(text, allocator);
}

/// A GPU that is not usable is an error here and now, which is where clients look for it.
void append(OrtSessionOptions* options, Provider provider) {
  check_options(provider);
  if (provider.name == kCudaProvider) require_cuda(provider.options);
  required(options, "the session options")->config.providers.push_back(std::move(provider));
}

template <class Struct>
ProviderOptions device_and_stream(const Struct& given) {
  ProviderOptions options{{"device_id", std::to_string(given.device_id)}};
  if (given.has_user_compute_stream) {
    options["user_compute_stream"] = address_text(given.user_compute_stream);
  }
  return options;
}

void define_cuda(Table& api) {
  using enum Slot;
  using V2 = OrtCUDAProviderOptionsV2;
  api.define<SessionOptionsAppendExecutionProvider_CUDA>(
      [](OrtSessionOptions* options, const OrtCUDAProviderOptions* cuda) {
        ProviderOptions keys = device_and_stream(*required(cuda, "the CUDA options"));
        if (cuda->gpu_mem_limit != SIZE_MAX) {
          keys["gpu_mem_limit"] = std::to_string(cuda->gpu_mem_limit);
        }
        keys["cudnn_conv_algo_search"] = std::to_string(cuda->cudnn_conv_algo_search);
        append(options, {kCudaProvider, keys});
      });
  api.define<SessionOptionsAppendExecutionProvider_CUDA_V2>(
      [](OrtSessionOptions* options, const V2* cuda) {
        append(options, required(cuda, "the CUDA options")->provider);
      });
  api.define<CreateCUDAProviderOptions>([](V2** out) { *out = new V2; });
  api.define_release<ReleaseCUDAProviderOptions, V2>();
  api.define<UpdateCUDAProviderOptions>([](V2* it, Strings keys, Strings values, size_t count) {
    update_provider(it->provider, keys, values, count);
  });
  api.define<UpdateCUDAProviderOptionsWithValue>([](V2* it, const char* key, void* pointer) {
    set_pointer(it->provider, required(key, "the key"), pointer);
  });
  api.define<GetCUDAProviderOptionsByName>([](const V2* it, const char* key, void** out) {
    *out = get_pointer(it->provider, required(key, "the key"));
  });
  api.define<GetCUDAProviderOptionsAsString>([](const V2* it, OrtAllocator* allocator, char** out) {
    *out = options_text(with_cuda_defaults(it->provider.options), allocator);
  });
}

void define_tensorrt(Table& api) {
  using enum Slot;
  using V2 = OrtTensorRTProviderOptionsV2;
  api.define<SessionOptionsAppendExecutionProvider_TensorRT>(
      [](OrtSessionOptions* options, const OrtTensorRTProviderOptions* tensorrt) {
        ProviderOptions keys = device_and_stream(*required(tensorrt, "the TensorRT options"));
        keys["trt_fp16_enable"] = tensorrt->trt_fp16_enable ? "1" : "0";
        if (tensorrt->trt_engine_cache_enable && tensorrt->trt_engine_cache_path) {
          keys["trt_engine_cache_enable"] = "1";
          keys["trt_engine_cache_path"] = tensorrt->trt_engine_cache_path;
        }
        append(options, {kTensorRtProvider, keys});
      });
  api.define<SessionOptionsAppendExecutionProvider_TensorRT_V2>(
      [](OrtSessionOptions* options, const V2* tensorrt) {
        append(options, required(tensorrt, "the TensorRT options")->provider);
      });
  api.define<CreateTensorRTProviderOptions>([](V2** out) { *out = new V2; });
  api.define_release<ReleaseTensorRTProviderOptions, V2>();
  api.define<UpdateTensorRTProviderOptions>([](V2* it, Strings keys, Strings values, size_t count) {
    update_provider(it->provider, keys, values, count);
  });
  api.define<UpdateTensorRTProviderOptionsWithValue>([](V2* it, const char* key, void* pointer) {
    set_pointer(it->provider, required(key, "the key"), pointer);
  });
  api.define<GetTensorRTProviderOptionsByName>([](const V2* it, const char* key, void** out) {
    *out = get_pointer(it->provider, required(key, "the key"));
  });
  api.define<GetTensorRTProviderOptionsAsString>(
      [](const V2* it, OrtAllocator* allocator, char** out) {
        *out = options_text(it->provider.options, allocator);
      });
}

Provider provider_named(std::string_view name) {
  if (name == "CUDA" || name == kCudaProvider) return {kCudaProvider};
  if (name == "CPU" || name == kCpuProvider) return {kCpuProvider};
  reject("Subito has no provider \"{}\", only CUDA and CPU", name);
}

OrtStatus* append_device(OrtSessionOptions* options, const char* provider, int device_id) {
  return status_of(
      [&] { append(options, {provider, {{"device_id", std::to_string(device_id)}}}); });
}

}  // namespace

void update_provider(Provider& provider, Strings keys, Strings values, size_t count) {
  Provider updated = provider;
  for (size_t i = 0; i < count; ++i) {
    updated.options[required(keys[i], "an option's key")] =
        required(values[i], "an option's value");
  }
  check_options(updated);
  provider = std::move(updated);
}

void define_providers(Table& api) {
  using enum Slot;
  api.define<GetAvailableProviders>([](char*** out, int* count) {
    static constexpr const char* kBestFirst[] = {kCudaProvider, kCpuProvider};
    std::vector<std::string> warnings;
    *count = static_cast<int>(available_providers(warnings).size());
    *out = const_cast<char**>(std::end(kBestFirst) - *count);
    for (const std::string& text : warnings) current_environment().logger(Severity::Warning, text);
  });
  api.ignore<ReleaseAvailableProviders, char**, int>();
  api.define<SessionOptionsAppendExecutionProvider>(
      [](OrtSessionOptions* options, const char* name, Strings keys, Strings values, size_t count) {
        Provider provider = provider_named(required(name, "the provider's name"));
        update_provider(provider, keys, values, count);
        append(options, std::move(provider));
      });
  define_cuda(api);
  define_tensorrt(api);
}

extern "C" {

SUBITO_API OrtStatus* OrtSessionOptionsAppendExecutionProvider_CPU(OrtSessionOptions* options,
                                                                   int /*use_arena*/) noexcept {
  return status_of([&] { append(options, {kCpuProvider}); });
}

SUBITO_API OrtStatus* OrtSessionOptionsAppendExecutionProvider_CUDA(OrtSessionOptions* options,
                                                                    int device_id) noexcept {
  return append_device(options, kCudaProvider, device_id);
}

SUBITO_API OrtStatus* OrtSessionOptionsAppendExecutionProvider_Tensorrt(OrtSessionOptions* options,
                                                                        int device_id) noexcept {
  return append_device(options, kTensorRtProvider, device_id);
}

}  // extern "C"

}  // namespace subito::ort
