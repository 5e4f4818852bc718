// FlexAttention applies two optional subgraphs to whole tensors. The reader splits the node into
// stages and puts the subgraphs' nodes between them, so they are lowered and fused like any others.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "onnx/model.h"

namespace subito::onnx {

inline constexpr std::string_view kPreviewDomain = "ai.onnx.preview";

/// The attribute that tells the stages apart.
inline constexpr std::string_view kFlexStage = "subito.stage";
enum class FlexStage : int64_t {
  Scores,         ///< (Q, K, V)
  Probabilities,  ///< (Q, K, V, scores)
  Output,         ///< (Q, K, V, probabilities)
};

inline bool is_flex_attention(const Node& node) {
  return node.op_type == "FlexAttention" && node.domain == kPreviewDomain;
}

/// Appends the nodes that stand for a FlexAttention node.
void split_flex_attention(Node node, const std::function<Slot()>& new_slot,
                          std::vector<Node>& nodes);

}  // namespace subito::onnx
