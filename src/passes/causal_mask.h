#pragma once

#include <optional>

#include "ir/graph.h"

namespace subito::passes {

/// For a value of shape [..., S, T]: the offset for which element (i, j) provably is `visible` when
/// `j <= i + offset` and `hidden` otherwise. It reads index arithmetic and triangular constants.
std::optional<ir::Dim> causal_offset(ir::Value mask, double visible, double hidden);

}  // namespace subito::passes
