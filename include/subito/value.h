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
/// Two host vectors of one length. The keys are int64 or strings.
struct Map {
  Tensor keys;
  Tensor values;
};
/// What a classifier gives through ZipMap: a map for each row.
using MapSequence = std::vector<Map>;
/// What a model takes or returns. `std::monostate` is an ONNX optional that holds nothing.
using Value = std::variant<std::monostate, Tensor, Sequence, Map, MapSequence>;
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
  /// With a value, it is a map or a sequence of maps, and `dtype` is that of their values.
  std::optional<DType> key_dtype{};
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
