// From the file's names to slots: scopes, function calls and constants.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "base/text.h"
#include "onnx/flex_attention.h"
#include "onnx/reader/dependencies.h"
#include "onnx/reader/repeated_masks.h"
#include "onnx/reader/scope.h"
#include "onnx/reader/token_pool.h"

namespace subito::onnx {
namespace {

template <class T>
Tensor tensor_of(const std::vector<T>& values, std::vector<int64_t> shape) {
  Tensor tensor(dtype_of<T>(), std::move(shape));
  std::ranges::copy(values, tensor.values<T>().begin());
  return tensor;
}

template <class T>
std::optional<Tensor> listed_constant(const Attribute& attribute) {
  if (const T* one = std::get_if<T>(&attribute.value)) return tensor_of<T>({*one}, {});
  const auto* list = std::get_if<std::vector<T>>(&attribute.value);
  if (list == nullptr) return std::nullopt;
  return tensor_of(*list, {std::ssize(*list)});
}

Tensor constant_value(const Node& node) {
  for (const auto& attribute : node.attributes) {
    if (!attribute->name.starts_with("value") && attribute->name != "sparse_value") continue;
    if (const auto* tensor = std::get_if<Tensor>(&attribute->value)) return *tensor;
    if (auto tensor = listed_constant<int64_t>(*attribute)) return *tensor;
    if (auto tensor = listed_constant<float>(*attribute)) return *tensor;
    if (auto tensor = listed_constant<std::string>(*attribute)) return *tensor;
  }
  throw blame(node, Error(ErrorCode::InvalidModel, "it has no value"));
}

class Resolver {
 public:
  explicit Resolver(const ModelProto& proto) : proto_(proto), functions_(proto) {}

  Model run() && {
    check_inlined_size(proto_, functions_);
    model_.metadata = proto_.metadata;
    model_.graph = resolve_graph(proto_.graph, Scope{.opsets = &proto_.opsets}, 0);
    drop_identities(model_.graph);
    return std::move(model_);
  }

 private:
  Slot define(Scope& scope, std::string_view name) {
    const auto slot = static_cast<Slot>(model_.names.size());
    if (!scope.slots.emplace(name, slot).second) {
      fail(ErrorCode::InvalidModel, "the value {} is defined twice", quote(name));
    }
    model_.names.emplace_back(name);
    return slot;
  }

  /// A slot that no name of the model refers to.
  Slot define_hidden(std::string_view description) {
    Scope unnamed;
    return define(unnamed, description);
  }

  /// ONNX Runtime takes a Constant for an initializer: the last of one name counts, and an input of
  /// that name overrides it. `earlier` has the slots of the graph's Constants so far.
  Slot define_constant(Scope& scope, std::string_view name, const Graph& graph,
                       std::unordered_set<Slot>& earlier) {
    if (const auto found = scope.slots.find(name); found != scope.slots.end()) {
      const Slot slot = found->second;
      if (earlier.contains(slot) || model_.constants.contains(slot)) return slot;
      if (std::ranges::count(graph.inputs, slot, &Port::slot) > 0) return define_hidden(name);
    }
    return *earlier.insert(define(scope, name)).first;
  }

  Graph resolve_graph(const GraphProto& proto, const Scope& outer, int depth) {
    Scope scope{&outer, outer.opsets, outer.arguments, outer.prefix};
    // Sparse, since each collision in a large table is a cache miss.
    scope.slots.reserve(4 * (proto.initializers.size() + proto.inputs.size() + proto.nodes.size()));
    for (const auto& [name, tensor] : proto.initializers) {
      // As in other runtimes, the last of several initializers with one name counts.
      model_.constants[scope.slots.contains(name) ? scope.slots[name] : define(scope, name)] =
          tensor;
    }
    Graph graph;
    graph.nodes.reserve(proto.nodes.size());
    for (const Port& input : proto.inputs) {
      const auto found = scope.slots.find(input.info.name);
      if (found == scope.slots.end() || !model_.constants.contains(found->second)) {
        graph.inputs.emplace_back(input).slot = define(scope, input.info.name);
      } else if (depth == 0 && proto_.ir_version >= 4) {
        // Before IR version 4, every initializer had to be listed as an input.
        model_.overridable.emplace_back(input).slot = found->second;
      }
    }
    add_nodes(proto.nodes, scope, graph, depth);
    for (const Port& output : proto.outputs) {
      const Slot slot = scope.find(output.info.name).value_or(kOmitted);
      if (slot == kOmitted) {
        fail(ErrorCode::InvalidModel, "nothing computes the output {}", quote(output.info.name));
      }
      graph.outputs.emplace_back(output).slot = slot;
    }
    sort_nodes(graph.nodes);
    if (depth > 0) find_captures(graph);
    return graph;
  }

  void add_nodes(const std::vector<NodeProto>& nodes, Scope& scope, Graph& graph, int depth) {
    std::vector<Slot> outputs;
    std::unordered_set<Slot> constants;
    for (const NodeProto& node : nodes) {
      const bool is_constant = node.op_type == "Constant" && node.domain.empty();
      for (const std::string_view name : node.outputs) {
        outputs.push_back(name.empty()  ? kOmitted
                          : is_constant ? define_constant(scope, name, graph, constants)
                                        : define(scope, name));
      }
    }
    auto next_output = outputs.begin();
    for (const NodeProto& proto : nodes) {
      Node node = connect(proto, scope);
      node.outputs.assign(next_output, next_output + std::ssize(proto.outputs));
      next_output += std::ssize(proto.outputs);
      const Arguments arguments = scope.arguments_of(proto);
      if (const FunctionProto* function = functions_.callee(proto)) {
        inline_call(node, *function, arguments, graph, depth + 1);
      } else {
        add_node(std::move(node), arguments, graph, depth);
      }
    }
  }

