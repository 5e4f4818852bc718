#include <algorithm>

#include "commands.h"
#include "report.h"
#include "subito/model_summary.h"
#include "table.h"

namespace subito::cli {
namespace {

std::string declared_type(const ValueInfo& info) {
  std::string type(to_string(info.dtype));
  if (info.key_dtype) type = fmt::format("map from {} to {}", to_string(*info.key_dtype), type);
  if (info.shape) {
    std::vector<std::string> axes;
    for (const DeclaredAxis& axis : *info.shape) {
      const auto* size = std::get_if<int64_t>(&axis);
      const auto* name = std::get_if<std::string>(&axis);
      axes.push_back(size ? std::to_string(*size) : name ? *name : "?");
    }
    type += fmt::format("[{}]", joined(axes, ","));
  }
  return fmt::format("{}{}{}", info.is_optional ? "optional " : "",
                     info.is_sequence ? "sequence of " : "", type);
}

void say_metadata(const ModelMetadata& metadata) {
  constexpr size_t kLongestValue = 100;
  const auto say_entry = [](std::string_view key, std::string_view value) {
    if (value.empty()) return;
    say("{}: {}{}", key, value.substr(0, kLongestValue), value.size() > kLongestValue ? "..." : "");
  };
  say_entry("producer", metadata.producer_name);
  say_entry("graph", metadata.graph_name);
  say_entry("description", metadata.description);
  for (const auto& [key, value] : metadata.custom) say_entry("metadata " + key, value);
}

}  // namespace

int info(const std::filesystem::path& model) {
  ModelSummary summary = summarize(model);
  say_metadata(summary.metadata);
  for (const ValueInfo& it : summary.inputs) say("input {}: {}", it.name, declared_type(it));
  for (const ValueInfo& it : summary.outputs) say("output {}: {}", it.name, declared_type(it));
  std::vector<std::string> weights;
  for (const auto& [dtype, count] : summary.weights)
    weights.push_back(fmt::format("{} {}", count, to_string(dtype)));
  say("weights: {}", weights.empty() ? "none" : joined(weights, ", "));

  say("operators:");
  std::ranges::stable_sort(summary.operators, std::greater(), &ModelSummary::Operator::nodes);
  Table table("><<<");
  for (const ModelSummary::Operator& it : summary.operators) {
    table.add({std::to_string(it.nodes), it.domain.empty() ? it.name : it.domain + "." + it.name,
               fmt::format("opset {}", it.opset), it.is_supported ? "" : "not supported"});
  }
  table.print();
  return 0;
}

}  // namespace subito::cli
