#pragma once

#include <string>
#include <vector>

#include "subito/export.h"

namespace subito {

struct OperatorInfo {
  std::string domain;  ///< Empty is ONNX's default domain.
  std::string name;
  /// Whether it computes on the host in a GPU session too, as the operators on text do.
  bool on_host = false;
};

/// Every operator that a model may use, sorted by domain and name.
SUBITO_API std::vector<OperatorInfo> supported_operators();

}  // namespace subito
