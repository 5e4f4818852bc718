#pragma once

#include <stop_token>
#include <vector>

#include "cuda/tune/benchmark.h"

namespace subito::cuda {

/// Alike steps, and the ways to run them that were nearly the fastest when timed alone.
struct Finalists {
  std::vector<size_t> steps;
  std::vector<Selection> selections;  ///< The fastest first.
  size_t generic = 0;                 ///< Which of them an untuned shape runs.
};

/// A step's time depends on its neighbours: on what they leave in L2, and on whether their blocks
/// fit a multiprocessor beside its own. So this times the whole program, and changes `plan` to the
/// finalists with which that is fastest. The result is no slower than the generic kernels.
void tune_whole_plan(Benchmark& benchmark, std::span<const Finalists> all,
                     std::vector<Selection>& plan, const std::stop_token& stop);

}  // namespace subito::cuda
