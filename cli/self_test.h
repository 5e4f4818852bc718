#pragma once

#include "report/json.h"

namespace subito::cli {

/// Loads and runs a small model with a convolution and a product, and checks its answer.
report::SelfTest try_device(Device device);

}  // namespace subito::cli
