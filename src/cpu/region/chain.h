#pragma once

#include <optional>
#include <vector>

#include "cpu/kernel.h"
#include "cpu/region/region_code.h"
#include "cpu/simd/chain_kernel.h"

namespace subito::cpu {

/// Some of an anchor's result, seen as a matrix.
struct EpiloguePart {
  int64_t first_row = 0;
  int64_t rows = 0;
  int64_t first_column = 0;
  int64_t columns = 0;
  Tile values;
  int64_t row_step = 1;  ///< From one of the part's rows to the next, in the result.
};

/// An epilogue in which each operation takes the result of the one before: a bias, a residual, and
/// an activation made of arithmetic and clipping. It runs in one pass, with the bits of the loops.
class Chain {
 public:
  /// Nothing if the region is no such chain, or its rows are not evenly spaced at these sizes.
  static std::optional<Chain> match(const RegionCode& code, Symbols symbols);

  /// Whether it takes a part of this size.
  bool suits(int64_t rows, int64_t columns) const {
    return rows >= kFewestChainRows && columns >= kernel_->fewest_columns;
  }
  void run(const Workspace& workspace, const EpiloguePart& part) const;

 private:
  static constexpr size_t kMostLinks = 16;
  /// A link, with its place in bytes if it has one.
  struct Placed {
    Link link;
    int buffer = -1;
    int64_t offset = 0;
  };
  class Matcher;

  const ChainKernel* kernel_ = &chain_kernel();
  std::vector<Placed> links_;
};

}  // namespace subito::cpu
