// TfIdfVectorizer counts integers. The reader splits one that has a pool of strings in two: a host
// step that numbers the tokens, and the same operator on a pool of those numbers.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "onnx/model.h"

namespace subito::onnx {

/// Before the split, whether the node needs it. Afterwards, whether it is the host step.
bool has_string_pool(const Node& node);

/// Each token's first position in the pool, or -1.
std::vector<int64_t> number_tokens(std::span<const std::string> pool,
                                   std::span<const std::string> tokens);

/// Appends the two nodes. `numbers` is a new slot, for the value between them.
void split_string_pool(Node node, Slot numbers, std::vector<Node>& nodes);

}  // namespace subito::onnx
