#pragma once

#include "cuda/tune/tuner.h"

namespace subito::cuda {

/// The fastest selection for each step, from `cache` or by timing its candidates and the
/// libraries', and then the whole plan. A winner must give the generic kernel's results. With
/// SUBITO_DUMP=tuning, every candidate is timed and checked, and the times go to standard error.
std::vector<Selection> search_fastest(const CudaProgram& program, Symbols symbols,
                                      LibrarySearch& libraries, const Budget& budget,
                                      ModuleCache& modules, DiskCache& cache, bool use_tf32,
                                      const TuningProgress& progress, const std::stop_token& stop);

}  // namespace subito::cuda