  /// Leaves out the outputs.
  Node connect(const NodeProto& proto, const Scope& scope) const {
    Node node{std::string(proto.op_type), std::string(proto.domain),
              proto.name.empty() ? "" : scope.prefix + std::string(proto.name)};
    for (const Opsets* opsets : {&proto_.opsets, scope.opsets}) {
      if (const auto found = opsets->find(proto.domain); found != opsets->end()) {
        node.opset = found->second;
      }
    }
    const auto slot_of = [&](std::string_view name) {
      if (name.empty()) return kOmitted;
      if (const std::optional<Slot> slot = scope.find(name)) return *slot;
      throw blame(node,
                  Error(ErrorCode::InvalidModel, "nothing computes its input " + quote(name)));
    };
    for (const std::string_view name : proto.inputs) node.inputs.push_back(slot_of(name));
    while (!node.inputs.empty() && node.inputs.back() == kOmitted) node.inputs.pop_back();
    return node;
  }

  void add_node(Node node, const Arguments& arguments, Graph& graph, int depth) {
    for (const auto& [name, argument] : arguments) {
      const Attribute& attribute = *argument.attribute;
      if (const auto* body = std::get_if<GraphAttribute>(&attribute.value)) {
        node.subgraphs.push_back(
            {std::string(name), resolve_graph(**body, *argument.scope, depth + 1)});
      } else if (attribute.name == name) {
        node.attributes.push_back(argument.attribute);
      } else {
        node.attributes.push_back(std::make_shared<Attribute>(std::string(name), attribute.value));
      }
    }
    if ((node.is("Constant") || node.is("Identity")) && node.outputs.size() == 1) {
      graph.dissolved.push_back({node.op_type, node.name, node.outputs[0]});
    }
    if (node.is("Constant")) {
      if (node.outputs.size() != 1) {
        throw blame(node, Error(ErrorCode::InvalidModel, "it needs one output"));
      }
      if (node.outputs[0] != kOmitted) model_.constants[node.outputs[0]] = constant_value(node);
    } else if (is_flex_attention(node)) {
      split_flex_attention(
          std::move(node), [&] { return define_hidden("FlexAttention's scores"); }, graph.nodes);
    } else if (has_string_pool(node)) {
      split_string_pool(std::move(node), define_hidden("TfIdfVectorizer's tokens"), graph.nodes);
    } else {
      graph.nodes.push_back(std::move(node));
    }
  }

  void inline_call(const Node& call, const FunctionProto& function, Arguments arguments,
                   Graph& graph, int depth) {
    if (call.inputs.size() > function.inputs.size() ||
        call.outputs.size() > function.outputs.size()) {
      throw blame(call, Error(ErrorCode::InvalidModel,
                              "it has more inputs or outputs than the function that it calls"));
    }
    Scope scope;
    scope.enter(function, call.name.empty() ? call.op_type : call.name, arguments);
    for (size_t index = 0; index < function.inputs.size(); ++index) {
      scope.slots[function.inputs[index]] =
          index < call.inputs.size() ? call.inputs[index] : kOmitted;
    }
    add_nodes(function.nodes, scope, graph, depth);
    for (size_t index = 0; index < call.outputs.size(); ++index) {
      if (call.outputs[index] == kOmitted) continue;
      graph.nodes.push_back({.op_type = "Identity",
                             .name = call.name,
                             .inputs = {scope.find(function.outputs[index]).value_or(kOmitted)},
                             .outputs = {call.outputs[index]}});
    }
  }

  void drop_identities(Graph& graph) {
    const auto rename = [&](Slot& slot) {
      if (const auto found = aliases_.find(slot); found != aliases_.end()) slot = found->second;
    };
    RepeatedMasks masks(model_);
    for (Node& node : graph.nodes) {
      std::ranges::for_each(node.inputs, rename);
      if (const std::optional<Slot> first = masks.visit(node)) {
        graph.dissolved.push_back({node.op_type, node.name, node.outputs[0]});
        node.op_type = "Identity";
        node.inputs = {*first};
      }
      for (auto& [name, subgraph] : node.subgraphs) {
        drop_identities(subgraph);
        find_captures(subgraph);
      }
      if (!node.is("Identity")) continue;
      if (node.inputs.size() != 1 || node.inputs[0] == kOmitted || node.outputs.size() != 1) {
        throw blame(node, Error(ErrorCode::InvalidModel, "it needs one input and one output"));
      }
      if (node.outputs[0] != kOmitted) aliases_[node.outputs[0]] = node.inputs[0];
    }
    std::erase_if(graph.nodes, [](const Node& node) { return node.is("Identity"); });
    for (Port& output : graph.outputs) rename(output.slot);
  }

  const ModelProto& proto_;
  const Functions functions_;
  std::unordered_map<Slot, Slot> aliases_;
  Model model_;
};

}  // namespace

Model resolve(const ModelProto& proto) { return Resolver(proto).run(); }

}  // namespace subito::onnx
