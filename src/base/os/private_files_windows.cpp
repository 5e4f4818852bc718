#include <algorithm>
#include <array>
#include <memory>

#include "base/os/private_files.h"
#include "base/os/win32.h"
// After windows.h.
#include <aclapi.h>
#include <sddl.h>

namespace subito {
namespace {

namespace fs = std::filesystem;

struct FreeLocal {
  void operator()(void* memory) const { LocalFree(memory); }
};
using Local = std::unique_ptr<void, FreeLocal>;

std::wstring text_of(PSID account) {
  wchar_t* text = nullptr;
  if (ConvertSidToStringSidW(account, &text) == 0) return {};
  const Local owner(text);
  return text;
}

std::wstring this_user() {
  HANDLE opened = nullptr;
  OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &opened);
  const Handle token(opened);
  alignas(TOKEN_USER) std::array<std::byte, sizeof(TOKEN_USER) + SECURITY_MAX_SID_SIZE> user{};
  DWORD size = user.size();
  if (GetTokenInformation(token.get(), TokenUser, user.data(), size, &size) == 0) return {};
  return text_of(reinterpret_cast<const TOKEN_USER*>(user.data())->User.Sid);
}

/// The system and the administrators can do anything to this user's files in any case.
bool is_trusted(PSID account) {
  return IsWellKnownSid(account, WinLocalSystemSid) != 0 ||
         IsWellKnownSid(account, WinBuiltinAdministratorsSid) != 0 ||
         text_of(account) == this_user();
}

bool lets_others_write(ACL* rules) {
  constexpr ACCESS_MASK kWriting = FILE_WRITE_DATA | FILE_APPEND_DATA | FILE_DELETE_CHILD | DELETE |
                                   WRITE_DAC | WRITE_OWNER | GENERIC_WRITE | GENERIC_ALL;
  if (rules == nullptr) return true;
  for (DWORD index = 0; index < rules->AceCount; ++index) {
    void* entry = nullptr;
    if (GetAce(rules, index, &entry) == 0) return true;
    auto* rule = static_cast<ACCESS_ALLOWED_ACE*>(entry);
    if (rule->Header.AceType == ACCESS_DENIED_ACE_TYPE || (rule->Mask & kWriting) == 0) continue;
    if (rule->Header.AceType != ACCESS_ALLOWED_ACE_TYPE || !is_trusted(&rule->SidStart))
      return true;
  }
  return false;
}

enum class Trust { Foreign, Owned, Private };

Trust trust_in(const Handle& file) {
  PSID owner = nullptr;
  ACL* rules = nullptr;
  PSECURITY_DESCRIPTOR descriptor = nullptr;
  if (GetSecurityInfo(file.get(), SE_FILE_OBJECT,
                      OWNER_SECURITY_INFORMATION | DACL_SECURITY_INFORMATION, &owner, nullptr,
                      &rules, nullptr, &descriptor) != ERROR_SUCCESS) {
    return Trust::Foreign;
  }
  const Local memory(descriptor);
  if (owner == nullptr || !is_trusted(owner)) return Trust::Foreign;
  return lets_others_write(rules) ? Trust::Owned : Trust::Private;
}

/// Opens a link itself, not what it leads to.
Handle open_existing(const fs::path& path, DWORD access) {
  return Handle(CreateFileW(path.c_str(), access, kShareAll, nullptr, OPEN_EXISTING,
                            FILE_FLAG_BACKUP_SEMANTICS | FILE_FLAG_OPEN_REPARSE_POINT, nullptr));
}

/// `kind` is the attribute of a folder, or 0 for a file.
bool is_private(const Handle& file, DWORD kind) {
  BY_HANDLE_FILE_INFORMATION status{};
  constexpr DWORD kKinds = FILE_ATTRIBUTE_DIRECTORY | FILE_ATTRIBUTE_REPARSE_POINT;
  return file && GetFileInformationByHandle(file.get(), &status) != 0 &&
         (status.dwFileAttributes & kKinds) == kind && trust_in(file) == Trust::Private;
}

/// What a new file or folder is given in place of its parent's rules.
class ForThisUserOnly {
 public:
  ForThisUserOnly() {
    const std::wstring rules = L"D:P(A;OICI;FA;;;" + this_user() + L")";
    ConvertStringSecurityDescriptorToSecurityDescriptorW(
        rules.c_str(), SDDL_REVISION_1, &attributes_.lpSecurityDescriptor, nullptr);
    descriptor_.reset(attributes_.lpSecurityDescriptor);
  }
  SECURITY_ATTRIBUTES* get() { return &attributes_; }

 private:
  SECURITY_ATTRIBUTES attributes_{.nLength = sizeof(SECURITY_ATTRIBUTES)};
  Local descriptor_;
};

}  // namespace

bool is_private_folder(const fs::path& folder) {
  constexpr DWORD kLook = READ_CONTROL | FILE_READ_ATTRIBUTES;
  return is_private(open_existing(folder, kLook), FILE_ATTRIBUTE_DIRECTORY) &&
         trust_in(open_existing(folder / "..", kLook)) != Trust::Foreign;
}

bool make_private_folder(const fs::path& folder) {
  std::error_code ignored;
  fs::create_directories(folder.parent_path(), ignored);
  CreateDirectoryW(folder.c_str(), ForThisUserOnly().get());
  return is_private_folder(folder);
}

std::optional<std::string> read_private_file(const fs::path& path) {
  // The open file is what is checked, since its name may be given to another at any time.
  const Handle file = open_existing(path, GENERIC_READ);
  LARGE_INTEGER size{};
  if (!is_private(file, 0) || GetFileSizeEx(file.get(), &size) == 0 || size.HighPart != 0) {
    return std::nullopt;
  }
  std::string bytes(size.LowPart, '\0');
  DWORD read = 0;
  ReadFile(file.get(), bytes.data(), size.LowPart, &read, nullptr);
  return read == bytes.size() ? std::optional(std::move(bytes)) : std::nullopt;
}

bool write_private_file(const fs::path& path, std::string_view bytes) {
  const Handle file(CreateFileW(path.c_str(), GENERIC_WRITE, kShareAll, ForThisUserOnly().get(),
                                CREATE_NEW, FILE_ATTRIBUTE_NORMAL, nullptr));
  if (!file) return false;
  DWORD written = 0;
  WriteFile(file.get(), bytes.data(), static_cast<DWORD>(bytes.size()), &written, nullptr);
  if (written == bytes.size()) return true;
  DeleteFileW(path.c_str());
  return false;
}

}  // namespace subito
