#pragma once

#include "onnx/reader/read_model.h"
#include "subito/options.h"

namespace subito::onnx {

/// Writes a model that has been read with these overrides, so that it loads without them.
void save_model(const ModelFile& file, const ModelOverrides& overrides, const SavedModel& target);

}  // namespace subito::onnx
