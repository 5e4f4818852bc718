#include "onnx/model.h"

#include <algorithm>
#include <iterator>

#include "base/error.h"
#include "ir/graph.h"
#include "onnx/proto.h"
#include "onnx/tensor_reader.h"

namespace subito::onnx {
namespace {

/// Says what a file is instead, if it is one of those that people mistake for a model.
std::string_view mistaken_format(std::string_view bytes) {
  if (bytes.empty()) return "it is empty";
  if (bytes.starts_with("version https://git-lfs")) {
    return "it is a Git LFS pointer. Fetch the real file with: git lfs pull";
  }
  if (bytes.starts_with("PK\x03\x04")) {
    return "it is a zip archive, such as a PyTorch checkpoint. Export the model with "
           "torch.onnx.export";
  }
  if (bytes.size() > 1 && bytes[0] == '\x80' && bytes[1] >= 2 && bytes[1] <= 5) {
    return "it is a Python pickle, such as a PyTorch checkpoint. Export the model with "
           "torch.onnx.export";
  }
  if (bytes.size() >= 8 && bytes.substr(4, 4) == "ORTM") {
    return "it is in ONNX Runtime's .ort format. Use the .onnx file that it was made from";
  }
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.remove_prefix(3);
  const size_t first = bytes.find_first_not_of(" \t\r\n");
  if (first != std::string_view::npos && bytes[first] == '<') {
    return "it is a web page. Download the raw file, not the page that shows it";
  }
  return {};
}

Model read_named(const SharedBytes& bytes, const DataFolders& folders, const std::string& name) {
  std::string problem(mistaken_format(bytes.view));
  if (problem.empty()) {
    try {
      return resolve(parse_model(bytes, folders));
    } catch (const Malformed& malformed) {
      problem = malformed.what();
    }
  }
  fail(ErrorCode::InvalidFile, "{} is not an ONNX model: {}", name, problem);
}

}  // namespace

const Attribute* Node::find_attribute(std::string_view attribute_name) const {
  for (const auto& candidate : attributes) {
    if (candidate->name == attribute_name) return candidate.get();
  }
  return nullptr;
}

const Graph& Node::subgraph(std::string_view key) const {
  for (const auto& [attribute_name, graph] : subgraphs) {
    if (attribute_name == key) return graph;
  }
  fail(ErrorCode::InvalidModel, "the graph attribute {} is missing", key);
}

std::vector<Slot> Node::reads() const {
  std::vector<Slot> slots;
  std::ranges::remove_copy(inputs, std::back_inserter(slots), kOmitted);
  for (const auto& [key, graph] : subgraphs) {
    slots.insert(slots.end(), graph.captures.begin(), graph.captures.end());
  }
  return slots;
}

Error blame(const Node& node, const Error& error) {
  if (!error.node().empty()) return error;
  const std::string origin = ir::to_string(ir::Origin{node.op_type, node.name});
  return {error.code(), origin + ": " + error.what(), node.name};
}

Model read_model(const std::filesystem::path& path) {
  return read_named(map_file(path), DataFolders::of_file(path), path.string());
}

Model read_model(const SharedBytes& bytes, const std::filesystem::path& data_directory) {
  return read_named(bytes, {data_directory}, "the data");
}

}  // namespace subito::onnx
