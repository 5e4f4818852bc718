#pragma once

#include <utf8proc.h>

#include <array>
#include <optional>
#include <string>
#include <string_view>

namespace subito {

/// Removes the first code point of `text`. If that is not UTF-8, it removes nothing.
inline std::optional<char32_t> take_code_point(std::string_view& text) {
  utf8proc_int32_t code = 0;
  const utf8proc_ssize_t length = utf8proc_iterate(
      reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &code);
  if (length <= 0) return std::nullopt;
  text.remove_prefix(static_cast<size_t>(length));
  return code;
}

/// Nothing if the bytes are not UTF-8.
inline std::optional<std::u32string> decode_utf8(std::string_view text) {
  std::u32string codes;
  while (const std::optional<char32_t> code = take_code_point(text)) codes += *code;
  return text.empty() ? std::optional(codes) : std::nullopt;
}

/// Nothing if a code is a surrogate or lies beyond Unicode.
inline std::optional<std::string> encode_utf8(std::u32string_view codes) {
  std::string text;
  for (const char32_t code : codes) {
    const auto number = static_cast<utf8proc_int32_t>(code);
    if (!utf8proc_codepoint_valid(number)) return std::nullopt;
    std::array<utf8proc_uint8_t, 4> bytes{};
    text.append(bytes.begin(), bytes.begin() + utf8proc_encode_char(number, bytes.data()));
  }
  return text;
}

}  // namespace subito
