// What only Linux has, or lets a test see: forks, control groups and /proc.
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <latch>
#include <thread>

#include "base/os/cpu_info.h"
#include "base/snapshot.h"
#include "base/thread_pool.h"

namespace subito {
namespace {

namespace fs = std::filesystem;

int64_t resident_bytes() {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * sysconf(_SC_PAGESIZE);
}

TEST(Pages, EvictionFreesAMappedFileAndChangesNoByte) {
  const std::string text(16 << 20, 'x');
  const std::string path = testing::TempDir() + "evicted-" + std::to_string(getpid());
  std::ofstream(path) << text;
  const SharedBytes file = snapshot_of_file(path);
  std::filesystem::remove(path);
  ASSERT_TRUE(file.view == text);

  const int64_t before = resident_bytes();
  evict_if_mapped(text.data(), text.size());
  evict_if_mapped(file.view.data() + 3, file.view.size() - 3);
  EXPECT_LT(resident_bytes(), before - (8 << 20));
  EXPECT_TRUE(file.view == text);
  EXPECT_EQ(text.find_first_not_of('x'), std::string::npos);
}

void meet(ThreadPool& pool) {
  std::latch everyone(pool.threads());
  pool.for_each(pool.threads(), [&](int64_t, int) { everyone.arrive_and_wait(); });
}

TEST(ThreadPool, StartsNoThreadUntilOneIsNeeded) {
  const auto threads = [] { return std::distance(fs::directory_iterator("/proc/self/task"), {}); };
  const auto before = threads();
  ThreadPool pool(4);
  pool.for_each(1, [](int64_t, int) {});
  EXPECT_LE(threads(), before);
  meet(pool);
  EXPECT_GE(threads(), 4);
}

TEST(ThreadPool, HasAllItsThreadsInAChildForkedWhileItWasBusy) {
  auto pool = std::make_unique<ThreadPool>(3);
  std::latch busy(3);
  std::latch forked(1);
  std::thread caller([&] {
    pool->for_each(3, [&](int64_t, int) {
      busy.count_down();
      forked.wait();
    });
  });
  busy.wait();
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    meet(*pool);
    pool.reset();
    _exit(0);
  }
  forked.count_down();
  caller.join();
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

class CoreQuota : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(root_); }

  void write(const fs::path& file, const char* text) const {
    fs::create_directories((root_ / file).parent_path());
    std::ofstream(root_ / file) << text;
  }

  fs::path root_ = fs::path(testing::TempDir()) / ("cgroups-" + std::to_string(getpid()));
};

TEST_F(CoreQuota, IsTheTightestOfTheAncestors) {
  write("proc/self/cgroup", "0::/pods/one\n");
  write("sys/fs/cgroup/pods/one/cpu.max", "max 100000\n");
  EXPECT_EQ(cgroup_core_quota(root_), std::nullopt);
  write("sys/fs/cgroup/cpu.max", "800000 100000\n");
  write("sys/fs/cgroup/pods/cpu.max", "250000 100000\n");
  EXPECT_EQ(cgroup_core_quota(root_), 3);
}

TEST_F(CoreQuota, IsReadFromVersionOne) {
  write("proc/self/cgroup", "5:memory:/docker/a\n4:cpu,cpuacct:/docker/a\n");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(cgroup_core_quota(root_), std::nullopt);
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
  EXPECT_EQ(cgroup_core_quota(root_), 1);
}

}  // namespace
}  // namespace subito
