#pragma once

#include "onnx/reader/read_model.h"
#include "subito/options.h"

namespace subito {

/// Reads a model, and makes the kernels of the nodes that run between its segments.
onnx::Model load_model(const onnx::ModelFile& file, const SessionOptions& options);

/// Throws `Cancelled` if the program has asked for the load to stop.
void check_load_stop(const SessionOptions& options);

}  // namespace subito
