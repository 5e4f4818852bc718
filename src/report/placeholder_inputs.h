#pragma once

#include <map>
#include <string>
#include <vector>

#include "subito/session.h"

namespace subito::report {

using Shape = std::vector<int64_t>;

inline bool holds_floats(DType dtype) {
  return to_string(dtype).find("float") != std::string_view::npos;
}

/// `given`, and a made-up value for each input in `shapes` and each other that a run needs. The
/// values are the same on every call.
Inputs complete_inputs(const Session& session, Inputs given,
                       const std::map<std::string, Shape>& shapes);

}  // namespace subito::report
