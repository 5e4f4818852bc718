#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace subito {

/// A library opened at run time. It stays loaded until the process ends.
class SharedLibrary {
 public:
  /// A bare name is looked for where the system's loader looks, but on Windows never in the
  /// current folder or on PATH.
  static std::optional<SharedLibrary> open(const std::filesystem::path& file);
  /// In the loader's words, straight after `open` has failed on this thread.
  static std::string why_open_failed();
  /// Only if the process has a library of that name already.
  static std::optional<SharedLibrary> if_loaded(const std::filesystem::path& file);

  /// The library or program that holds this code.
  static std::filesystem::path own_path();

  /// Where the loader found it.
  std::filesystem::path path() const;
  /// The same, with its links followed.
  std::filesystem::path real_path() const;

  /// For code that calls the system's loader by itself.
  void* native_handle() const { return handle_; }

  /// Sets `function`, to null if the library has no such symbol.
  template <class Function>
  bool find(const char* name, Function*& function) const {
    function = reinterpret_cast<Function*>(address(name));
    return function != nullptr;
  }

 private:
  explicit SharedLibrary(void* handle) : handle_(handle) {}
  void* address(const char* name) const;

  void* handle_;
};

}  // namespace subito
