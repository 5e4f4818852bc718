// What the files for Windows share.
#pragma once

#include <windows.h>

#include <optional>
#include <string>
#include <system_error>
#include <utility>

namespace subito {

inline constexpr DWORD kShareAll = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;

/// Owns a handle. Windows has two values for none.
class Handle {
 public:
  explicit Handle(HANDLE handle) : handle_(handle == INVALID_HANDLE_VALUE ? nullptr : handle) {}
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() {
    if (handle_ != nullptr) CloseHandle(handle_);
  }
  HANDLE get() const { return handle_; }
  HANDLE release() { return std::exchange(handle_, nullptr); }
  explicit operator bool() const { return handle_ != nullptr; }

 private:
  HANDLE handle_;
};

inline std::error_code last_error() {
  return {static_cast<int>(GetLastError()), std::system_category()};
}

/// The text that `fill(buffer, capacity)` writes, in a buffer that grows until it fits. `fill`
/// returns the length, or at least the capacity if that is too small, or 0 with an error set.
template <class Fill>
std::optional<std::wstring> wide_result(const Fill& fill) {
  for (std::wstring text(MAX_PATH, 0);; text.resize(2 * text.size())) {
    SetLastError(ERROR_SUCCESS);
    const DWORD length = fill(text.data(), static_cast<DWORD>(text.size()));
    if (length == 0 && GetLastError() != ERROR_SUCCESS) return std::nullopt;
    if (length < text.size()) return text.erase(length);
  }
}

/// The file of a loaded module, or of the program if that is null.
inline std::wstring module_file(HMODULE module) {
  const auto ask = [&](wchar_t* to, DWORD size) { return GetModuleFileNameW(module, to, size); };
  return wide_result(ask).value_or(std::wstring());
}

}  // namespace subito
