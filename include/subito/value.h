#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "subito/tensor.h"

namespace subito {

using Sequence = std::vector<Tensor>;
/// What a model takes or returns. `std::monostate` is an ONNX optional that holds nothing.
using Value = std::variant<std::monostate, Tensor, Sequence>;
using Inputs = std::map<std::string, Value, std::less<>>;

/// An axis as the model declares it: unknown, a size, or a name.
using DeclaredAxis = std::variant<std::monostate, int64_t, std::string>;

/// An input or output as the model declares it.
struct ValueInfo {
  std::string name;
  DType dtype = DType::Float32;
  /// Without a value, the rank is not declared.
  std::optional<std::vector<DeclaredAxis>> shape{};
  bool is_sequence = false;
  bool is_optional = false;
};

struct ModelMetadata {
  std::string producer_name;
  std::string graph_name;
  std::string graph_description;
  std::string domain;
  std::string description;
  int64_t version = 0;
  std::map<std::string, std::string> custom;
};

}  // namespace subito
