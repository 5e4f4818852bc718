#include <system_error>

#include "base/os/paths.h"
#include "base/os/shared_library.h"
#include "base/os/win32.h"

namespace subito {

namespace fs = std::filesystem;

std::optional<SharedLibrary> SharedLibrary::open(const fs::path& file) {
  // These flags leave the current folder and PATH out of the search, also for what it imports.
  DWORD places = LOAD_LIBRARY_SEARCH_DEFAULT_DIRS;
  if (file.has_parent_path()) {
    if (!file.is_absolute()) return std::nullopt;
    places |= LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR;
  }
  DWORD mode = 0;
  SetThreadErrorMode(SEM_FAILCRITICALERRORS, &mode);  // A damaged file would open a dialog.
  HMODULE module = LoadLibraryExW(file.lexically_normal().c_str(), nullptr, places);
  SetThreadErrorMode(mode, nullptr);
  return module != nullptr ? std::optional(SharedLibrary(module)) : std::nullopt;
}

std::string SharedLibrary::why_open_failed() {
  return std::system_category().message(static_cast<int>(GetLastError()));
}

std::optional<SharedLibrary> SharedLibrary::if_loaded(const fs::path& file) {
  HMODULE module = nullptr;
  GetModuleHandleExW(0, file.c_str(), &module);
  return module != nullptr ? std::optional(SharedLibrary(module)) : std::nullopt;
}

fs::path SharedLibrary::own_path() {
  static const char kInside = 0;
  HMODULE module = nullptr;
  GetModuleHandleExW(
      GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT,
      reinterpret_cast<const wchar_t*>(&kInside), &module);
  return module_file(module);
}

fs::path SharedLibrary::path() const { return module_file(static_cast<HMODULE>(handle_)); }

fs::path SharedLibrary::real_path() const {
  std::error_code error;
  const fs::path real = resolve_links(path(), error);
  return error ? path() : real;
}

void* SharedLibrary::address(const char* name) const {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(handle_), name));
}

}  // namespace subito
