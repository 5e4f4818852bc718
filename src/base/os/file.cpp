#include "base/os/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <map>
#include <mutex>
#include <system_error>

#include "base/error.h"
#include "base/os/descriptor.h"
#include "base/os/mutex.h"

namespace subito {
namespace {

[[noreturn]] void fail_to_open(const std::filesystem::path& path, int error) {
  fail(error == ENOMEM ? ErrorCode::OutOfMemory : ErrorCode::NoSuchFile, "cannot open {}: {}",
       path.string(), std::generic_category().message(error));
}

/// The live mappings of `map_file`.
struct Mappings {
  Mutex mutex;
  std::map<uintptr_t, uintptr_t> starts_by_end;
};

Mappings& mappings() {
  static auto* const kMappings = new Mappings;  // A static session may unmap its model at exit.
  return *kMappings;
}

std::shared_ptr<void> own_mapping(void* start, size_t size) {
  const auto first = reinterpret_cast<uintptr_t>(start);
  std::shared_ptr<void> owner(start, [first, size](void* mapped) {
    const std::lock_guard lock(mappings().mutex);
    mappings().starts_by_end.erase(first + size);
    ::munmap(mapped, size);
  });
  const std::lock_guard lock(mappings().mutex);
  mappings().starts_by_end.emplace(first + size, first);
  return owner;
}

}  // namespace

SharedBytes map_file(const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a named pipe waits for a writer.
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (file.get() < 0 || ::fstat(file.get(), &status) != 0) fail_to_open(path, errno);
  if (S_ISDIR(status.st_mode)) fail_to_open(path, EISDIR);
  if (!S_ISREG(status.st_mode)) {
    fail(ErrorCode::NoSuchFile, "cannot open {}: it is not a regular file", path.string());
  }
  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) return {};
  void* start = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (start == MAP_FAILED) fail_to_open(path, errno);
  return {{static_cast<const char*>(start), size}, own_mapping(start, size)};
}

void evict_if_mapped(const void* data, size_t size) {
  const auto first = reinterpret_cast<uintptr_t>(data);
  const auto page = static_cast<size_t>(::sysconf(_SC_PAGESIZE));
  if (size < page) return;
  const std::lock_guard lock(mappings().mutex);
  const auto mapping = mappings().starts_by_end.lower_bound(first + size);
  if (mapping == mappings().starts_by_end.end() || mapping->second > first) return;
  // Neighbours that share the end pages lose nothing: the mapping is read-only.
  ::madvise(static_cast<char*>(const_cast<void*>(data)) - first % page, size + first % page,
            MADV_DONTNEED);
}

}  // namespace subito
