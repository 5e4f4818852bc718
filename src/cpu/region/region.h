#pragma once

#include <cstdint>

#include "cpu/kernel.h"
#include "cpu/region/region_layout.h"

namespace subito::cpu {

/// Runs an anchor's region on parts of its result while they are in the cache. To it the result is
/// a matrix: the region's last axis gives the columns, and the others, flattened, give the rows.
class Epilogue {
 public:
  struct Part {
    int64_t first_row = 0;
    int64_t rows = 0;
    int64_t first_column = 0;
    int64_t columns = 0;
    Tile values;
    int64_t row_step = 1;  ///< From one of the part's rows to the next, in the result.
  };

  /// Reserves its memory in each worker's scratch.
  Epilogue(const RegionCode& code, Symbols symbols, ScratchLayout& worker);
  void run(const Workspace& workspace, std::byte* worker_scratch, const Part& part) const;

 private:
  RegionLayout layout_;
  int64_t scratch_;
};

}  // namespace subito::cpu
