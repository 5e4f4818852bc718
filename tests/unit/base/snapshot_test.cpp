#include "base/snapshot.h"

#include <gtest/gtest.h>

#include <fstream>

#include "base/os/paths.h"
#include "base/os/process.h"

namespace subito {
namespace {

TEST(Snapshot, OutlivesChangesToItsFile) {
  const std::filesystem::path path =
      path_from_utf8(testing::TempDir() + "snapshot \xc3\xa9 " + std::to_string(process_id()));
  for (const size_t size : {100, 9'000'001}) {  // In memory, and in a mapped copy.
    std::string text(size, '\0');
    for (size_t at = 0; at < size; ++at) text[at] = static_cast<char>(at % 251);
    std::ofstream(path, std::ios::binary) << text;
    EXPECT_TRUE(InputFile(path).map_private_copy().view == text);
    const SharedBytes snapshot = snapshot_of_file(path);
    std::ofstream(path, std::ios::binary) << "new";
    EXPECT_EQ(snapshot_of_file(path).view, "new");
    EXPECT_TRUE(std::filesystem::remove(path));
    evict_if_mapped(snapshot.view.data(), size);
    EXPECT_TRUE(snapshot.view == text);
  }
}

}  // namespace
}  // namespace subito
