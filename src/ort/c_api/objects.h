// The objects behind the C API's opaque pointers, where more than one file needs them.
#pragma once

#include <fmt/core.h>

#include <memory>
#include <string>
#include <string_view>

#include "ort/c_api/abi.h"
#include "ort/common/session.h"
#include "subito/error.h"

namespace subito::ort {

template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(ErrorCode::InvalidArgument, fmt::format(format, std::forward<Args>(args)...));
}

/// What a client passed, which must not be null.
/// ONNX Runtime's `ORTCHAR_T`, which is wide on Windows.
using PathChar = std::filesystem::path::value_type;

template <class T>
T* required(T* pointer, std::string_view what) {
  if (!pointer) reject("{} is null", what);
  return pointer;
}

struct Logger {
  OrtLoggingFunction function = nullptr;  ///< Null writes to stderr.
  void* parameter = nullptr;
  Severity threshold = Severity::Warning;
  std::string id{};

  /// A warning is given once, whatever the threshold: libraries turn the log off, and their users
  /// must still learn that the GPU was not taken.
  void operator()(Severity severity, const std::string& message) const;
};

/// What the process's environment holds now, or the defaults if there is none.
struct Environment {
  Logger logger{};
  int threads = 0;  ///< For sessions that have no threads of their own.
};
Environment current_environment();

/// Memory from a client's allocator, for it to free.
void* allocate_bytes(OrtAllocator* allocator, size_t size);
char* copy_string(std::string_view text, OrtAllocator* allocator);
template <class T>
T* allocate_array(OrtAllocator* allocator, size_t count) {
  return count == 0 ? nullptr : static_cast<T*>(allocate_bytes(allocator, count * sizeof(T)));
}
Tensor allocate_tensor(OrtAllocator* allocator, DType dtype, std::vector<int64_t> shape);
/// An owner that gives `data` back to `allocator`.
std::shared_ptr<const void> freed_by(OrtAllocator* allocator, void* data);

}  // namespace subito::ort

struct OrtMemoryInfo {
  const char* name = "Cpu";
  OrtAllocatorType allocator_type = OrtDeviceAllocator;
  int id = 0;
  OrtMemType memory_type = OrtMemTypeDefault;

  subito::Device device() const;
  static OrtMemoryInfo of(subito::Device device);
};

struct OrtValue {
  explicit OrtValue(subito::Value held);

  /// Throws unless the value is a tensor.
  const subito::Tensor& tensor() const;

  subito::Value value;
  OrtMemoryInfo memory;
};

struct OrtSessionOptions {
  subito::ort::SessionConfig config;
  bool has_own_threads = true;
  // These override the environment's.
  std::optional<subito::ort::Severity> log_threshold;
  std::optional<std::string> log_id;
  OrtLoggingFunction log_function = nullptr;
  void* log_parameter = nullptr;
};

struct OrtRunOptions {
  subito::ort::RunControl control;
  std::string tag;
  int log_severity = -1;
  int log_verbosity = 0;
};

struct OrtSession {
  /// Shared with bindings and with runs in the background, which may outlast this handle.
  std::shared_ptr<const subito::ort::InferenceSession> shared;

  const subito::Session& model() const { return shared->session(); }
};

struct OrtEnv;
