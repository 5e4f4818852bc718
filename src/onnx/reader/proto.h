// A model as its file spells it. The names point into the file.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "onnx/model.h"
#include "subito/options.h"

namespace subito::onnx {

/// The bytes are not the expected message. Whoever knows the file's name makes an `Error` of it.
struct Malformed : std::runtime_error {
  using std::runtime_error::runtime_error;
};

using Opsets = std::map<std::string_view, int>;
using Attributes = std::vector<std::shared_ptr<const Attribute>>;

struct NodeProto {
  std::string_view op_type;
  std::string_view domain;
  std::string_view overload;
  std::string_view name;
  std::vector<std::string_view> inputs;
  std::vector<std::string_view> outputs;
  Attributes attributes;
};

struct NamedTensor {
  std::string_view name;
  Tensor tensor;
};

struct GraphProto {
  std::string_view name;
  std::string_view description;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<NamedTensor> initializers;
  std::vector<NodeProto> nodes;
};

struct FunctionProto {
  std::string_view name;
  std::string_view domain;
  std::string_view overload;
  std::vector<std::string_view> inputs;
  std::vector<std::string_view> outputs;
  Attributes defaults;
  std::vector<NodeProto> nodes;
  Opsets opsets;
};

struct ModelProto {
  int64_t ir_version = 0;
  GraphProto graph;
  std::vector<FunctionProto> functions;
  Opsets opsets;
  ModelMetadata metadata;
};

struct DataFolders;

ModelProto parse_model(const SharedBytes& bytes, const DataFolders& folders,
                       const ModelOverrides& overrides);
Model resolve(const ModelProto& proto);

}  // namespace subito::onnx
