#include "report/printable.h"

#include <fmt/core.h>

#include <algorithm>
#include <sstream>
#include <utility>

#include "base/utf8.h"
#include "subito/error.h"

namespace subito::report {
namespace {

/// Unicode's controls, its marks of direction, and the separators of lines.
constexpr std::pair<char32_t, char32_t> kEscaped[] = {
    {0, 0x1f}, {0x7f, 0x9f}, {0x61c, 0x61c}, {0x200e, 0x200f}, {0x2028, 0x202e}, {0x2066, 0x2069}};

bool is_escaped(char32_t code) {
  return std::ranges::any_of(kEscaped,
                             [&](auto it) { return it.first <= code && code <= it.second; });
}

}  // namespace

std::string printable(std::string_view text) {
  std::string safe;
  while (!text.empty()) {
    const char* const first = text.data();
    const std::optional<char32_t> code = take_code_point(text);
    if (!code) {
      safe += fmt::format("\\x{:02x}", static_cast<unsigned char>(*first));
      text.remove_prefix(1);
    } else if (!is_escaped(*code)) {
      safe.append(first, text.data());
    } else {
      const auto number = static_cast<unsigned>(*code);
      safe += number < 0x80 ? fmt::format("\\x{:02x}", number) : fmt::format("\\u{:04x}", number);
    }
  }
  return safe;
}

std::string message_of(const std::exception& exception) {
  const auto* error = dynamic_cast<const Error*>(&exception);
  if (error == nullptr || error->code() != ErrorCode::Internal) return printable(exception.what());
  std::istringstream lines(exception.what());
  std::string message;
  for (std::string line; std::getline(lines, line);) {
    message += (message.empty() ? "" : "\n") + printable(line);
  }
  return message;
}

}  // namespace subito::report
