#pragma once

#include <string>
#include <vector>

#include "commands.h"

namespace subito::cli {

struct Request {
  Inputs inputs;
  /// Each input's name and type, and whether it was made up, as lines that are safe to print.
  std::string description;
};

/// One request, or one for each `--shape` of an input that has several. Inputs that are not given
/// are made up, the same on every call.
std::vector<Request> make_requests(const Session& session, const ModelArguments& arguments);

}  // namespace subito::cli
