#pragma once

#include <array>
#include <forward_list>
#include <functional>
#include <initializer_list>
#include <memory>
#include <memory_resource>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/arena.h"
#include "ir/assumptions.h"
#include "ir/ops.h"

namespace subito::ir {

class Graph;
struct Node;
class Value;

using Operands = std::pmr::vector<Value>;

/// The ONNX node that a core op came from.
struct Origin {
  std::string op_type;
  std::string name;
  size_t position = 0;  ///< Among the nodes that were lowered into one graph.
};

/// `Conv "encoder/conv1"`, with the name's control characters escaped.
std::string to_string(const Origin& origin);

/// A rewrite dropped an op of one ONNX node, and an op of another does its work.
struct ProvenanceEdge {
  std::shared_ptr<const Origin> from;
  std::shared_ptr<const Origin> to;
};

/// What a pass decided about an ONNX node, for its user to read.
struct Remark {
  std::shared_ptr<const Origin> origin;
  std::string_view text;  ///< A string literal.
};

/// The result of a node. It is a handle, valid until `Graph::prune` drops the node.
class Value {
 public:
  Value() = default;
  explicit Value(Node* node) : node_(node) {}

  Graph& graph() const;
  const Op& op() const;
  /// The op, if it is a `T`.
  template <class T>
  const T* as() const {
    return std::get_if<T>(&op());
  }
  const Operands& operands() const;
  Value operand(size_t index) const { return operands()[index]; }
  const Type& type() const;
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int rank() const { return static_cast<int>(shape().size()); }
  /// A negative axis counts from the end. Throws if there is no such axis.
  const Dim& dim(int64_t axis) const;
  /// The position in `Graph::values`.
  size_t id() const;
  /// How many operands and graph outputs are this value. During `rewrite` it may be too high.
  int uses() const;
  const std::shared_ptr<const Origin>& origin() const;

  bool operator==(const Value&) const = default;

 private:
  friend class Graph;
  Node* node_ = nullptr;
};

/// What a `Value` points to. Each pass walks all nodes, so they lie one after another in their
/// graph's arena, each beside its operands, and share their types.
struct Node {
  Graph* graph;
  const Type* type;
  uint32_t id;
  int uses;
  Operands operands;
  std::shared_ptr<const Origin> origin;
  Op op;
};

inline Graph& Value::graph() const { return *node_->graph; }
inline const Op& Value::op() const { return node_->op; }
inline const Operands& Value::operands() const { return node_->operands; }
inline const Type& Value::type() const { return *node_->type; }
inline size_t Value::id() const { return node_->id; }
inline int Value::uses() const { return node_->uses; }
inline const std::shared_ptr<const Origin>& Value::origin() const { return node_->origin; }

/// Straight-line code over core ops. All its sizes follow from its symbols.
class Graph {
 public:
  /// Gives what should stand for a value, of the same shape, or nothing to keep it.
  using Rule = std::function<std::optional<Value>(Value)>;

  Graph() = default;
  ~Graph();
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  /// Adds a node as given. The functions of build.h are the usual way.
  Value add(Op op, std::span<const Value> operands = {});
  Value add(Op op, std::initializer_list<Value> operands) {
    return add(std::move(op), std::span(operands));
  }
  Value add_input(Type type);
  void add_output(Value value);
  /// Labels the nodes added from now on.
  void set_origin(std::shared_ptr<const Origin> origin) { origin_ = std::move(origin); }

  /// Every value, each after its operands.
  const std::vector<Value>& values() const { return values_; }
  const std::vector<Value>& inputs() const { return inputs_; }
  const std::vector<Value>& outputs() const { return outputs_; }
  Assumptions& assumptions() { return assumptions_; }
  const Assumptions& assumptions() const { return assumptions_; }

  /// The one way to edit a graph. Offers each value to `rule` in order, its operands already
  /// replaced, and then prunes. Nodes that the rule adds take the value's origin and are not
  /// offered. If an operand's dtype was changed, the rule sees the value's old type, and the type
  /// is inferred again if the rule keeps it. Returns whether anything was replaced.
  bool rewrite(const Rule& rule);
  /// Drops what no output needs, except inputs, and numbers the rest again.
  void prune();
  /// How many rewrites have replaced something.
  int revision() const { return revision_; }
  /// Of all rewrites so far, in order.
  const std::vector<ProvenanceEdge>& provenance_edges() const { return provenance_edges_; }

  void remark(Value value, std::string_view text) { remarks_.push_back({value.origin(), text}); }
  const std::vector<Remark>& remarks() const { return remarks_; }

 private:
  void destroy(Value value);
  const Type* share(Type type, std::span<const Value> operands);

  HostArena arena_;
  std::pmr::forward_list<Type> types_{&arena_};
  std::array<const Type*, 128> recent_types_{};  ///< By hash.
  std::vector<Value> values_;
  size_t count_when_pruned_ = 0;
  int revision_ = 0;
  std::vector<Value> inputs_;
  std::vector<Value> outputs_;
  Assumptions assumptions_;
  std::shared_ptr<const Origin> origin_;
  std::vector<ProvenanceEdge> provenance_edges_;
  std::vector<Remark> remarks_;
};

/// Throws an internal error if a node breaks its op's contract or has a stale type.
void verify(const Graph& graph);

/// One line a value, such as `%3 = add(%1, %2) : float32[s0,64]`.
std::string to_string(const Graph& graph);

/// Computes the outputs of a graph that has no inputs and no symbols. The CPU back end is one.
using Evaluator = std::function<std::vector<Tensor>(Graph&)>;

}  // namespace subito::ir

template <>
struct std::hash<subito::ir::Value> {
  size_t operator()(subito::ir::Value value) const { return std::hash<const void*>()(&value.op()); }
};
