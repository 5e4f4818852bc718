#pragma once

#include "onnx/model.h"

namespace subito::onnx {

/// Lowers each NonMaxSuppression's limit to the number of its rows that the model reads. Exporters
/// write `nms(...)[:k]` with no limit, and the work grows with the boxes that are kept.
void tighten_nms_limits(Model& model);

}  // namespace subito::onnx
