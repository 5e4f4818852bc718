#pragma once

#include <memory>
#include <span>

#include "engine/plan/plan.h"

namespace subito::engine {

/// `overridden` are the initializers that requests will supply. The plan points into the model.
std::shared_ptr<const Plan> make_plan(const onnx::Model& model, std::span<const Slot> outputs,
                                      std::span<const Slot> overridden);

}  // namespace subito::engine
