#pragma once

#include <cstddef>

namespace subito::report {

/// Draws a progress bar on stderr if that is a terminal, and wipes it when all is done.
void show_tuning_progress(size_t done, size_t total);

}  // namespace subito::report
