#pragma once

#include <filesystem>

#include "base/os/file.h"
#include "onnx/model.h"

namespace subito::onnx {

/// Large tensors point into the mapped files.
Model read_model(const std::filesystem::path& path);
/// External data is refused if `data_directory` is empty.
Model read_model(const SharedBytes& bytes, const std::filesystem::path& data_directory);

}  // namespace subito::onnx
