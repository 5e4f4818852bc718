#include "ort/common/tuning_profiles.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "report/placeholder_inputs.h"
#include "subito/error.h"

namespace subito::ort {
namespace {

/// The pieces between separators, without the spaces around them.
std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  for (size_t start = 0; start <= text.size(); start += pieces.back().size() + 1) {
    pieces.push_back(text.substr(start, text.find(separator, start) - start));
  }
  for (std::string_view& piece : pieces) {
    piece.remove_prefix(std::min(piece.find_first_not_of(' '), piece.size()));
    piece = piece.substr(0, piece.find_last_not_of(' ') + 1);
  }
  return pieces;
}

[[noreturn]] void reject(std::string_view entry) {
  throw Error(ErrorCode::InvalidArgument,
              fmt::format("trt_profile_opt_shapes has \"{}\", but must be like x:1x3x224x224,y:1x8",
                          entry));
}

bool has_input(const Session& session, const std::string& name) {
  const auto is_named = [&](const ValueInfo& info) { return info.name == name; };
  return std::ranges::any_of(session.inputs(), is_named) ||
         std::ranges::any_of(session.overridable_inputs(), is_named);
}

}  // namespace

std::vector<InputShapes> parse_profiles(std::string_view text) {
  std::vector<InputShapes> profiles;
  std::map<std::string, size_t> mentions;
  for (const std::string_view entry : split(text, ',')) {
    if (entry.empty()) continue;
    const size_t colon = entry.rfind(':');  // TensorFlow's names have one of their own.
    if (colon == 0 || colon == std::string_view::npos) reject(entry);
    const std::string name(entry.substr(0, colon));
    const size_t profile = mentions[name]++;
    profiles.resize(std::max(profiles.size(), profile + 1));
    std::vector<int64_t>& shape = profiles[profile][name];
    for (const std::string_view digits : split(entry.substr(colon + 1), 'x')) {
      const char* last = digits.data() + digits.size();
      const auto [end, error] = std::from_chars(digits.data(), last, shape.emplace_back());
      if (error != std::errc{} || end != last || shape.back() < 0) reject(entry);
    }
  }
  return profiles;
}

std::optional<std::string> try_to_tune(const Session& session, const InputShapes& shapes) {
  for (const auto& [name, shape] : shapes) {
    if (has_input(session, name)) continue;
    return fmt::format("trt_profile_opt_shapes names \"{}\", which is no input of the model", name);
  }
  try {
    session.run(report::complete_inputs(session, {}, shapes), {.tune = true});
    return std::nullopt;
  } catch (const Error& error) {
    if (error.code() == ErrorCode::DeviceFailure) throw;
    return fmt::format("trt_profile_opt_shapes was not tuned: {}", error.what());
  }
}

}  // namespace subito::ort
