#include "base/os/paths.h"

namespace subito {

std::filesystem::path resolve_links(const std::filesystem::path& path, std::error_code& error) {
  return std::filesystem::canonical(path, error);
}

}  // namespace subito
