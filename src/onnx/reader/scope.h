// What the names and attributes of a node refer to, inside subgraphs and function calls.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>

#include "base/arena.h"
#include "onnx/reader/proto.h"

namespace subito::onnx {

using GraphAttribute = std::shared_ptr<const GraphProto>;

struct Scope;

/// An attribute, and the scope that it was written in, whose names a graph in it refers to.
struct Argument {
  std::shared_ptr<const Attribute> attribute;
  const Scope* scope;
};
using Arguments = std::map<std::string_view, Argument>;

struct Scope {
  std::optional<Slot> find(std::string_view name) const;
  Arguments arguments_of(const NodeProto& node) const;
  /// Makes this the scope of a function's body, and adds the defaults to the call's arguments.
  void enter(const FunctionProto& function, std::string call_name, Arguments& given);

  const Scope* parent = nullptr;
  const Opsets* opsets = nullptr;
  const Arguments* arguments = nullptr;  ///< Of the enclosing function call.
  std::string prefix{};                  ///< For the names of a function's nodes.
  ArenaMap<std::string_view, Slot> slots{};
};

class Functions {
 public:
  explicit Functions(const ModelProto& model);
  /// Null if the node is no call.
  const FunctionProto* callee(const NodeProto& node) const;

 private:
  std::map<std::tuple<std::string_view, std::string_view, std::string_view>, const FunctionProto*>
      functions_;
};

/// Throws if the model, with its functions inlined, would pass one of the limits. It builds
/// nothing, so a model whose functions multiply is refused before they have filled the memory.
void check_inlined_size(const ModelProto& model, const Functions& functions);

}  // namespace subito::onnx
