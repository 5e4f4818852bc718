#include "report/progress.h"

#include <fmt/core.h>
#include <unistd.h>

#include <string>

namespace subito::report {

void show_tuning_progress(size_t done, size_t total) {
  constexpr size_t kWidth = 40;
  if (isatty(STDERR_FILENO) == 0) return;
  fmt::print(stderr, "\r\x1b[K");
  if (done >= total) return;
  const std::string bar(kWidth * done / total, '#');
  fmt::print(stderr, "tuning [{:<{}}] {} of {} steps", bar, kWidth, done, total);
}

}  // namespace subito::report
