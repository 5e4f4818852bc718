#include "onnx/reader/read_model.h"

#include "base/error.h"
#include "base/os/paths.h"
#include "base/snapshot.h"
#include "onnx/reader/proto.h"
#include "onnx/reader/tensor_reader.h"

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

}  // namespace

ModelFile::ModelFile(const std::filesystem::path& path)
    : bytes(snapshot_of_file(path)), folders(DataFolders::of_file(path)), name(to_utf8(path)) {}

ModelFile::ModelFile(SharedBytes bytes, const std::filesystem::path& data_directory)
    : bytes(std::move(bytes)), folders{data_directory}, name("the data") {}

Model read_model(const ModelFile& file, const ModelOverrides& overrides) {
  std::string problem(mistaken_format(file.bytes.view));
  if (problem.empty()) {
    try {
      return resolve(parse_model(file.bytes, file.folders, overrides));
    } catch (const Malformed& malformed) {
      problem = malformed.what();
    }
  }
  fail(ErrorCode::InvalidFile, "{} is not an ONNX model: {}", file.name, problem);
}

}  // namespace subito::onnx
