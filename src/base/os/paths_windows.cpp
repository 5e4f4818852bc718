#include "base/os/paths.h"
#include "base/os/win32.h"

namespace subito {

std::filesystem::path resolve_links(const std::filesystem::path& path, std::error_code& error) {
  const Handle file(CreateFileW(path.c_str(), FILE_READ_ATTRIBUTES, kShareAll, nullptr,
                                OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, nullptr));
  const auto ask = [&](wchar_t* to, DWORD size) {
    return GetFinalPathNameByHandleW(file.get(), to, size, VOLUME_NAME_DOS);
  };
  std::optional<std::wstring> real = file ? wide_result(ask) : std::nullopt;
  error = real ? std::error_code() : last_error();
  if (!real) return {};
  // The answer is \\?\C:\... or \\?\UNC\server\..., which `std::filesystem` cannot take apart.
  return real->starts_with(LR"(\\?\UNC\)") ? real->replace(0, 7, L"\\") : real->erase(0, 4);
}

}  // namespace subito
