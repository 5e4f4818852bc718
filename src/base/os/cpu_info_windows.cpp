#include <algorithm>
#include <vector>

#include "base/os/cpu_info.h"
#include "base/os/win32.h"

namespace subito {
namespace {

/// Hardware threads of one core share its vector units, so they count once. Both calls speak of
/// the process's own group of at most 64 processors.
int cores_in_affinity_mask() {
  DWORD_PTR allowed = 0;
  DWORD_PTR all = 0;
  GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all);
  if (allowed == 0) allowed = ~allowed;  // The process spans groups.
  DWORD bytes = 0;
  GetLogicalProcessorInformation(nullptr, &bytes);
  std::vector<SYSTEM_LOGICAL_PROCESSOR_INFORMATION> parts(bytes / sizeof(parts[0]));
  GetLogicalProcessorInformation(parts.data(), &bytes);
  return static_cast<int>(std::ranges::count_if(parts, [&](const auto& part) {
    return part.Relationship == RelationProcessorCore && (part.ProcessorMask & allowed) != 0;
  }));
}

}  // namespace

int usable_cores() {
  static const int kCores = std::max(cores_in_affinity_mask(), 1);
  return kCores;
}

bool has_arm_dot_product() { return false; }

}  // namespace subito
