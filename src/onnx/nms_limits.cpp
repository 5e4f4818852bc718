#include "onnx/nms_limits.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <ranges>

#include "base/dtype.h"

namespace subito::onnx {
namespace {

constexpr int64_t kAllRows = std::numeric_limits<int64_t>::max();
constexpr size_t kLimitInput = 2;

/// Goes backwards through the model, and counts the leading rows that are read of each value.
class RowCounter {
 public:
  explicit RowCounter(Model& model)
      : model_(model), rows_(model.names.size()), is_overridable_(model.names.size()) {
    for (const Port& port : model.overridable) is_overridable_[port.slot] = true;
  }

  /// `branch_of` is the If whose outputs are the graph's.
  void visit(Graph& graph, const Node* branch_of) {
    for (size_t index = 0; index < graph.outputs.size(); ++index) {
      read(graph.outputs[index].slot, branch_of ? rows_read(*branch_of, index) : kAllRows);
    }
    for (Node& node : graph.nodes | std::views::reverse) {
      for (Subgraph& it : node.subgraphs) visit(it.graph, node.is("If") ? &node : nullptr);
      for (size_t index = 0; index < node.inputs.size(); ++index) {
        read(node.inputs[index], index == 0 ? rows_needed(node) : kAllRows);
      }
      if (node.is("NonMaxSuppression") && !node.kernel) tighten(node);
    }
  }

 private:
  static bool is_given(const std::vector<Slot>& slots, size_t index) {
    return index < slots.size() && slots[index] != kOmitted;
  }

  void read(Slot slot, int64_t rows) {
    if (slot != kOmitted) rows_[slot] = std::max(rows_[slot], rows);
  }

  int64_t rows_read(const Node& node, size_t output) const {
    return is_given(node.outputs, output) ? rows_[node.outputs[output]] : kAllRows;
  }

  /// The input, if it is a constant of one integer.
  std::optional<int64_t> integer(const Node& node, size_t input) const {
    if (!is_given(node.inputs, input) || is_overridable_[node.inputs[input]]) return std::nullopt;
    const auto found = model_.constants.find(node.inputs[input]);
    if (found == model_.constants.end()) return std::nullopt;
    const Tensor& tensor = found->second;
    if (tensor.size() != 1 || !is_integer(tensor.dtype())) return std::nullopt;
    return to_ints(tensor)[0];
  }

  /// Of its first input.
  int64_t rows_needed(const Node& node) const {
    if (node.kernel) return kAllRows;
    if (node.is("Slice")) {
      const int64_t end = integer(node, 2).value_or(-1);
      const bool takes_first_rows = integer(node, 1) == 0 && end >= 0 &&
                                    (!is_given(node.inputs, 3) || integer(node, 3) == 0) &&
                                    (!is_given(node.inputs, 4) || integer(node, 4) == 1);
      return takes_first_rows ? end : kAllRows;
    }
    const bool keeps_rows = node.is("Cast") ||
                            (node.is("Gather") && has(node, "axis", int64_t{1})) ||
                            (node.is("Squeeze") &&
                             (integer(node, 1) == 1 || has(node, "axes", std::vector<int64_t>{1})));
    return keeps_rows ? rows_read(node, 0) : kAllRows;
  }

  template <class T>
  static bool has(const Node& node, std::string_view name, const T& value) {
    const Attribute* attribute = node.find_attribute(name);
    const T* given = attribute != nullptr ? std::get_if<T>(&attribute->value) : nullptr;
    return given != nullptr && *given == value;
  }

  /// The rows come class by class, best first, so the first k hold no more than k of any class.
  void tighten(Node& node) {
    const int64_t rows = rows_read(node, 0);
    if (rows == 0 || integer(node, kLimitInput).value_or(0) <= rows) return;
    node.inputs[kLimitInput] = static_cast<Slot>(model_.names.size());
    model_.names.emplace_back("NonMaxSuppression's limit");
    model_.constants.emplace(node.inputs[kLimitInput],
                             make_tensor(DType::Int64, {}, std::vector{rows}));
  }

  Model& model_;
  std::vector<int64_t> rows_;
  std::vector<bool> is_overridable_;
};

}  // namespace

void tighten_nms_limits(Model& model) { RowCounter(model).visit(model.graph, nullptr); }

}  // namespace subito::onnx
