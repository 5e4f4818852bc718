#include "base/os/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <system_error>

#include "base/error.h"
#include "base/os/descriptor.h"
#include "base/thread_pool.h"

namespace subito {
namespace {

/// Writers of one file take turns, so a copy is several files, mapped side by side.
constexpr size_t kPartBytes = size_t{64} << 20;

[[noreturn]] void fail_to_open(const std::filesystem::path& path, int error) {
  fail(error == ENOMEM ? ErrorCode::OutOfMemory : ErrorCode::NoSuchFile, "cannot open {}: {}",
       path.string(), std::generic_category().message(error));
}

bool map_part(int source, size_t offset, size_t bytes, const std::filesystem::path& folder,
              char* place) {
  const Descriptor part(::open(folder.c_str(), O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, S_IRUSR));
  if (part.get() < 0) return false;
  auto from = static_cast<off_t>(offset);
  for (size_t left = bytes; left > 0;) {
    ssize_t copied = ::copy_file_range(source, &from, part.get(), nullptr, left, 0);
    // That one does not cross file systems.
    if (copied < 0) copied = ::sendfile(part.get(), source, &from, left);
    if (copied <= 0) return false;
    left -= static_cast<size_t>(copied);
  }
  return ::mmap(place, bytes, PROT_READ, MAP_PRIVATE | MAP_FIXED, part.get(), 0) != MAP_FAILED;
}

}  // namespace

// Without O_NONBLOCK, opening a named pipe waits for a writer.
InputFile::InputFile(const std::filesystem::path& path) : path_(path) {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (file.get() < 0 || ::fstat(file.get(), &status) != 0) fail_to_open(path, errno);
  if (S_ISDIR(status.st_mode)) fail_to_open(path, EISDIR);
  if (!S_ISREG(status.st_mode)) {
    fail(ErrorCode::NoSuchFile, "cannot open {}: it is not a regular file", path.string());
  }
  size_ = static_cast<size_t>(status.st_size);
  handle_ = ::fcntl(file.get(), F_DUPFD_CLOEXEC, 0);
  if (handle_ < 0) fail_to_open(path, errno);
}

InputFile::~InputFile() { ::close(static_cast<int>(handle_)); }

void InputFile::read(size_t offset, size_t bytes, char* to) const {
  for (size_t done = 0; done < bytes;) {
    const ssize_t got = ::pread(static_cast<int>(handle_), to + done, bytes - done,
                                static_cast<off_t>(offset + done));
    if (got < 0 && errno != EINTR) fail_to_open(path_, errno);
    if (got == 0) fail(ErrorCode::InvalidFile, "{} was cut off while it was read", path_.string());
    done += static_cast<size_t>(std::max<ssize_t>(got, 0));
  }
}

SharedBytes InputFile::map_private_copy() const {
  void* start = ::mmap(nullptr, size_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) fail_to_open(path_, errno);
  const std::shared_ptr<char> copy(static_cast<char*>(start),
                                   [size = size_](char* mapped) { ::munmap(mapped, size); });
  std::error_code error;
  const std::filesystem::path folders[] = {std::filesystem::canonical(path_, error).parent_path(),
                                           std::filesystem::temp_directory_path(error)};
  for (const std::filesystem::path& folder : folders) {
    // It never takes the last of a disk.
    if (std::filesystem::space(folder, error).available / 2 < size_ || error) continue;
    std::atomic<bool> whole = true;
    const auto parts = static_cast<int64_t>((size_ + kPartBytes - 1) / kPartBytes);
    ThreadPool(0).for_each(parts, [&](int64_t part, int /*worker*/) {
      const size_t offset = static_cast<size_t>(part) * kPartBytes;
      if (whole && !map_part(static_cast<int>(handle_), offset,
                             std::min(kPartBytes, size_ - offset), folder, copy.get() + offset)) {
        whole = false;
      }
    });
    if (whole) return {{copy.get(), size_}, copy};
  }
  return {};
}

void evict_mapped_pages(const void* data, size_t size) {
  const auto page = static_cast<size_t>(::sysconf(_SC_PAGESIZE));
  const size_t skew = reinterpret_cast<uintptr_t>(data) % page;
  // Neighbours that share the end pages lose nothing: the mapping is read-only.
  if (size >= page) {
    ::madvise(static_cast<char*>(const_cast<void*>(data)) - skew, size + skew, MADV_DONTNEED);
  }
}

}  // namespace subito
