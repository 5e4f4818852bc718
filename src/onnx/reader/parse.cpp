// Decodes a ModelProto. The field numbers are those of onnx.proto.
#include <algorithm>
#include <cstring>
#include <limits>
#include <protozero/pbf_writer.hpp>

#include "base/dtype.h"
#include "base/error.h"
#include "onnx/limits.h"
#include "onnx/reader/message.h"
#include "onnx/reader/overrides.h"
#include "onnx/reader/proto.h"
#include "onnx/reader/tensor_reader.h"

namespace subito::onnx {
namespace {

std::string_view parse_domain(std::string_view domain) { return domain == "ai.onnx" ? "" : domain; }

void parse_opset(std::string_view bytes, Opsets& opsets) {
  std::string_view domain;
  int64_t version = 0;
  for (Message message(bytes); const uint32_t field = message.next();) {
    switch (field) {
      case 1: domain = parse_domain(message.bytes()); break;
      case 2: version = message.integer(); break;
      default: message.skip();
    }
  }
  const auto clamped = std::clamp<int64_t>(version, 0, std::numeric_limits<int>::max());
  opsets[domain] = std::max(opsets[domain], static_cast<int>(clamped));
}

/// The bytes of each field with this number.
std::vector<std::string_view> fields_numbered(std::string_view bytes, uint32_t number) {
  std::vector<std::string_view> found;
  for (Message message(bytes); const uint32_t field = message.next();) {
    if (field == number) {
      found.push_back(message.bytes());
    } else {
      message.skip();
    }
  }
  return found;
}

DeclaredAxis parse_axis(std::string_view bytes, const ModelOverrides& overrides) {
  if (const std::optional<int64_t> size = given_size(bytes, overrides)) return *size;
  DeclaredAxis axis;
  for (Message message(bytes); const uint32_t field = message.next();) {
    if (field == 1) {
      // Some exporters write -1 for an unknown size.
      if (const int64_t size = message.integer(); size >= 0) axis = size;
    } else if (field == 2) {
      if (const std::string_view name = message.bytes(); !name.empty()) axis = std::string(name);
    } else {
      message.skip();
    }
  }
  return axis;
}

void parse_tensor_type(std::string_view bytes, const ModelOverrides& overrides, Port& port) {
  for (Message message(bytes); const uint32_t field = message.next();) {
    if (field == 1) {
      const int64_t number = message.integer();
      const std::optional<DType> dtype = dtype_from_onnx(number);
      port.has_dtype = dtype.has_value();
      port.info.dtype = dtype.value_or(DType::Float32);
      if (!dtype && number != 0) port.unsupported_type = "of a complex or unknown element type";
    } else if (field == 2) {
      port.info.shape.emplace();
      for (const std::string_view axis : fields_numbered(message.bytes(), 1)) {
        port.info.shape->push_back(parse_axis(axis, overrides));
      }
    } else {
      message.skip();
    }
  }
}

void parse_map_type(std::string_view bytes, Port& port) {
  for (Message message(bytes); const uint32_t field = message.next();) {
    if (field == 1) {
      port.info.key_dtype = dtype_from_onnx(message.integer());
    } else if (field == 2) {
      for (const std::string_view values : fields_numbered(message.bytes(), 1)) {
        parse_tensor_type(values, {}, port);
      }
    } else {
      message.skip();
    }
  }
  port.info.shape.reset();
  if (!port.has_dtype ||
      (port.info.key_dtype != DType::Int64 && port.info.key_dtype != DType::String)) {
    port.unsupported_type = "a map that is not from int64 or strings to numbers or strings";
  }
}

void parse_type(std::string_view bytes, const ModelOverrides& overrides, Port& port) {
  constexpr uint32_t kTensor = 1, kSequence = 4, kMap = 5, kOpaque = 7, kSparse = 8, kOptional = 9;
  for (Message message(bytes); const uint32_t field = message.next();) {
    if (field == kTensor) {
      parse_tensor_type(message.bytes(), overrides, port);
    } else if (field == kMap) {
      parse_map_type(message.bytes(), port);
    } else if (!port.info.is_sequence &&
               (field == kSequence || (field == kOptional && !port.info.is_optional))) {
      (field == kSequence ? port.info.is_sequence : port.info.is_optional) = true;
      for (const std::string_view inner : fields_numbered(message.bytes(), 1)) {
        parse_type(inner, overrides, port);
      }
    } else {
      if (field == kSequence || field == kOptional) port.unsupported_type = "a nested container";
      if (field == kOpaque) port.unsupported_type = "of an opaque type";
      if (field == kSparse) port.unsupported_type = "a sparse tensor";
      message.skip();
    }
  }
}

Port parse_port(std::string_view bytes, const ModelOverrides& overrides) {
  Port port;
  for (Message message(bytes); const uint32_t field = message.next();) {
    switch (field) {
      case 1: port.info.name = message.bytes(); break;
      case 2: parse_type(message.bytes(), overrides, port); break;
      default: message.skip();
    }
  }
  return port;
}

/// The attribute's value as a list, which it becomes if it is not one yet.
template <class T>
std::vector<T>& list_of(Attribute& attribute) {
  auto* list = std::get_if<std::vector<T>>(&attribute.value);
  return list != nullptr ? *list : attribute.value.emplace<std::vector<T>>();
}

void append_floats(std::string_view bytes, std::vector<float>& floats) {
  for (size_t at = 0; at < bytes.size(); at += sizeof(float)) {
    std::memcpy(&floats.emplace_back(), &bytes[at], sizeof(float));
  }
}

/// Writers may leave out a value that is zero or empty, and give only its AttributeType.
void set_default(Attribute& attribute, int64_t type) {
  switch (type) {
    case 1: attribute.value = 0.0F; break;
    case 2: attribute.value = int64_t{0}; break;
    case 3: attribute.value = std::string(); break;
    case 6: list_of<float>(attribute); break;
    case 7: list_of<int64_t>(attribute); break;
    case 8: list_of<std::string>(attribute); break;
    default: break;
  }
}

class Parser {
 public:
  Parser(TensorReader tensors, const ModelOverrides& overrides)
      : tensors_(std::move(tensors)), overrides_(overrides) {}

