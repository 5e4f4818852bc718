#include "onnx/reader/scope.h"

#include "base/error.h"
#include "base/overloaded.h"
#include "onnx/limits.h"

namespace subito::onnx {
namespace {

/// What each use of the attribute may copy. Tensors are shared.
size_t copied_bytes(const Attribute& attribute) {
  return std::visit(Overloaded{
                        [](const std::string& text) { return text.size(); },
                        [](const std::vector<std::string>& texts) {
                          size_t bytes = 0;
                          for (const std::string& text : texts)
                            bytes += sizeof(std::string) + text.size();
                          return bytes;
                        },
                        []<class T>(const std::vector<T>& list) { return sizeof(T) * list.size(); },
                        [](const auto&) { return size_t{0}; },
                    },
                    attribute.value);
}

/// Takes the walk that inlining will take, and only counts.
class Census {
 public:
  explicit Census(const Functions& functions) : functions_(functions) {}

  void visit(const GraphProto& graph, const Scope& scope, int depth) {
    for (const NamedTensor& initializer : graph.initializers) count(1, initializer.name.size());
    for (const Port& input : graph.inputs) count(1, bytes_of(input));
    for (const Port& output : graph.outputs) count(0, bytes_of(output));
    visit(graph.nodes, scope, depth);
  }

 private:
  /// The cost of an entry of a list or a map, apart from its text.
  static constexpr size_t kEntryBytes = 64;

  static size_t bytes_of(const Port& port) {
    size_t bytes = sizeof(Port) + port.info.name.size();
    if (!port.info.shape) return bytes;
    for (const DeclaredAxis& axis : *port.info.shape) {
      const auto* name = std::get_if<std::string>(&axis);
      bytes += kEntryBytes + (name != nullptr ? name->size() : 0);
    }
    return bytes;
  }

  void visit(const std::vector<NodeProto>& nodes, const Scope& scope, int depth) {
    if (depth > kMaxNesting) {
      fail(ErrorCode::NotImplemented,
           "functions and subgraphs are nested more than {} deep, or a function calls itself",
           kMaxNesting);
    }
    for (const NodeProto& node : nodes) visit(node, scope, depth);
  }

  void visit(const NodeProto& node, const Scope& scope, int depth) {
    count(1 + node.outputs.size(), scope.prefix.size() + node.name.size() + node.op_type.size() +
                                       node.domain.size() + node.overload.size());
    count_names(node.inputs);
    count_names(node.outputs);
    count_names(node.attributes);
    Arguments arguments = scope.arguments_of(node);
    if (const FunctionProto* function = functions_.callee(node)) {
      count_names(function->inputs);
      count_names(function->outputs);
      count_names(function->defaults);
      Scope body;
      body.enter(*function,
                 scope.prefix + std::string(node.name.empty() ? node.op_type : node.name),
                 arguments);
      count(0, node.outputs.size() * body.prefix.size());
      return visit(function->nodes, body, depth + 1);
    }
    for (const auto& [name, argument] : arguments) {
      count(0, copied_bytes(*argument.attribute) + argument.scope->prefix.size());
      if (const auto* graph = std::get_if<GraphAttribute>(&argument.attribute->value)) {
        visit(**graph, *argument.scope, depth + 1);
      }
    }
  }

  void count_names(const std::vector<std::string_view>& names) {
    for (const std::string_view name : names) count(0, kEntryBytes + name.size());
  }

  void count_names(const Attributes& attributes) {
    for (const auto& attribute : attributes) {
      count(0, kEntryBytes + attribute->name.size() + attribute->reference.size());
    }
  }

  void count(size_t nodes_and_values, size_t bytes) {
    if ((size_ += nodes_and_values) > kMaxGraphSize) {
      fail(ErrorCode::NotImplemented,
           "with its functions inlined, the model has over {} nodes and values", kMaxGraphSize);
    }
    if ((bytes_ += bytes) > kMaxGraphBytes) {
      fail(ErrorCode::NotImplemented,
           "with its functions inlined, the model's names and attributes take over {} bytes",
           kMaxGraphBytes);
    }
  }

  const Functions& functions_;
  size_t size_ = 0;
  size_t bytes_ = 0;
};

}  // namespace

std::optional<Slot> Scope::find(std::string_view name) const {
  for (const Scope* scope = this; scope != nullptr; scope = scope->parent) {
    if (const auto found = scope->slots.find(name); found != scope->slots.end()) {
      return found->second;
    }
  }
  return std::nullopt;
}

Arguments Scope::arguments_of(const NodeProto& node) const {
  Arguments result;
  for (const auto& attribute : node.attributes) {
    if (attribute->reference.empty()) {
      result[attribute->name] = {attribute, this};
    } else if (arguments != nullptr && arguments->contains(attribute->reference)) {
      result[attribute->name] = arguments->at(attribute->reference);
    }
  }
  return result;
}

void Scope::enter(const FunctionProto& function, std::string call_name, Arguments& given) {
  opsets = &function.opsets;
  arguments = &given;
  prefix = std::move(call_name) + "/";
  for (const auto& fallback : function.defaults) {
    given.emplace(fallback->name, Argument{fallback, this});
  }
}

Functions::Functions(const ModelProto& model) {
  for (const FunctionProto& function : model.functions) {
    functions_[{function.domain, function.name, function.overload}] = &function;
  }
}

const FunctionProto* Functions::callee(const NodeProto& node) const {
  const auto found = functions_.find({node.domain, node.op_type, node.overload});
  return found != functions_.end() ? found->second : nullptr;
}

void check_inlined_size(const ModelProto& model, const Functions& functions) {
  Census(functions).visit(model.graph, {}, 0);
}

}  // namespace subito::onnx
