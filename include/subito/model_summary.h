#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "subito/export.h"
#include "subito/value.h"

namespace subito {

/// What a model's file holds.
struct ModelSummary {
  struct Operator {
    std::string domain;  ///< Empty is ONNX's default domain.
    std::string name;
    int opset = 0;
    int64_t nodes = 0;  ///< In all graphs, with each call of a function as its nodes.
    bool is_supported = false;
  };

  ModelMetadata metadata;
  std::vector<ValueInfo> inputs{};
  std::vector<ValueInfo> outputs{};
  std::vector<Operator> operators{};   ///< Sorted by domain and name.
  std::map<DType, int64_t> weights{};  ///< How many elements the constants of each type have.
};

/// Reads a model and compiles nothing, so it serves one that Subito cannot run too.
SUBITO_API ModelSummary summarize(const std::filesystem::path& model);

}  // namespace subito
