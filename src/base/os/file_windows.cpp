#include <algorithm>
#include <random>
#include <vector>

#include "base/error.h"
#include "base/os/file.h"
#include "base/os/paths.h"
#include "base/os/win32.h"

namespace subito {
namespace {

namespace fs = std::filesystem;

constexpr size_t kChunk = size_t{4} << 20;

[[noreturn]] void fail_to_open(const fs::path& path) {
  const std::error_code error = last_error();
  fail(error == std::errc::not_enough_memory ? ErrorCode::OutOfMemory : ErrorCode::NoSuchFile,
       "cannot open {}: {}", to_utf8(path), error.message());
}

/// Nobody else can open it, and it goes when it is closed, even by a crash. Null on failure.
std::shared_ptr<Handle> make_scratch_file(const fs::path& folder) {
  std::random_device random;
  const fs::path path = folder / fmt::format("subito-{:08x}{:08x}.tmp", random(), random());
  auto file = std::make_shared<Handle>(
      CreateFileW(path.c_str(), GENERIC_READ | GENERIC_WRITE, /*dwShareMode=*/0, nullptr,
                  CREATE_NEW, FILE_ATTRIBUTE_TEMPORARY | FILE_FLAG_DELETE_ON_CLOSE, nullptr));
  return *file ? file : nullptr;
}

}  // namespace

InputFile::InputFile(const fs::path& path) : path_(path) {
  Handle file(CreateFileW(path.c_str(), GENERIC_READ, kShareAll, nullptr, OPEN_EXISTING,
                          FILE_FLAG_BACKUP_SEMANTICS, nullptr));
  if (!file) fail_to_open(path);
  BY_HANDLE_FILE_INFORMATION status{};
  if (GetFileType(file.get()) != FILE_TYPE_DISK ||
      GetFileInformationByHandle(file.get(), &status) == 0 ||
      (status.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) != 0) {
    fail(ErrorCode::NoSuchFile, "cannot open {}: it is not a regular file", to_utf8(path));
  }
  size_ = size_t{status.nFileSizeHigh} << 32 | status.nFileSizeLow;
  handle_ = reinterpret_cast<intptr_t>(file.release());
}

InputFile::~InputFile() { CloseHandle(reinterpret_cast<HANDLE>(handle_)); }

void InputFile::read(size_t offset, size_t bytes, char* to) const {
  for (size_t done = 0; done < bytes;) {
    OVERLAPPED place{};
    place.Offset = static_cast<DWORD>(offset + done);
    place.OffsetHigh = static_cast<DWORD>((offset + done) >> 32);
    DWORD got = 0;
    if (ReadFile(reinterpret_cast<HANDLE>(handle_), to + done,
                 static_cast<DWORD>(std::min(bytes - done, kChunk)), &got, &place) == 0 &&
        GetLastError() != ERROR_HANDLE_EOF) {
      fail_to_open(path_);
    }
    if (got == 0) fail(ErrorCode::InvalidFile, "{} was cut off while it was read", to_utf8(path_));
    done += got;
  }
}

// The copy has a name here, so it lies in the user's temporary folder and not beside the model.
SharedBytes InputFile::map_private_copy() const {
  std::error_code error;
  const fs::path folder = fs::temp_directory_path(error);
  // It never takes the last of a disk.
  if (fs::space(folder, error).available / 2 < size_ || error) return {};
  const std::shared_ptr<Handle> copy = make_scratch_file(folder);
  if (!copy) return {};
  std::vector<char> chunk(kChunk);
  for (size_t offset = 0; offset < size_; offset += kChunk) {
    const auto bytes = static_cast<DWORD>(std::min(kChunk, size_ - offset));
    read(offset, bytes, chunk.data());
    DWORD written = 0;
    WriteFile(copy->get(), chunk.data(), bytes, &written, nullptr);
    if (written != bytes) return {};
  }
  const Handle mapping(CreateFileMappingW(copy->get(), nullptr, PAGE_READONLY, 0, 0, nullptr));
  void* start = mapping ? MapViewOfFile(mapping.get(), FILE_MAP_READ, 0, 0, size_) : nullptr;
  if (start == nullptr) fail_to_open(path_);
  return {{static_cast<const char*>(start), size_},
          std::shared_ptr<void>(start, [copy](void* view) { UnmapViewOfFile(view); })};
}

void evict_mapped_pages(const void* data, size_t size) {
  // Unlocking pages that are not locked takes them out of the working set.
  VirtualUnlock(const_cast<void*>(data), size);
}

}  // namespace subito
