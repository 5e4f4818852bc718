#include "subito/model_summary.h"

#include "engine/host_ops/registry.h"
#include "onnx/reader/read_model.h"
#include "session/boundary.h"

namespace subito {
namespace {

using Operators = std::map<std::pair<std::string, std::string>, ModelSummary::Operator>;

void count_nodes(const onnx::Graph& graph, Operators& operators) {
  for (const onnx::Node& node : graph.nodes) {
    const ModelSummary::Operator first{node.domain, node.op_type, node.opset};
    ++operators.try_emplace({node.domain, node.op_type}, first).first->second.nodes;
    for (const auto& [name, subgraph] : node.subgraphs) count_nodes(subgraph, operators);
  }
}

}  // namespace

ModelSummary summarize(const std::filesystem::path& model) {
  const onnx::Model read =
      reporting_out_of_memory([&] { return onnx::read_model(onnx::ModelFile(model)); });
  ModelSummary summary{read.metadata};
  for (const onnx::Port& port : read.graph.inputs) summary.inputs.push_back(port.info);
  for (const onnx::Port& port : read.graph.outputs) summary.outputs.push_back(port.info);
  for (const auto& [slot, tensor] : read.constants)
    summary.weights[tensor.dtype()] += tensor.size();
  Operators operators;
  count_nodes(read.graph, operators);
  for (const OperatorInfo& known : engine::all_operators()) {
    const auto used = operators.find({known.domain, known.name});
    if (used != operators.end()) used->second.is_supported = true;
  }
  for (const auto& [key, used] : operators) summary.operators.push_back(used);
  return summary;
}

}  // namespace subito
