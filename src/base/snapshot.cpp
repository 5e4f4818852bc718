#include "base/snapshot.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <map>
#include <vector>

#include "base/fingerprint.h"
#include "base/os/mutex.h"
#include "base/os/pages.h"

namespace subito {
namespace {

constexpr size_t kLargestInMemory = size_t{8} << 20;

struct Snapshot {
  SharedBytes bytes;
  bool is_mapped = false;
  uint64_t number = 0;
};
using SnapshotPtr = std::shared_ptr<const Snapshot>;
/// Copies some of the contents that are wanted.
using Read = std::function<void(size_t offset, size_t bytes, char* to)>;

class Snapshots {
 public:
  static Snapshots& get() {
    static auto* const kAll = new Snapshots;  // A static session may be closed at exit.
    return *kAll;
  }

  SnapshotPtr add(SharedBytes bytes, bool is_mapped) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(by_start_, [](const auto& entry) { return entry.second.expired(); });
    auto snapshot =
        std::make_shared<const Snapshot>(Snapshot{std::move(bytes), is_mapped, ++count_});
    by_start_[snapshot->bytes.view.data()] = snapshot;
    return snapshot;
  }

  std::vector<SnapshotPtr> of_size(size_t size) {
    std::vector<SnapshotPtr> found;
    const std::scoped_lock lock(mutex_);
    for (const auto& [start, weak] : by_start_) {
      SnapshotPtr snapshot = weak.lock();
      if (snapshot && snapshot->bytes.view.size() == size) found.push_back(std::move(snapshot));
    }
    return found;
  }

  SnapshotPtr around(const void* data, size_t size) {
    const auto* first = static_cast<const char*>(data);
    const std::scoped_lock lock(mutex_);
    const auto after = by_start_.upper_bound(first);
    SnapshotPtr snapshot = after != by_start_.begin() ? std::prev(after)->second.lock() : nullptr;
    if (!snapshot) return nullptr;
    const std::string_view all = snapshot->bytes.view;
    return std::less_equal()(first + size, all.data() + all.size()) ? snapshot : nullptr;
  }

 private:
  Mutex mutex_;
  std::map<const char*, std::weak_ptr<const Snapshot>> by_start_;
  uint64_t count_ = 0;
};

/// A file's times cannot tell: it may be written twice within their resolution.
bool has_contents(const Snapshot& snapshot, const Read& read) {
  constexpr size_t kChunk = size_t{1} << 20;
  const std::string_view all = snapshot.bytes.view;
  std::string chunk(std::min(kChunk, all.size()), '\0');
  for (size_t offset = 0; offset < all.size(); offset += kChunk) {
    const std::string_view held = all.substr(offset, kChunk);
    read(offset, held.size(), chunk.data());
    const bool is_same = std::string_view(chunk).starts_with(held);
    if (snapshot.is_mapped) evict_mapped_pages(held.data(), held.size());
    if (!is_same) return false;
  }
  return true;
}

SharedBytes take(size_t size, const Read& read, const InputFile* file) {
  if (size == 0) return {};
  for (const SnapshotPtr& earlier : Snapshots::get().of_size(size)) {
    if (has_contents(*earlier, read)) return {earlier->bytes.view, earlier};
  }
  SharedBytes copy =
      file != nullptr && size > kLargestInMemory ? file->map_private_copy() : SharedBytes();
  const bool is_mapped = copy.owner != nullptr;
  if (!is_mapped) {
    const std::shared_ptr<std::byte> memory = allocate_pages(static_cast<int64_t>(size));
    auto* const bytes = reinterpret_cast<char*>(memory.get());
    read(0, size, bytes);
    copy = {{bytes, size}, memory};
  }
  const SnapshotPtr snapshot = Snapshots::get().add(std::move(copy), is_mapped);
  return {snapshot->bytes.view, snapshot};
}

}  // namespace

SharedBytes snapshot_of_file(const std::filesystem::path& path) {
  const InputFile file(path);
  return take(file.size(), std::bind_front(&InputFile::read, &file), &file);
}

SharedBytes snapshot_of_bytes(std::string_view bytes) {
  return take(
      bytes.size(), [&](size_t offset, size_t count, char* to) { bytes.copy(to, count, offset); },
      nullptr);
}

std::string identity_of_bytes(const void* data, size_t size) {
  const SnapshotPtr snapshot = Snapshots::get().around(data, size);
  if (!snapshot) return fingerprint({static_cast<const char*>(data), size});
  return fmt::format("snapshot {} at {} for {}", snapshot->number,
                     static_cast<const char*>(data) - snapshot->bytes.view.data(), size);
}

void evict_if_mapped(const void* data, size_t size) {
  const SnapshotPtr snapshot = Snapshots::get().around(data, size);
  if (snapshot && snapshot->is_mapped) evict_mapped_pages(data, size);
}

}  // namespace subito
