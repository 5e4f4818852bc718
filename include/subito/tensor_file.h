#pragma once

#include <filesystem>

#include "subito/export.h"
#include "subito/session.h"

namespace subito {

/// Reads a `.pb` file that holds an ONNX TensorProto.
SUBITO_API Tensor read_onnx_tensor(const std::filesystem::path& path);

/// Reads a `.pb` file that holds a TensorProto, SequenceProto or OptionalProto. The file does not
/// say which, so `type`, the input or output that it is for, decides.
SUBITO_API Value read_onnx_value(const std::filesystem::path& path, const ValueInfo& type);

}  // namespace subito
