// A model with its names resolved: functions are inlined, nodes are sorted, and Constant and
// Identity nodes are gone.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/os/file.h"
#include "onnx/attribute.h"
#include "subito/error.h"
#include "subito/value.h"

namespace subito::engine {
struct HostKernel;
}

namespace subito::onnx {

/// Numbers a value. No two values of a model share a slot, whichever graphs they are in.
using Slot = int;
inline constexpr Slot kOmitted = -1;

/// An input or output of a graph.
struct Port {
  ValueInfo info;
  bool has_dtype = false;
  /// What the declared type is, such as "a sparse tensor", if Subito cannot hold it.
  std::string_view unsupported_type{};
  Slot slot = kOmitted;
};

struct Node;

/// A node that is gone once names are resolved: a Constant, an Identity or a repeated NonZero.
struct Dissolved {
  std::string op_type;
  std::string name;
  Slot output = kOmitted;
};

struct Graph {
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  /// Each after those whose outputs it reads.
  std::vector<Node> nodes;
  /// The values of enclosing graphs that it reads.
  std::vector<Slot> captures;
  std::vector<Dissolved> dissolved;
};

/// A graph attribute of a node.
struct Subgraph {
  std::string name;
  Graph graph;
};

struct Node {
  std::string op_type;
  std::string domain;  ///< Empty is the default domain.
  std::string name;
  int opset = 0;  ///< 0 if the domain is not imported.
  std::vector<Slot> inputs;
  std::vector<Slot> outputs;
  std::vector<std::shared_ptr<const Attribute>> attributes;
  std::vector<Subgraph> subgraphs;
  /// If the engine has made one at load, it runs the node, which is then not lowered.
  std::shared_ptr<const engine::HostKernel> kernel;

  bool is(std::string_view standard_op) const { return op_type == standard_op && domain.empty(); }
  const Attribute* find_attribute(std::string_view attribute_name) const;
  template <class T>
  const T& attribute(std::string_view key) const {
    return attribute_value<T>(find_attribute(key), key);
  }
  template <class T>
  T attribute(std::string_view key, T fallback) const {
    return find_attribute(key) != nullptr ? attribute<T>(key) : fallback;
  }
  /// Throws if there is no such graph attribute.
  const Graph& subgraph(std::string_view key) const;
  /// Its inputs that are given, and what its subgraphs capture.
  std::vector<Slot> reads() const;
};

/// The error with the node's type and name in front, unless it already names a node.
Error blame(const Node& node, const Error& error);

struct Model {
  Graph graph;
  /// Inputs that have an initializer. They are not among `graph.inputs`.
  std::vector<Port> overridable;
  std::unordered_map<Slot, Tensor> constants;
  /// By slot.
  std::vector<std::string> names;
  ModelMetadata metadata;
};

/// Whether exporters write this name for every size that they do not know, equal or not.
bool is_placeholder(std::string_view axis_name);

}  // namespace subito::onnx
