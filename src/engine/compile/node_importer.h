#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "engine/compile/value_resolver.h"
#include "onnx/node_importer.h"

namespace subito::engine {

/// Thrown through a lowering whose `read_back` ends the segment.
struct NeedsCount {
  /// The count, then the values to keep.
  std::vector<ir::Value> values;
};

/// One node, as its lowering sees it.
class Importer final : public onnx::NodeImporter {
 public:
  /// What the segment provides.
  struct Segment {
    ir::Graph& graph;
    InputBinder& binder;
    ValueResolver& resolver;
    bool can_wait;
    /// If the node's `read_back` ended the last segment: the first slot of its
    /// `NeedsCount::values`.
    std::optional<Slot> answers;
  };

  Importer(const onnx::Node& node, std::vector<std::optional<ir::Value>> inputs, Segment segment);

  /// The node's outputs, up to the last one that it names.
  std::vector<ir::Value> lower();

  ir::Graph& graph() override { return segment_.graph; }
  int opset() const override { return node_.opset; }
  size_t input_count() const override { return inputs_.size(); }
  bool has_input(size_t index) const override { return index < inputs_.size() && inputs_[index]; }
  ir::Value input(size_t index) override;
  size_t output_count() const override { return node_.outputs.size(); }
  bool has_output(size_t index) const override {
    return index < node_.outputs.size() && node_.outputs[index] != kOmitted;
  }

  std::vector<ir::Dim> dims(ir::Value value) override {
    return segment_.resolver.dims(value, asker_);
  }
  std::vector<int64_t> ints(ir::Value value) override;
  std::optional<Tensor> if_constant(ir::Value value) override {
    return segment_.resolver.if_constant(value);
  }
  ReadBack read_back(ir::Value count, const std::vector<ir::Value>& keep) override;
  ir::Value random_seed() override { return segment_.binder.bind_seed(node_); }

  bool has_attribute(std::string_view name) const override {
    return node_.find_attribute(name) != nullptr;
  }
  const onnx::Attribute* find_attribute(std::string_view name) const override {
    return node_.find_attribute(name);
  }

 private:
  const onnx::Node& node_;
  std::vector<std::optional<ir::Value>> inputs_;
  Segment segment_;
  ValueResolver::Asker asker_;
};

}  // namespace subito::engine
