#include "report/printable.h"

#include <fmt/core.h>

#include <algorithm>
#include <cwchar>
#include <locale>
#include <sstream>
#include <utility>

#include "subito/error.h"

namespace subito::report {
namespace {

/// Unicode's controls, its marks of direction, the separators of lines, and surrogates.
constexpr std::pair<char32_t, char32_t> kEscaped[] = {
    {0, 0x1f},        {0x7f, 0x9f},     {0x61c, 0x61c},  {0x200e, 0x200f},
    {0x2028, 0x202e}, {0x2066, 0x2069}, {0xd800, 0xdfff}};

bool is_escaped(char32_t code) {
  return std::ranges::any_of(kEscaped,
                             [&](auto it) { return it.first <= code && code <= it.second; });
}

}  // namespace

std::string printable(std::string_view text) {
  using Utf8 = std::codecvt<char32_t, char8_t, std::mbstate_t>;
  const Utf8& utf8 = std::use_facet<Utf8>(std::locale::classic());
  const std::u8string bytes(text.begin(), text.end());
  const char8_t* const end = bytes.data() + bytes.size();
  std::string safe;
  for (const char8_t* next = bytes.data(); next != end;) {
    const char8_t* const first = next;
    std::mbstate_t state{};
    char32_t code = 0;
    char32_t* written = nullptr;
    utf8.in(state, first, end, next, &code, &code + 1, written);
    if (written == &code) {
      safe += fmt::format("\\x{:02x}", static_cast<unsigned>(*first));
      next = first + 1;
    } else if (!is_escaped(code)) {
      safe.append(first, next);
    } else {
      const auto number = static_cast<unsigned>(code);
      safe += code < 0x80 ? fmt::format("\\x{:02x}", number) : fmt::format("\\u{:04x}", number);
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
