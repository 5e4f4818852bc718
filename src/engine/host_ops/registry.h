// Which operators exist, and which of them the interpreter runs itself.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "engine/plan/plan.h"
#include "subito/operators.h"

namespace subito::engine {

/// An operator of the default domain that the interpreter runs between segments.
struct HostOperator {
  std::string_view name;
  HostStep step;
};

std::span<const HostOperator> loop_operators();
std::span<const HostOperator> sequence_operators();
/// These compute on the host. The others only move tensors, on the device.
std::span<const HostOperator> string_operators();
void regex_full_match(HostNode& node);
/// The first half of a TfIdfVectorizer on strings.
void number_text(HostNode& node);
/// Cast and CastLike, when one side is text.
void cast_text(HostNode& node);

/// Reads strings as Cast does.
Tensor parse_numbers(const Tensor& text, DType dtype);

/// Null if the node is lowered.
HostStep find_host_step(const onnx::Node& node);
/// For a node that the interpreter runs: false if it computes on the host, as those on text do.
bool only_moves_tensors(const onnx::Node& node);
/// Whether the node may give other values in each run, from the same inputs.
bool is_random(const onnx::Node& node);

std::vector<OperatorInfo> all_operators();
/// Throws one error that lists all that the model needs and Subito lacks.
void check_support(const onnx::Model& model);

}  // namespace subito::engine
