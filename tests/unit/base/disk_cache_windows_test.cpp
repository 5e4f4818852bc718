#include "base/disk_cache_fixture.h"
#include "base/os/environment.h"
#include "base/os/paths.h"
#include "base/os/win32.h"
// After windows.h.
#include <sddl.h>

namespace subito {
namespace {

namespace fs = std::filesystem;

void set_rules(const fs::path& path, const wchar_t* rules) {
  PSECURITY_DESCRIPTOR descriptor = nullptr;
  ASSERT_TRUE(ConvertStringSecurityDescriptorToSecurityDescriptorW(rules, SDDL_REVISION_1,
                                                                   &descriptor, nullptr));
  ASSERT_TRUE(SetFileSecurityW(path.c_str(), DACL_SECURITY_INFORMATION, descriptor));
  LocalFree(descriptor);
}

TEST_F(DiskCacheTest, WhatEveryoneMayWriteIsAMiss) {
  for (const bool whole_folder : {false, true}) {
    fs::remove_all(root);
    DiskCache cache(root);
    cache.write("key", "bytes");
    ASSERT_EQ(cache.read("key"), "bytes");
    set_rules(whole_folder ? files().at(0).parent_path() : files().at(0), L"D:P(A;;FA;;;WD)");
    EXPECT_EQ(cache.read("key"), std::nullopt) << whole_folder;
  }
}

TEST_F(DiskCacheTest, TheEnvironmentNamesTheDefaultFolder) {
  // In a child process, which leaves this one's environment alone.
  const auto read_roots = [] {
    set_environment_variable("SUBITO_CACHE_DIR", "");
    set_environment_variable("LOCALAPPDATA", to_utf8(L"C:\\Zo\u00eb"));
    const bool is_local = DiskCache("").root() == L"C:\\Zo\u00eb\\subito";
    set_environment_variable("SUBITO_CACHE_DIR", to_utf8(L"C:\\\u6a21"));
    std::_Exit(is_local && DiskCache("").root() == L"C:\\\u6a21" ? 0 : 1);
  };
  EXPECT_EXIT(read_roots(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace subito
