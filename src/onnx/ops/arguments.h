// Reads and checks a node's arguments, which later opsets often move from attributes to inputs.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "onnx/node_importer.h"

namespace subito::onnx {

/// The attribute `name`, else input `index`, else nothing.
std::optional<std::vector<int64_t>> ints_argument(NodeImporter& node, std::string_view name,
                                                  size_t index);
std::optional<std::vector<Dim>> dims_argument(NodeImporter& node, std::string_view name,
                                              size_t index);

/// An input with one element, as a scalar. `name` is for the error.
Value scalar_input(NodeImporter& node, size_t index, std::string_view name);
/// The same, of an integer, as symbolic as it can be.
Dim dim_input(NodeImporter& node, size_t index, std::string_view name);
/// An input whose rank is from `lowest` to `highest`.
Value input_of_rank(NodeImporter& node, size_t index, int lowest, std::optional<int> highest = {});

/// The numeric type that an attribute names. ONNX's UNDEFINED counts as no attribute.
DType dtype_argument(const NodeImporter& node, std::string_view name,
                     std::optional<DType> fallback = {});

/// The meaning of a text attribute. The first choice is the default.
template <class T>
T choose(const NodeImporter& node, std::string_view name,
         std::initializer_list<std::pair<std::string_view, T>> choices) {
  const std::string given = node.text(name, std::string(choices.begin()->first));
  std::string known;
  for (const auto& [word, meaning] : choices) {
    if (word == given) return meaning;
    known.append(known.empty() ? "" : ", ").append(word);
  }
  fail(ErrorCode::InvalidModel, "{} is {:?}, but must be one of: {}", name, given, known);
}

/// 0, 1, ..., rank - 1.
std::vector<int> every_axis(int rank);
/// The axes in [0, rank), in the order given. Throws if one is named twice.
std::vector<int> distinct_axes(std::span<const int64_t> axes, int rank);
/// The axes in [0, rank), ascending, each once.
std::vector<int> axis_set(std::span<const int64_t> axes, int rank);

/// Throws unless a list has one entry for each of `expected` things.
void check_length(std::string_view name, size_t length, size_t expected);
/// Guards that no size is negative.
void check_sizes(NodeImporter& node, std::string_view name, const Shape& sizes);
/// Guards that x has `shape`, and gives it that spelling.
Value with_shape(Value x, const Shape& shape, std::string_view name);

}  // namespace subito::onnx
