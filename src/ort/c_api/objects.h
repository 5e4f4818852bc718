// The objects behind the C API's opaque pointers, where more than one file needs them.
#pragma once

#include <fmt/core.h>

#include <memory>
#include <string>
#include <string_view>

#include "ort/c_api/abi.h"
#include "ort/common/session.h"
#include "subito/error.h"

struct OrtSessionOptions;
struct OrtTypeInfo;

namespace subito::ort {

template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(ErrorCode::InvalidArgument, fmt::format(format, std::forward<Args>(args)...));
}

/// ONNX Runtime's `ORTCHAR_T`, which is wide on Windows.
using PathChar = std::filesystem::path::value_type;

/// What a client passed, which must not be null.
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
  void write(Severity severity, const std::string& message) const;
};

/// A client's functions that start and join threads.
struct ThreadHooks {
  OrtCustomCreateThreadFn create = nullptr;
  OrtCustomJoinThreadFn join = nullptr;
  void* options = nullptr;

  /// Empty without hooks.
  ThreadStarter starter() const;
};

struct OperatorDomain {
  std::string name;
  std::vector<const OrtCustomOp*> operators{};
};

/// A load that the client cancelled, which has a status code of its own.
struct LoadCancelled {};

/// What the process's environment holds now, or the defaults if there is none.
struct Environment {
  Logger logger{};
  // For sessions that have no threads of their own.
  int threads = 0;
  ThreadHooks thread_hooks{};
};
Environment current_environment();

/// Throws what a client's function returned, and releases it.
void throw_if_failed(OrtStatus* status);

/// Sets options. It leaves the provider as it was if a value is bad.
void update_provider(Provider& provider, const char* const* keys, const char* const* values,
                     size_t count);

/// NVIDIA's PCI vendor ID.
inline constexpr uint32_t kNvidia = 0x10de;

/// The process's allocator for a kind of memory. It is never destroyed.
OrtAllocator* shared_allocator(const OrtMemoryInfo& memory);
/// For the client to release.
OrtAllocator* new_allocator(const OrtMemoryInfo& memory);
/// Memory from a client's allocator, for it to free.
void* allocate_bytes(OrtAllocator* allocator, size_t size);
char* copy_string(std::string_view text, OrtAllocator* allocator);
template <class T>
T* allocate_array(OrtAllocator* allocator, size_t count) {
  return count == 0 ? nullptr : static_cast<T*>(allocate_bytes(allocator, count * sizeof(T)));
}
Tensor allocate_tensor(OrtAllocator* allocator, DType dtype, std::vector<int64_t> shape);
Tensor copy_tensor(const Tensor& tensor, OrtAllocator* allocator);
/// Sets `size` to the bytes that the text and its terminator need, and fills `out` if it is given.
void write_text(std::string_view text, char* out, size_t* size);
/// A tensor type without a shape, for the client to release.
OrtTypeInfo* new_tensor_type(std::optional<DType> dtype);
std::shared_ptr<const InferenceSession> open_session(const ModelSource& model,
                                                     const OrtSessionOptions* given);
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

struct OrtKeyValuePairs {
  using Entries = std::map<std::string, std::string>;

  explicit OrtKeyValuePairs(Entries entries);
  OrtKeyValuePairs() = default;
  OrtKeyValuePairs(const OrtKeyValuePairs&) = delete;
  OrtKeyValuePairs& operator=(const OrtKeyValuePairs&) = delete;

  /// A null value removes the key.
  void set(const char* key, const char* value);
  const Entries& entries() const { return entries_; }
  const char* const* keys() const { return keys_.data(); }
  const char* const* values() const { return values_.data(); }

 private:
  void list();

  Entries entries_;
  std::vector<const char*> keys_;
  std::vector<const char*> values_;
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
  /// Asked if no provider has been appended.
  std::function<subito::ort::Provider()> choose_provider;
  subito::ort::ThreadHooks thread_hooks;
  std::vector<std::shared_ptr<const subito::ort::OperatorDomain>> domains;
  /// Its `terminate` cancels the loads with these options and their clones.
  std::shared_ptr<subito::ort::RunControl> loading = std::make_shared<subito::ort::RunControl>();
  // These override the environment's.
  std::optional<subito::ort::Severity> log_threshold;
  std::optional<std::string> log_id;
  OrtLoggingFunction log_function = nullptr;
  void* log_parameter = nullptr;
};

struct OrtRunOptions {
  subito::ort::RunControl control;
  std::map<std::string, std::string> entries;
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
