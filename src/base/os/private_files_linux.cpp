#include "base/os/private_files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/os/descriptor.h"

namespace subito {
namespace {

bool is_private(const struct stat& status) {
  return status.st_uid == ::geteuid() && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

}  // namespace

bool is_private_folder(const std::filesystem::path& folder) {
  struct stat own{};
  struct stat parent{};
  return ::lstat(folder.c_str(), &own) == 0 && S_ISDIR(own.st_mode) && is_private(own) &&
         ::stat((folder / "..").c_str(), &parent) == 0 &&
         (parent.st_uid == own.st_uid || parent.st_uid == 0);
}

bool make_private_folder(const std::filesystem::path& folder) {
  std::error_code ignored;
  std::filesystem::create_directories(folder.parent_path(), ignored);
  ::mkdir(folder.c_str(), S_IRWXU);
  return is_private_folder(folder);
}

std::optional<std::string> read_private_file(const std::filesystem::path& path) {
  // The open file is what is checked, since its name may be given to another at any time.
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
  struct stat status{};
  if (file.get() < 0 || ::fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode) ||
      !is_private(status)) {
    return std::nullopt;
  }
  std::string bytes(static_cast<size_t>(status.st_size), '\0');
  if (::read(file.get(), bytes.data(), bytes.size()) != status.st_size) return std::nullopt;
  return bytes;
}

bool write_private_file(const std::filesystem::path& path, std::string_view bytes) {
  const Descriptor file(
      ::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (file.get() < 0) return false;
  if (::write(file.get(), bytes.data(), bytes.size()) == std::ssize(bytes)) return true;
  ::unlink(path.c_str());
  return false;
}

}  // namespace subito
