#include "report/progress.h"

#include <fmt/core.h>

#include <string>

#include "base/os/process.h"

namespace subito::report {

void show_tuning_progress(size_t done, size_t total) {
  constexpr size_t kWidth = 40;
  if (!stderr_is_terminal()) return;
  fmt::print(stderr, "\r{:79}\r", "");  // A Windows console may not know the escape for this.
  if (done >= total) return;
  const std::string bar(kWidth * done / total, '#');
  fmt::print(stderr, "tuning [{:<{}}] {} of {} steps", bar, kWidth, done, total);
}

}  // namespace subito::report
