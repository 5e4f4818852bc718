// RegexFullMatch, for the part of RE2's syntax that ECMAScript's shares. It has a file of its own
// because <regex> is slow to compile.

// libstdc++ parses and matches by recursion, as deep as the automaton has states.
#define _GLIBCXX_REGEX_STATE_LIMIT 8192

#include <algorithm>
#include <regex>

#include "base/error.h"
#include "base/text.h"
#include "engine/host_ops/host_node.h"
#include "engine/host_ops/registry.h"
#include "engine/host_ops/unicode.h"

namespace subito::engine {
namespace {

#ifdef __GLIBCXX__
// Like RE2 it does not backtrack, so a long string can overflow neither the stack nor the clock.
constexpr auto kSyntax = std::regex::ECMAScript | std::regex_constants::__polynomial;
#else
constexpr auto kSyntax = std::regex::ECMAScript;
#endif

/// Escapes of RE2 that std::regex would quietly take for plain letters.
bool has_foreign_escape(std::string_view pattern) {
  for (size_t at = pattern.find('\\'); at < pattern.size() - 1; at = pattern.find('\\', at + 2)) {
    if (std::string_view("aACEpPQz").find(pattern[at + 1]) != std::string_view::npos) return true;
  }
  return false;
}

std::wregex compile(std::string_view pattern) {
  if (has_foreign_escape(pattern)) {
    fail(ErrorCode::NotImplemented, R"(the escapes \a \A \C \p \P \Q \z are not supported, in {})",
         quote(pattern));
  }
  constexpr int kMostGroups = 256;
  if (std::ranges::count(pattern, '(') > kMostGroups) {
    fail(ErrorCode::NotImplemented, "the pattern has more than {} groups", kMostGroups);
  }
  constexpr std::string_view kIgnoreCase = "(?i)";
  const bool ignores_case = pattern.starts_with(kIgnoreCase);
  try {
    std::wregex regex;
    // In the classic locale \w and \d are ASCII, as in RE2.
    regex.imbue(std::locale::classic());
    return regex.assign(to_wide(pattern.substr(ignores_case ? kIgnoreCase.size() : 0)),
                        ignores_case ? kSyntax | std::regex::icase : kSyntax);
  } catch (const std::regex_error& error) {
    if (error.code() == std::regex_constants::error_space) {
      fail(ErrorCode::NotImplemented, "the pattern needs more than {} states",
           _GLIBCXX_REGEX_STATE_LIMIT);
    }
    fail(ErrorCode::InvalidModel, "the pattern {} is malformed or not supported: {}",
         quote(pattern), error.what());
  }
}

}  // namespace

void regex_full_match(HostNode& node) {
  const std::wregex regex = compile(node.node().attribute<std::string>("pattern", ""));
  const Tensor& input = node.read(0);
  const Tensor matches(DType::Bool, input.shape());
  std::ranges::transform(
      input.values<std::string>(), matches.values<bool>().begin(),
      [&](const std::string& text) { return std::regex_match(to_wide(text), regex); });
  node.set(0, {matches, SlotValue::Kind::Data, node.input(0).fixed_axes});
}

}  // namespace subito::engine
