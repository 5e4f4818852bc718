#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace subito::cli {

/// The known word that `typed` is a slip for, if one is near enough.
std::optional<std::string> nearest_word(std::string_view typed, std::span<const std::string> known);

}  // namespace subito::cli
