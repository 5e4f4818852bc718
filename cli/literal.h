#pragma once

#include <optional>
#include <string>

#include "report/placeholder_inputs.h"

namespace subito::cli {

/// An input that is written out: numbers with commas between them, or one string. Without `shape`
/// it takes the declared one, whose last open axis holds what the others leave.
Tensor parse_literal(const std::string& text, const ValueInfo& input,
                     const std::optional<report::Shape>& shape);

}  // namespace subito::cli
