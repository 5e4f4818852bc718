#pragma once

#include <vector>

#include "cuda/codegen/planner.h"
#include "runtime/size_uses.h"

namespace subito::cuda {

/// The sizes of a schedule that no choice of kernel depends on, such as the length of a KV cache.
/// Runs that differ only in those share a graph and a tuning, and patch the steps that use them.
struct FreeSizes {
  explicit FreeSizes(const KernelPlan& plan);

  /// The symbols, with zero for the free ones.
  std::vector<int64_t> without_free(Symbols symbols) const;

  std::vector<bool> is_free;  ///< By symbol.
  SizeUses uses;
  std::vector<int> temporaries;  ///< Those whose size depends on a free symbol.
};

}  // namespace subito::cuda
