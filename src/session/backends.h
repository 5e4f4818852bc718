// The one place that knows the back ends by name.
#pragma once

#include "runtime/backend.h"

namespace subito {

/// A `BackendFactory`. Throws if the device is not usable.
std::unique_ptr<Backend> make_backend(const SessionOptions& options,
                                      std::shared_ptr<Counters> counters);

DeviceKind device_for(const SessionOptions& options);

}  // namespace subito
