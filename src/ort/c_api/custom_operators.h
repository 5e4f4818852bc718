// Operators that a client gives through `OrtCustomOp`, and what their kernels see.
#pragma once

#include "ort/c_api/objects.h"
#include "subito/custom_operator.h"

struct OrtLogger : subito::ort::Logger {};

struct OrtKernelInfo {
  const OrtCustomOp* op;
  subito::CustomNode node;
  std::string domain;
  subito::Device device;  ///< The kernel's.
  OrtLogger logger;
  std::map<std::string, std::string> session_entries;
  /// For each input, its value if it is a constant. Copies of the info share these.
  std::vector<std::shared_ptr<const OrtValue>> constants{};

  /// The type that the operator or the model declares, if either does.
  std::optional<subito::DType> input_type(size_t index) const;
  std::optional<subito::DType> output_type(size_t index) const;
};

struct OrtKernelContext {
  const OrtKernelInfo& info;
  subito::KernelContext& call;
  std::vector<std::optional<OrtValue>> inputs{};
  std::vector<std::optional<OrtValue>> outputs{};
};

namespace subito::ort {

/// The operators of the options' domains, for a session that logs there.
std::vector<std::shared_ptr<const CustomOperator>> custom_operators(
    const OrtSessionOptions& options, const Logger& logger);

/// Calls a function that adds domains to the options. Returns the library's handle.
void* register_custom_operators(OrtSessionOptions& options, const std::filesystem::path& library,
                                const char* function = "RegisterCustomOps");

}  // namespace subito::ort
