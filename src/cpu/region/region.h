#pragma once

#include <cstdint>

#include "cpu/kernel.h"
#include "cpu/region/chain.h"
#include "cpu/region/region_layout.h"

namespace subito::cpu {

/// Runs an anchor's region on parts of its result while they are in the cache. To it the result is
/// a matrix: the region's last axis gives the columns, and the others, flattened, give the rows.
class Epilogue {
 public:
  using Part = EpiloguePart;

  /// Reserves its memory in each worker's scratch.
  Epilogue(const RegionCode& code, Symbols symbols, ScratchLayout& worker);
  void run(const Workspace& workspace, std::byte* worker_scratch, const Part& part) const;

 private:
  RegionLayout layout_;
  int64_t scratch_;
  std::optional<Chain> chain_;
};

}  // namespace subito::cpu
