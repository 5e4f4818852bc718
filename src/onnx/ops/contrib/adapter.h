#pragma once

#include <map>

#include "onnx/attribute.h"
#include "onnx/ops/registry.h"

namespace subito::onnx {

/// A node with some of its inputs and attributes replaced, to be lowered as a standard operator.
class Adapter final : public NodeImporter {
 public:
  explicit Adapter(NodeImporter& node) : node_(node) {}

  void replace_input(size_t index, Value value) { inputs_[index] = value; }
  void replace_attribute(const std::string& name, int64_t value) {
    attributes_[name] = {name, value};
  }
  std::vector<Value> lower_as(std::string_view name) {
    return find_operator("", name)->lower(*this).values;
  }

  bool has_input(size_t index) const override { return node_.has_input(index); }
  Value input(size_t index) override {
    return inputs_.contains(index) ? inputs_[index] : node_.input(index);
  }

  ir::Graph& graph() override { return node_.graph(); }
  int opset() const override { return node_.opset(); }
  size_t input_count() const override { return node_.input_count(); }
  size_t output_count() const override { return node_.output_count(); }
  bool has_output(size_t index) const override { return node_.has_output(index); }
  std::vector<Dim> dims(Value value) override { return node_.dims(value); }
  std::vector<int64_t> ints(Value value) override { return node_.ints(value); }
  std::optional<Tensor> if_constant(Value value) override { return node_.if_constant(value); }
  ReadBack read_back(Value count, const std::vector<Value>& keep) override {
    return node_.read_back(count, keep);
  }
  Value random_seed() override { return node_.random_seed(); }
  bool has_attribute(std::string_view name) const override { return node_.has_attribute(name); }
  const Attribute* find_attribute(std::string_view name) const override {
    const auto replaced = attributes_.find(name);
    return replaced != attributes_.end() ? &replaced->second : node_.find_attribute(name);
  }

 private:
  NodeImporter& node_;
  std::map<size_t, Value> inputs_;
  std::map<std::string, Attribute, std::less<>> attributes_;
};

}  // namespace subito::onnx
