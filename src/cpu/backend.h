#pragma once

#include <memory>

#include "runtime/backend.h"

namespace subito::cpu {

/// `threads` of 0 is one for each core that the process may use.
std::unique_ptr<Backend> make_backend(int threads, std::shared_ptr<Counters> counters);

}  // namespace subito::cpu
