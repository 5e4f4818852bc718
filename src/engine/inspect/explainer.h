#pragma once

#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <utility>

#include "engine/inspect/shape_formulas.h"
#include "engine/plan/observer.h"

namespace subito::engine {

/// Builds an explanation from what one run does, or from the first segment alone.
class Explainer final : public Observer {
 public:
  /// `unreached` is the reason to give for the nodes that it hears nothing of.
  Explainer(const onnx::Model& model, const Plan& plan, Device device, std::string unreached);

  void on_start(Frame& frame) override;
  void on_segment(const Block& block, Position position,
                  const std::shared_ptr<const Variant>& variant,
                  std::span<const int64_t> symbols) override;
  void on_interpreted(const Command& command, Clock::time_point start) override;
  void on_movement(Movement kind, size_t bytes, Occasion occasion) override;

  /// For want of a run: takes it that the host steps will be reached.
  void expect_host_steps(const Block& block);
  Explanation finish() &&;

 private:
  using Role = Explanation::Node::Role;
  struct Seen {
    size_t segment = 0;
    size_t first_kernel = 0;
    ShapeFormulas::Texts symbols;
  };

  void list_nodes(const onnx::Graph& graph, const std::string& path);
  /// A node may have a different part in each of several segments. The busiest counts.
  void assign(const onnx::Node& node, Role role, std::string_view reason);
  void add_kernels(const Variant& variant, std::span<const int64_t> symbols);
  std::string why_it_ends(const Block& block, Position next) const;
  std::string cause_of(Movement kind, Occasion occasion) const;
  std::string mention(const onnx::Node& node) const;

  const onnx::Model& model_;
  const Plan& plan_;
  std::string unreached_;
  Frame* frame_ = nullptr;
  Explanation result_;
  ShapeFormulas formulas_{model_};
  std::unordered_map<const onnx::Node*, size_t> node_indices_;
  std::map<std::shared_ptr<const Variant>, Seen> seen_;
  std::map<std::pair<Movement, std::string>, size_t> transfer_indices_;
};

}  // namespace subito::engine
