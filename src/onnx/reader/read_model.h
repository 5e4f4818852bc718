#pragma once

#include <filesystem>

#include "base/os/file.h"
#include "onnx/model.h"
#include "onnx/reader/tensor_reader.h"
#include "subito/options.h"

namespace subito::onnx {

/// A model's bytes, and where its external data may be.
struct ModelFile {
  explicit ModelFile(const std::filesystem::path& path);
  /// External data is refused if `data_directory` is empty.
  ModelFile(SharedBytes bytes, const std::filesystem::path& data_directory);

  SharedBytes bytes;
  DataFolders folders;
  std::string name;  ///< For messages.
};

/// Large tensors point into the files' bytes.
Model read_model(const ModelFile& file, const ModelOverrides& overrides = {});

}  // namespace subito::onnx
