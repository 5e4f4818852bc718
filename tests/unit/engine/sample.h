// A model with a little of everything: weights, variants, a branch, a loop and a size from data.
#pragma once

#include "subito/subito.h"

namespace subito::engine {

Session open_sample(int threads);

/// Requests differ in their sizes, which input broadcasts, the branch and the number of iterations.
Inputs sample_request(int number);

/// Whether the outputs have the same dtypes and shapes, and the same numbers to rounding.
bool agree(const std::vector<Value>& found, const std::vector<Value>& expected);

}  // namespace subito::engine