  ModelProto model(std::string_view bytes) {
    ModelProto model;
    bool has_graph = false;
    for (Message message(bytes); const uint32_t field = message.next();) {
      has_graph |= field == 7;
      switch (field) {
        case 1: model.ir_version = message.integer(); break;
        case 2: model.metadata.producer_name = message.bytes(); break;
        case 4: model.metadata.domain = message.bytes(); break;
        case 5: model.metadata.version = message.integer(); break;
        case 6: model.metadata.description = message.bytes(); break;
        case 7: model.graph = graph(message.bytes()); break;
        case 8: parse_opset(message.bytes(), model.opsets); break;
        case 14: {
          const auto [key, value] = parse_entry(message.bytes());
          model.metadata.custom[std::string(key)] = value;
          break;
        }
        case 25: model.functions.push_back(function(message.bytes())); break;
        default: message.skip();
      }
    }
    if (!has_graph) throw Malformed("it has no graph, so it is cut off or in another format");
    if (model.opsets.empty()) throw Malformed("it names no opset, so it may be cut off");
    model.metadata.graph_name = model.graph.name;
    model.metadata.graph_description = model.graph.description;
    return model;
  }

 private:
  GraphProto graph(std::string_view bytes) {
    if (++depth_ > kMaxNesting) {
      fail(ErrorCode::NotImplemented, "subgraphs are nested more than {} deep", kMaxNesting);
    }
    GraphProto graph;
    for (Message message(bytes); const uint32_t field = message.next();) {
      switch (field) {
        case 1: graph.nodes.push_back(node(message.bytes())); break;
        case 2: graph.name = message.bytes(); break;
        case 5: graph.initializers.push_back(tensor(message.bytes(), true)); break;
        case 10: graph.description = message.bytes(); break;
        case 11: graph.inputs.push_back(port(message.bytes())); break;
        case 12: graph.outputs.push_back(port(message.bytes())); break;
        case 15: graph.initializers.push_back(tensors_.sparse(message.bytes())); break;
        default: message.skip();
      }
    }
    --depth_;
    return graph;
  }

