#pragma once

#include <optional>
#include <string>

#include "subito/session.h"

namespace subito::cli {

/// How `actual` differs from `expected`, if it does.
///
/// A float passes if it is within ONNX's own test limits, or within `tolerance` times the largest
/// magnitude in its tensor. All else must be equal. The default tolerance suits the coarser of
/// `precision` and the tensor's type.
std::optional<std::string> difference(const Value& actual, const Value& expected,
                                      Precision precision, std::optional<double> tolerance);

}  // namespace subito::cli
