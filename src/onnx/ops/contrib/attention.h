// What ONNX Runtime's attention operators share.
#pragma once

#include "onnx/ops/attention.h"

namespace subito::onnx {

/// Each [B, H, S, D].
struct Heads {
  Value query;
  Value key;
  Value value;
};

void refuse_if(bool used, std::string_view feature);
int64_t head_count(const NodeImporter& node, std::string_view name = "num_heads");

/// The rotary encoding. `positions` is [B or 1, S], and the tables have a row for each position.
Value rotate_at(Value x, Value positions, Value cos, Value sin, const Dim& pairs, bool interleaved);

Results group_query_attention(NodeImporter& node);

}  // namespace subito::onnx
