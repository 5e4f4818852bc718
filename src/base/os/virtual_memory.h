#pragma once

#include <cstddef>
#include <memory>

namespace subito {

inline constexpr size_t kHugePage = size_t{2} << 20;

/// Fresh pages straight from the system, and huge ones where that takes no privilege. Null
/// if there are none.
std::shared_ptr<std::byte> map_pages(size_t bytes);

}  // namespace subito
