#pragma once

#include <filesystem>
#include <optional>

namespace subito {

/// How many threads can work at once: the physical cores in the process's affinity mask, or fewer
/// if a control group limits its CPU time.
int usable_cores();

/// Whether the CPU has Arm's `sdot`.
bool has_arm_dot_product();

/// Linux only. The tightest CPU quota of the process's control group and its ancestors, in cores,
/// rounded up. `root` stands for "/".
std::optional<int> cgroup_core_quota(const std::filesystem::path& root);

}  // namespace subito
