// Checks of a node's operands and attributes. `what` names an operand in a message: "the bias".
#pragma once

#include <initializer_list>
#include <string_view>
#include <utility>

#include "onnx/node_importer.h"

namespace subito::onnx {

/// For what only the model can get wrong, whatever the request.
template <class... Args>
void expect(bool holds, fmt::format_string<Args...> format, Args&&... args) {
  if (!holds) throw_formatted(ErrorCode::InvalidModel, format, fmt::make_format_args(args...));
}

/// The shape in the request at hand, such as "[1,80,500]".
std::string describe_shape(Value x);

Value expect_rank(Value x, int rank, std::string_view what);
Value expect_min_rank(Value x, int rank, std::string_view what);
/// Float16, bfloat16, float32 or float64.
Value expect_float(Value x, std::string_view what);
Value expect_dtype(Value x, DType dtype, std::string_view what);
/// An integer tensor, as int64.
Value expect_integer(Value x, std::string_view what);
/// `x`, with its sizes spelled as in `shape`. Nothing is broadcast.
Value expect_shape(Value x, const Shape& shape, std::string_view what);
/// The one element of `x`, at rank 0.
Value expect_single(Value x, std::string_view what);
/// `total / parts`, which must leave no remainder. `what` is a plural: "input channels".
int64_t expect_divisible(int64_t total, int64_t parts, std::string_view what);

/// Whether the input is there and not empty, which is how older opsets leave one out.
bool is_given(NodeImporter& node, size_t input);

/// The meaning of a text attribute. The first choice is the default.
template <class T>
T choice(const NodeImporter& node, std::string_view name,
         std::initializer_list<std::pair<std::string_view, T>> choices) {
  const std::string text = node.text(name, std::string(choices.begin()->first));
  std::string known;
  for (const auto& [spelling, meaning] : choices) {
    if (spelling == text) return meaning;
    known.append(known.empty() ? "" : ", ").append(spelling);
  }
  fail(ErrorCode::InvalidModel, "{:?} is not a known {}; it must be one of: {}", text, name, known);
}

}  // namespace subito::onnx
