#pragma once

#include <locale>
#include <string>
#include <string_view>

namespace subito::engine {

/// From UTF-8. Throws if the bytes are not.
std::wstring to_wide(std::string_view text);
std::string from_wide(std::wstring_view text);

/// A locale that knows the cases of all of Unicode, whatever the process's own is.
const std::locale& unicode_locale();

}  // namespace subito::engine
