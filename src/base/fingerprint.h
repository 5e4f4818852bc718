#pragma once

#include <string>
#include <string_view>

namespace subito {

/// 128 bits of XXH3, in hexadecimal.
std::string fingerprint(std::string_view bytes);

}  // namespace subito
