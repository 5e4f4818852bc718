#include "engine/host_ops/unicode.h"

#include <cwchar>
#include <stdexcept>

#include "base/error.h"

namespace subito::engine {
namespace {

const auto& utf8() {
  return std::use_facet<std::codecvt<wchar_t, char, std::mbstate_t>>(unicode_locale());
}

}  // namespace

const std::locale& unicode_locale() {
  try {
    static const std::locale locale("C.UTF-8");
    return locale;
  } catch (const std::runtime_error&) {
    fail(ErrorCode::NotImplemented, "it needs the system's C.UTF-8 locale, which is not installed");
  }
}

std::wstring to_wide(std::string_view text) {
  std::wstring wide(text.size(), L'\0');
  std::mbstate_t state{};
  const char* read = text.data();
  wchar_t* written = wide.data();
  utf8().in(state, read, read + text.size(), read, written, written + wide.size(), written);
  if (read != text.data() + text.size() || std::mbsinit(&state) == 0) {
    fail(ErrorCode::InvalidArgument, "a string is not valid UTF-8");
  }
  wide.resize(written - wide.data());
  return wide;
}

std::string from_wide(std::wstring_view text) {
  std::string narrow(text.size() * utf8().max_length(), '\0');
  std::mbstate_t state{};
  const wchar_t* read = text.data();
  char* written = narrow.data();
  utf8().out(state, read, read + text.size(), read, written, written + narrow.size(), written);
  narrow.resize(written - narrow.data());
  return narrow;
}

}  // namespace subito::engine
