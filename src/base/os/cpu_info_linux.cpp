#include "base/os/cpu_info.h"

#include <fmt/core.h>
#include <sched.h>
#include <sys/auxv.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <limits>
#include <set>
#include <string>
#include <thread>

#include "base/checked.h"

namespace subito {
namespace {

namespace fs = std::filesystem;

/// No limit is spelled "max" in version 2 and -1 in version 1.
std::optional<int> quota_of(const fs::path& group) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(
      std::min<int64_t>(ceil_div(quota, period), std::numeric_limits<int>::max()));
}

/// Hardware threads of one core share its vector units, so they count once.
int cores_in_affinity_mask() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0) {
    return static_cast<int>(std::thread::hardware_concurrency());
  }
  std::set<int> cores;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    std::ifstream siblings(
        fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu));
    int first = 0;
    cores.insert(siblings >> first ? first : cpu);
  }
  return static_cast<int>(cores.size());
}

}  // namespace

std::optional<int> cgroup_core_quota(const fs::path& root) {
  std::optional<int> tightest;
  const auto visit = [&](const fs::path& group) {
    const std::optional<int> quota = quota_of(group);
    if (quota && (!tightest || *quota < *tightest)) tightest = quota;
  };
  // Each line is "id:controllers:/path". Version 2 names no controllers.
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(memberships, id, ':') &&
                                          std::getline(memberships, controllers, ':') &&
                                          std::getline(memberships, path);) {
    fs::path group = root / "sys/fs/cgroup" / controllers;
    visit(group);
    for (const fs::path& part : fs::path(path).relative_path()) visit(group /= part);
  }
  return tightest;
}

int usable_cores() {
  static const int kCores = [] {
    const int cores = std::max(cores_in_affinity_mask(), 1);
    return std::min(cores, cgroup_core_quota("/").value_or(cores));
  }();
  return kCores;
}

bool has_arm_dot_product() {
#ifdef __aarch64__
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
  return false;
#endif
}

}  // namespace subito
