#include "ir/graph.h"

#include <algorithm>

#include "base/error.h"
#include "base/hash.h"
#include "ir/build.h"
#include "ir/provenance_edges.h"

namespace subito::ir {
namespace {

/// Kernels keep a bit for each axis in one word, and lowerings add axes to a model's own.
constexpr size_t kLargestRank = 32;

Type infer_type(const Op& op, std::span<const Value> operands) {
  std::vector<const Type*> types;
  types.reserve(operands.size());
  for (const Value operand : operands) types.push_back(&operand.type());
  return infer(op, types);
}

/// Returns whether a dtype changed.
bool replace_operands(Node& node, std::span<const Value> replacements) {
  bool retyped = false;
  for (Value& operand : node.operands) {
    const Value replacement = replacements[operand.id()];
    retyped = retyped || replacement.dtype() != operand.dtype();
    operand = replacement;
  }
  return retyped;
}

}  // namespace

const Dim& Value::dim(int64_t axis) const {
  return shape()[static_cast<size_t>(normalize_axis(axis, rank()))];
}

Graph::~Graph() {
  for (const Value value : values_) destroy(value);
}

void Graph::destroy(Value value) {
  std::pmr::polymorphic_allocator(&arena_).delete_object(value.node_);
}

const Type* Graph::share(Type type, std::span<const Value> operands) {
  if (!operands.empty() && operands[0].type() == type) return &operands[0].type();
  Hash hash(static_cast<size_t>(type.dtype));
  for (const Dim& dim : type.shape) hash.add(dim.hash());
  const Type*& recent = recent_types_[(hash.get() >> 32) % recent_types_.size()];
  if (recent == nullptr || *recent != type) recent = &types_.emplace_front(std::move(type));
  return recent;
}

Value Graph::add(Op op, std::span<const Value> operands) {
  Type type = infer_type(op, operands);
  if (type.shape.size() >= kLargestRank) {
    fail(ErrorCode::NotImplemented, "a value of rank {} has too many axes", type.shape.size());
  }
  const Type* shared =
      std::holds_alternative<Input>(op) ? nullptr : share(std::move(type), operands);
  Node* node = std::pmr::polymorphic_allocator(&arena_).new_object<Node>(
      this, shared, static_cast<uint32_t>(values_.size()), 0,
      Operands(operands.begin(), operands.end(), &arena_), origin_, std::move(op));
  if (const auto* input = std::get_if<Input>(&node->op)) node->type = &input->type;
  try {
    values_.emplace_back(node);
  } catch (...) {
    destroy(Value(node));
    throw;
  }
  for (const Value operand : node->operands) ++operand.node_->uses;
  return values_.back();
}

Value Graph::add_input(Type type) {
  return inputs_.emplace_back(add(Input{static_cast<int>(inputs_.size()), std::move(type)}));
}

void Graph::add_output(Value value) {
  ++value.node_->uses;
  outputs_.push_back(value);
}

bool Graph::rewrite(const Rule& rule) {
  std::vector<Value> replacements = values_;
  bool changed = false;
  for (size_t id = 0; id < replacements.size(); ++id) {
    Node& node = *values_[id].node_;
    const bool retyped = changed && replace_operands(node, replacements);
    origin_ = node.origin;
    const std::optional<Value> replacement = rule(Value(&node));
    if (replacement && replacement->node_ != &node) {
      ensure(replacement->shape() == node.type->shape, "a rewrite keeps the shape");
      replacement->node_->uses += node.uses;
      replacements[id] = *replacement;
      changed = true;
    } else if (retyped) {
      // A new node, so that the users of this one notice the change in their turn.
      replacements[id] = add(node.op, node.operands);
      replacements[id].node_->uses = node.uses;
    }
  }
  if (changed) {
    ++revision_;
    for (Value& output : outputs_) output = replacements[output.id()];
    trace_provenance(*this, replacements, provenance_edges_);
  }
  if (changed || values_.size() != count_when_pruned_) prune();
  return changed;
}

void Graph::prune() {
  std::vector<Value> kept;
  kept.reserve(values_.size());
  std::vector<bool> is_kept(values_.size());
  std::vector<std::pair<Value, size_t>> path;  // Each value, and its next operand to visit.
  const auto enter = [&](Value value) {
    if (is_kept[value.id()]) return;
    is_kept[value.id()] = true;
    value.node_->uses = 0;
    path.emplace_back(value, 0);
  };
  // Depth first puts values just before their first use.
  const auto visit = [&](Value root) {
    enter(root);
    while (!path.empty()) {
      if (auto& [value, next] = path.back(); next == value.operands().size()) {
        kept.push_back(value);
        path.pop_back();
      } else {
        const Value operand = value.operand(next++);
        enter(operand);
        ++operand.node_->uses;
      }
    }
  };
  std::ranges::for_each(inputs_, visit);
  std::ranges::for_each(outputs_, visit);
  for (const Value output : outputs_) ++output.node_->uses;

  for (size_t id = 0; id < values_.size(); ++id) {
    if (!is_kept[id]) destroy(values_[id]);
  }
  values_ = std::move(kept);
  count_when_pruned_ = values_.size();
  for (uint32_t id = 0; const Value value : values_) value.node_->id = id++;
}

void verify(const Graph& graph) {
  for (const Value value : graph.values()) {
    for (const Value operand : value.operands()) {
      ensure(&operand.graph() == &graph && operand.id() < value.id(), "operands come first");
    }
    ensure(infer_type(value.op(), value.operands()) == value.type(), "a value's type is current");
  }
}

}  // namespace subito::ir
