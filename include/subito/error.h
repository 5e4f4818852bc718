#pragma once

#include <stdexcept>
#include <string>

#include "subito/export.h"

namespace subito {

enum class ErrorCode {
  InvalidArgument,    ///< A bad option, or an input's name, dtype, shape or values.
  NoSuchFile,         ///< The model or one of its data files cannot be opened.
  InvalidFile,        ///< The bytes are not in the expected format.
  InvalidModel,       ///< The file is ONNX, but its graph breaks ONNX's rules.
  NotImplemented,     ///< The model is valid, but needs something that Subito lacks.
  DeviceUnavailable,  ///< CUDA was asked for and is not usable.
  DeviceFailure,      ///< The driver or the GPU reported a fault.
  OutOfMemory,
  Cancelled,
  Internal,         ///< A bug in Subito.
  OperatorFailure,  ///< The kernel of a custom operator failed.
};

/// The one exception type that Subito throws.
class SUBITO_API Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message, std::string node = {})
      : std::runtime_error(message), code_(code), node_(std::move(node)) {}

  ErrorCode code() const { return code_; }
  /// The name of the ONNX node at fault, or empty.
  const std::string& node() const { return node_; }

 private:
  ErrorCode code_;
  std::string node_;
};

}  // namespace subito
