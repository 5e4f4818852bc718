#pragma once

#include <span>
#include <string_view>

#include "onnx/node_importer.h"

namespace subito::onnx {

/// Every operator that is lowered to core ops, sorted by domain and name.
std::span<const Operator> lowered_operators();
/// Null if there is no lowering.
const Operator* find_operator(std::string_view domain, std::string_view name);

}  // namespace subito::onnx
