// RegexFullMatch, whose syntax is RE2's.
#include <re2/re2.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "engine/host_ops/host_node.h"
#include "engine/host_ops/registry.h"

namespace subito::engine {

void regex_full_match(HostNode& node) {
  const auto pattern = node.node().attribute<std::string>("pattern", "");
  const RE2 regex(pattern, RE2::Quiet);
  if (regex.error_code() == RE2::ErrorPatternTooLarge) {
    fail(ErrorCode::NotImplemented, "the pattern needs more than RE2's {} MiB",
         regex.options().max_mem() >> 20);
  }
  if (!regex.ok())
    fail(ErrorCode::InvalidModel, "the pattern is malformed: {}", quote(regex.error()));
  const Tensor& input = node.read(0);
  const Tensor matches(DType::Bool, input.shape());
  std::ranges::transform(input.values<std::string>(), matches.values<bool>().begin(),
                         [&](const std::string& text) { return RE2::FullMatch(text, regex); });
  node.set(0, {matches, SlotValue::Kind::Data, node.input(0).fixed_axes});
}

}  // namespace subito::engine
