// What became of the ONNX nodes of one segment.
#pragma once

#include <deque>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/schedule.h"
#include "onnx/model.h"

namespace subito::engine {

/// Why a node is in no step.
enum class Disposition { Folded, Sizes, View, InPlace, Inlined, Unread, Redundant };

struct Provenance {
  struct Step {
    std::vector<const onnx::Node*> nodes;
    /// The one that it is named for. Null if it has none.
    const onnx::Node* lead = nullptr;
    bool is_resumed = false;  ///< Whether the lead began in the segment before.
    int earlier_namesakes = 0;
    std::string_view op_type;
  };
  struct Stepless {
    const onnx::Node* node;
    Disposition disposition;
  };

  std::vector<Step> steps;
  std::vector<Stepless> stepless;
  std::vector<std::pair<const onnx::Node*, std::string_view>> remarks;
};

/// Follows the nodes of a segment from their lowering to its schedule.
class ProvenanceTracker {
 public:
  explicit ProvenanceTracker(ir::Graph& graph) : graph_(graph) {}

  /// Labels the graph's next values as the node's.
  void open(const onnx::Node& node, bool resumed);
  /// Follows `open`, unless the node ended the segment.
  void close(std::vector<ir::Value> results);
  /// An If that chose its branch while the segment was built.
  void inline_branch(const onnx::Node& node) { inlined_.push_back(&node); }

  /// `holds_data` tells, for each input of the graph, whether the host is ignorant of its elements.
  /// `optimized` is what the part that gives `computed` became, and `steps` are its schedule's.
  Provenance resolve(const std::vector<bool>& holds_data, std::span<const ir::Value> computed,
                     const ir::Graph& optimized, std::span<const ir::Step> steps) const;

 private:
  struct Entry {
    const onnx::Node* node;
    size_t first_id;
    bool is_resumed;
    std::vector<ir::Value> results{};
  };
  class Resolution;

  ir::Graph& graph_;
  std::vector<Entry> entries_;
  /// One for each entry. They have one owner, so copying a pointer to one does not touch it.
  std::shared_ptr<std::deque<ir::Origin>> origins_ = std::make_shared<std::deque<ir::Origin>>();
  std::vector<const onnx::Node*> inlined_;
};

/// The node's name or, if it has none, that of its first output.
std::string label_of(const onnx::Model& model, const onnx::Node& node);
std::string name_of(const onnx::Model& model, const Provenance::Step& step);
/// Such as "conv" or "pointwise".
std::string_view kind_of(const ir::Step& step);

}  // namespace subito::engine
