#include "engine/host_ops/registry.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "base/error.h"
#include "base/text.h"
#include "engine/host_ops/host_kernel.h"
#include "onnx/limits.h"
#include "onnx/ops/registry.h"
#include "onnx/reader/token_pool.h"

namespace subito::engine {
namespace {

/// The reader and the plan deal with these.
constexpr std::string_view kStructural[] = {"Constant", "Identity", "If"};

bool is_among(const onnx::Node& node, std::span<const std::string_view> names) {
  return std::ranges::any_of(names, [&](std::string_view name) { return node.is(name); });
}

void find_missing(const onnx::Graph& graph, std::set<std::string>& missing) {
  for (const onnx::Node& node : graph.nodes) {
    const std::string name = node.domain.empty() ? node.op_type : node.domain + "." + node.op_type;
    if (!is_among(node, kStructural) && find_host_step(node) == nullptr &&
        onnx::find_operator(node.domain, node.op_type) == nullptr) {
      missing.insert(name);
    } else if (node.domain.empty() && node.opset == 0) {
      fail(ErrorCode::InvalidModel, "the model uses {}, but imports no opset of ONNX's own", name);
    } else if (node.domain.empty() && node.opset > onnx::kNewestOpset) {
      missing.insert(fmt::format("opset {} (the newest is {})", node.opset, onnx::kNewestOpset));
    } else if (node.opset < 7 && node.is("Upsample")) {
      missing.insert(fmt::format("{} of opset {} (the oldest is 7)", name, node.opset));
    }
    for (const auto& [key, subgraph] : node.subgraphs) find_missing(subgraph, missing);
  }
}

void check_types(const std::vector<onnx::Port>& ports, std::string_view role) {
  for (const onnx::Port& port : ports) {
    if (port.unsupported_type.empty()) continue;
    fail(ErrorCode::NotImplemented, "the {} {} is {}, which is not supported", role,
         quote(port.info.name), port.unsupported_type);
  }
}

}  // namespace

HostStep find_host_step(const onnx::Node& node) {
  if (node.kernel) return run_host_kernel;
  if (node.is("Cast")) {
    const onnx::Attribute* to = node.find_attribute("to");
    const auto* dtype = to != nullptr ? std::get_if<int64_t>(&to->value) : nullptr;
    return dtype != nullptr && *dtype == static_cast<int64_t>(DType::String) ? cast_text : nullptr;
  }
  if (onnx::has_string_pool(node)) return number_text;
  for (const auto table : {loop_operators(), sequence_operators(), string_operators()}) {
    for (const HostOperator& row : table) {
      if (node.is(row.name)) return row.step;
    }
  }
  return nullptr;
}

bool only_moves_tensors(const onnx::Node& node) {
  if (node.kernel) return !node.kernel->computes_on_host;
  const auto is_node = [&](const HostOperator& row) { return node.is(row.name); };
  return node.is("If") || std::ranges::any_of(loop_operators(), is_node) ||
         std::ranges::any_of(sequence_operators(), is_node);
}

bool is_random(const onnx::Node& node) {
  return node.op_type.starts_with("Random") || node.is("Bernoulli") || node.is("Multinomial") ||
         node.is("Dropout");
}

std::vector<OperatorInfo> all_operators() {
  std::vector<OperatorInfo> all;
  for (const std::string_view name : kStructural) all.push_back({"", std::string(name)});
  for (const onnx::Operator& row : onnx::lowered_operators()) {
    all.push_back({std::string(row.domain), std::string(row.name)});
  }
  for (const HostOperator& row : loop_operators()) all.push_back({"", std::string(row.name)});
  for (const HostOperator& row : sequence_operators()) all.push_back({"", std::string(row.name)});
  for (const HostOperator& row : string_operators())
    all.push_back({"", std::string(row.name), true});
  for (const auto family : kSetupFamilies) {
    for (const SetupOperator& row : family()) {
      all.push_back({std::string(row.domain), std::string(row.name), row.on_host});
    }
  }
  const auto key = [](const OperatorInfo& info) { return std::tie(info.domain, info.name); };
  std::ranges::sort(all, {}, key);
  all.erase(std::ranges::unique(all, {}, key).begin(), all.end());
  return all;
}

void check_support(const onnx::Model& model) {
  std::set<std::string> missing;
  find_missing(model.graph, missing);
  if (!missing.empty()) {
    fail(ErrorCode::NotImplemented, "the model needs operators that are not supported: {}",
         join(missing, ", "));
  }
  check_types(model.graph.inputs, "input");
  check_types(model.graph.outputs, "output");
}

}  // namespace subito::engine