  Port port(std::string_view bytes) const {
    return depth_ == 1 ? parse_port(bytes, overrides_) : parse_port(bytes, {});
  }

  NamedTensor tensor(std::string_view bytes, bool is_initializer) {
    if (overrides_.initializers.empty() && overrides_.data_files.empty())
      return tensors_.dense(bytes);
    const TensorHeader header(bytes);
    if (const auto given = is_initializer ? given_initializer(header, overrides_) : std::nullopt) {
      return {header.name, *given};
    }
    const std::optional<std::string_view> data = given_bytes(header, overrides_);
    if (!data) return tensors_.dense(bytes);
    const auto whole = std::make_shared<std::string>(encode_header(header));
    protozero::pbf_writer(*whole).add_bytes(9, data->data(), data->size());
    return {header.name, TensorReader(whole, {}).dense(*whole).tensor};
  }

  FunctionProto function(std::string_view bytes) {
    FunctionProto function;
    for (Message message(bytes); const uint32_t field = message.next();) {
      switch (field) {
        case 1: function.name = message.bytes(); break;
        case 4: function.inputs.push_back(message.bytes()); break;
        case 5: function.outputs.push_back(message.bytes()); break;
        case 7: function.nodes.push_back(node(message.bytes())); break;
        case 9: parse_opset(message.bytes(), function.opsets); break;
        case 10: function.domain = parse_domain(message.bytes()); break;
        case 11: function.defaults.push_back(attribute(message.bytes())); break;
        case 13: function.overload = message.bytes(); break;
        default: message.skip();
      }
    }
    return function;
  }

  NodeProto node(std::string_view bytes) {
    NodeProto node;
    for (Message message(bytes); const uint32_t field = message.next();) {
      switch (field) {
        case 1: node.inputs.push_back(message.bytes()); break;
        case 2: node.outputs.push_back(message.bytes()); break;
        case 3: node.name = message.bytes(); break;
        case 4: node.op_type = message.bytes(); break;
        case 5: node.attributes.push_back(attribute(message.bytes())); break;
        case 7: node.domain = parse_domain(message.bytes()); break;
        case 8: node.overload = message.bytes(); break;
        default: message.skip();
      }
    }
    return node;
  }

  std::shared_ptr<const Attribute> attribute(std::string_view bytes) {
    Attribute result;
    int64_t type = 0;
    for (Message message(bytes); const uint32_t field = message.next();) {
      switch (field) {
        case 1: result.name = message.bytes(); break;
        case 2: result.value = message.real(); break;
        case 3: result.value = message.integer(); break;
        case 4: result.value = std::string(message.bytes()); break;
        case 5: result.value = tensor(message.bytes(), false).tensor; break;
        case 6: result.value = std::make_shared<const GraphProto>(graph(message.bytes())); break;
        case 7: append_floats(message.fixed(sizeof(float)), list_of<float>(result)); break;
        case 8: message.append(list_of<int64_t>(result)); break;
        case 9: list_of<std::string>(result).emplace_back(message.bytes()); break;
        case 20: type = message.integer(); break;
        case 21: result.reference = message.bytes(); break;
        case 22: result.value = tensors_.sparse(message.bytes()).tensor; break;
        default: message.skip();
      }
    }
    if (std::holds_alternative<std::monostate>(result.value)) set_default(result, type);
    return std::make_shared<const Attribute>(std::move(result));
  }

  TensorReader tensors_;
  const ModelOverrides& overrides_;
  int depth_ = 0;
};

}  // namespace

ModelProto parse_model(const SharedBytes& bytes, const DataFolders& folders,
                       const ModelOverrides& overrides) {
  return Parser(TensorReader(bytes.owner, folders), overrides).model(bytes.view);
}

}  // namespace subito::onnx
