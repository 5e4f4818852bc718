#include "cuda/driver/nvtx.h"

#include "base/os/environment.h"

#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#define SUBITO_HAS_NVTX
#endif

namespace subito::cuda {

bool is_traced() {
  static const bool traced = has_environment_variable("NVTX_INJECTION64_PATH");
  return traced;
}

void TraceRange::push([[maybe_unused]] const std::string& name) {
#ifdef SUBITO_HAS_NVTX
  nvtxRangePushA(name.c_str());
#endif
}

TraceRange::~TraceRange() {
#ifdef SUBITO_HAS_NVTX
  if (open_) nvtxRangePop();
#endif
}

std::string label_of(const ir::Step& step) {
  constexpr size_t kLongest = 120;
  std::string label;
  for (const auto& origin : step.origins) {
    if (origin == nullptr) continue;
    if (label.size() > kLongest) return label + " + ...";
    label += label.empty() ? to_string(*origin) : " + " + origin->op_type;
  }
  return label.empty() ? "copy" : label;
}

}  // namespace subito::cuda
