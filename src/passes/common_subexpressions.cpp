#include <algorithm>
#include <string_view>
#include <utility>

#include "base/arena.h"
#include "base/hash.h"
#include "base/overloaded.h"
#include "passes/passes.h"

namespace subito::passes {

using namespace ir;

namespace {

/// A larger constant is merged only with one at the same address.
constexpr size_t kHashedBytes = 256;

size_t hash_of(const Tensor& tensor) {
  const std::string_view bytes(static_cast<const char*>(tensor.data()), tensor.byte_size());
  return bytes.size() <= kHashedBytes ? std::hash<std::string_view>()(bytes)
                                      : std::hash<const void*>()(tensor.data());
}

/// Covers what tells apart the many nodes that may share their operands.
size_t hash_of(Value value) {
  Hash hash(value.op().index());
  const auto add = [&](const Shape& dims) {
    for (const Dim& dim : dims) hash.add(dim.hash());
  };
  for (const Value operand : value.operands()) hash.add(operand.id());
  add(value.shape());
  std::visit(Overloaded{[&](const Constant& op) { hash.add(hash_of(op.tensor)); },
                        [&](const Index& op) { hash.add(op.start.hash()), add(op.steps); },
                        [&](const View& op) { add(op.starts); },
                        [&](const Pad& op) { add(op.before); }, [](const auto&) {}},
             value.op());
  return hash.get();
}

/// The first of each kind of value. Twins have the same latest operand, so a value is hashed only
/// once another shares that with it, which few do.
class Originals {
 public:
  explicit Originals(const Graph& graph) : first_users_(graph.values().size()) {}

  Value of(Value value) {
    if (value.as<Input>()) return value;
    if (!value.operands().empty()) {
      FirstUser& first = first_users_[std::ranges::max(value.operands(), {}, &Value::id).id()];
      if (first.user == Value()) return first.user = value;
      if (!std::exchange(first.is_hashed, true)) hashed_.insert(first.user);
    }
    return *hashed_.insert(value).first;
  }

 private:
  struct FirstUser {
    Value user;
    bool is_hashed = false;
  };
  struct Hasher {
    size_t operator()(Value value) const { return hash_of(value); }
  };
  struct Same {
    bool operator()(Value a, Value b) const {
      return a.operands() == b.operands() && a.op() == b.op();
    }
  };

  std::vector<FirstUser> first_users_;  ///< By id.
  ArenaSet<Value, Hasher, Same> hashed_;
};

}  // namespace

void merge_common_subexpressions(Graph& graph) {
  Originals originals(graph);
  graph.rewrite([&](Value value) { return originals.of(value); });
}

}  // namespace subito::passes
