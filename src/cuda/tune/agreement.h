// Whether two kernels' results are the same, to rounding.
#pragma once

#include <string>

#include "cuda/kernels/problems.h"
#include "subito/tensor.h"

namespace subito::cuda {

/// How far, relative to its size, a sum in another order may move a value that passes through this
/// dtype. For integers it is 0.
double tolerance_of(DType dtype, bool as_tf32 = false);

/// Both on the whole and in the worst element, so that one wrong among millions shows.
bool agrees(const Comparison& comparison, double tolerance);

/// A module whose argument is the words `x`, `y`, `count` and `total` of compare.cuh.
std::string comparison_source(DType dtype);

}  // namespace subito::cuda
