#include "base/disk_cache.h"

#include <fmt/core.h>

#include <algorithm>
#include <random>
#include <vector>

#include "base/os/environment.h"
#include "base/os/paths.h"
#include "base/os/private_files.h"

namespace subito {
namespace {

namespace fs = std::filesystem;

/// An entry is its checksum, and then its bytes. Another format takes another folder.
constexpr const char* kFolder = "subito-kernels-v2";
constexpr size_t kNameLength = 32;
constexpr size_t kDraftSuffixLength = 9;

/// It covers the name, so that an entry cannot pass for another.
std::string checksum(const std::string& name, std::string_view bytes) {
  return fingerprint(name + fingerprint(bytes));
}

/// Whether `write` gives such a name to an entry, or to its draft.
bool is_entry_name(std::string name) {
  if (name.size() == kNameLength + kDraftSuffixLength && name[kNameLength] == '.') {
    name.erase(kNameLength, 1);
  } else if (name.size() != kNameLength) {
    return false;
  }
  return name.find_first_not_of("0123456789abcdef") == std::string::npos;
}

fs::path default_root() {
  const std::string own = environment_variable("SUBITO_CACHE_DIR");
  if (!own.empty()) return path_from_utf8(own);
  const fs::path caches = user_cache_folder();
  return caches.empty() ? caches : caches / "subito";
}

}  // namespace

DiskCache::DiskCache(const fs::path& root, uintmax_t byte_limit)
    : folder_(root.empty() ? default_root() : root), byte_limit_(byte_limit) {
  if (!folder_.empty()) folder_ /= kFolder;
}

std::optional<std::string> DiskCache::read(std::string_view key) const {
  if (folder_.empty() || !is_private_folder(folder_)) return std::nullopt;
  const std::string name = fingerprint(key);
  const std::string entry = read_private_file(folder_ / name).value_or("");
  if (entry.size() < kNameLength) return std::nullopt;
  std::string bytes = entry.substr(kNameLength);
  if (!entry.starts_with(checksum(name, bytes))) return std::nullopt;
  std::error_code ignored;
  fs::last_write_time(folder_ / name, fs::file_time_type::clock::now(), ignored);
  return bytes;
}

void DiskCache::write(std::string_view key, std::string_view bytes) {
  if (folder_.empty() || !make_private_folder(folder_)) return;
  const std::string name = fingerprint(key);
  const fs::path draft = folder_ / fmt::format("{}.{:08x}", name, std::random_device()());
  std::error_code error;
  if (write_private_file(draft, checksum(name, bytes).append(bytes))) {
    fs::rename(draft, folder_ / name, error);
    if (error) fs::remove(draft, error);
  }

  const uintmax_t interval = byte_limit_ / 8;
  const uintmax_t size = name.size() + bytes.size();
  const uintmax_t before = written_.fetch_add(size);
  if (before == 0 || before / interval != (before + size) / interval) trim();
}

void DiskCache::trim() const {
  struct Entry {
    fs::file_time_type used;
    uintmax_t bytes;
    fs::path path;
  };
  std::vector<Entry> entries;
  std::error_code error;
  for (fs::directory_iterator it(folder_, error), end; it != end; it.increment(error)) {
    if (!is_entry_name(to_utf8(it->path().filename())) || it->is_symlink(error)) continue;
    const uintmax_t bytes = it->file_size(error);
    if (!error) entries.push_back({it->last_write_time(error), bytes, it->path()});
  }
  std::ranges::sort(entries, std::greater(), &Entry::used);
  uintmax_t kept = 0;
  for (const Entry& entry : entries) {
    kept += entry.bytes;
    if (kept > byte_limit_ / 4 * 3) fs::remove(entry.path, error);
  }
}

}  // namespace subito
