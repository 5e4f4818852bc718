#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "subito/export.h"
#include "subito/session.h"

namespace subito {

/// The node at which a run goes wrong.
struct Discrepancy {
  std::string op_type;
  std::string node;     ///< Its name, which may be empty.
  std::string output;   ///< The name of its output that is wrong.
  std::string problem;  ///< Such as "differs by 0.25 where the largest value is 3.5".
};

/// Runs a model as `options` say, and unoptimised in float32 on the CPU. If an output differs or is
/// not finite, returns the first node of the main graph at which that starts.
///
/// Floats differ if they are further apart than `tolerance` times the tensor's largest magnitude.
/// The default suits the precision in use. The inputs must be on the host.
SUBITO_API std::optional<Discrepancy> check(const std::filesystem::path& model,
                                            const Inputs& inputs,
                                            const SessionOptions& options = {},
                                            std::optional<double> tolerance = {});

}  // namespace subito
