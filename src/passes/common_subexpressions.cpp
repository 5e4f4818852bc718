#include <string_view>
#include <unordered_set>

#include "base/overloaded.h"
#include "passes/passes.h"

namespace subito::passes {

using namespace ir;

namespace {

/// A larger constant is merged only with one at the same address.
constexpr size_t kHashedBytes = 256;

/// Covers what tells apart the many nodes that may share their operands.
class Hash {
 public:
  explicit Hash(Value value) : state_(value.op().index()) {
    for (const Value operand : value.operands()) mix(operand.id());
    mix(value.shape());
    std::visit(Overloaded{[&](const Input& op) { mix(op.index); },
                          [&](const Constant& op) { mix(op.tensor); },
                          [&](const Index& op) { mix(op.start.hash()), mix(op.steps); },
                          [&](const View& op) { mix(op.starts); },
                          [&](const Pad& op) { mix(op.before); }, [](const auto&) {}},
               value.op());
  }

  size_t get() const { return state_; }

 private:
  void mix(size_t part) { state_ = (state_ ^ part) * 0x9E3779B97F4A7C15U + (state_ >> 29); }
  void mix(const Shape& dims) {
    for (const Dim& dim : dims) mix(dim.hash());
  }
  void mix(const Tensor& tensor) {
    const std::string_view bytes(static_cast<const char*>(tensor.data()), tensor.byte_size());
    mix(bytes.size() <= kHashedBytes ? std::hash<std::string_view>()(bytes)
                                     : std::hash<const void*>()(tensor.data()));
  }

  size_t state_;
};

}  // namespace

void merge_common_subexpressions(Graph& graph) {
  const auto hash = [](Value value) { return Hash(value).get(); };
  const auto same = [](Value a, Value b) {
    return a.operands() == b.operands() && a.op() == b.op();
  };
  std::unordered_set<Value, decltype(hash), decltype(same)> seen(graph.values().size());
  graph.rewrite([&](Value value) { return *seen.insert(value).first; });
}

}  // namespace subito::passes
