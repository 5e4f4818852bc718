// Reads and checks a node's arguments, which later opsets often move from attributes to inputs.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "onnx/ops/expect.h"

namespace subito::onnx {

/// The attribute `name`, else input `index`, else nothing.
std::optional<std::vector<int64_t>> ints_argument(NodeImporter& node, std::string_view name,
                                                  size_t index);
std::optional<std::vector<Dim>> dims_argument(NodeImporter& node, std::string_view name,
                                              size_t index);

/// An integer input with one element, as symbolic as it can be. `name` is for the error.
Dim dim_input(NodeImporter& node, size_t index, std::string_view name);

/// The numeric type that an attribute names. ONNX's UNDEFINED counts as no attribute.
DType dtype_argument(const NodeImporter& node, std::string_view name,
                     std::optional<DType> fallback = {});

/// The axes in [0, rank), in the order given. Throws if one is named twice.
std::vector<int> distinct_axes(std::span<const int64_t> axes, int rank);
/// The axes in [0, rank), ascending, each once.
std::vector<int> axis_set(std::span<const int64_t> axes, int rank);

/// Throws unless a list has one entry for each of `expected` things.
void check_length(std::string_view name, size_t length, size_t expected);
/// Guards that no size is negative.
void check_sizes(NodeImporter& node, std::string_view name, const Shape& sizes);

}  // namespace subito::onnx
