#include "base/os/shared_library.h"

#include <dlfcn.h>
#include <link.h>

namespace subito {

std::optional<SharedLibrary> SharedLibrary::open(const std::filesystem::path& file) {
  void* handle = dlopen(file.c_str(), RTLD_LAZY | RTLD_LOCAL);
  return handle != nullptr ? std::optional(SharedLibrary(handle)) : std::nullopt;
}

std::string SharedLibrary::why_open_failed() {
  const char* const reason = dlerror();  // NOLINT(concurrency-mt-unsafe): it is per thread.
  return reason != nullptr ? reason : "";
}

std::optional<SharedLibrary> SharedLibrary::if_loaded(const std::filesystem::path& file) {
  void* handle = dlopen(file.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  return handle != nullptr ? std::optional(SharedLibrary(handle)) : std::nullopt;
}

std::filesystem::path SharedLibrary::own_path() {
  static const char kInside = 0;
  Dl_info info{};
  return dladdr(&kInside, &info) != 0 ? info.dli_fname : "";
}

std::filesystem::path SharedLibrary::path() const {
  const link_map* map = nullptr;
  return dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&map)) == 0 ? map->l_name : "";
}

std::filesystem::path SharedLibrary::real_path() const {
  std::error_code ignored;
  return std::filesystem::weakly_canonical(path(), ignored);
}

void* SharedLibrary::address(const char* name) const { return dlsym(handle_, name); }

}  // namespace subito
