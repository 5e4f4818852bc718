#include "report.h"

#include <optional>

#include "subito/device.h"

namespace subito::cli {

std::string printable(std::string_view text) {
  std::string safe;
  for (const char c : text) {
    const auto code = static_cast<unsigned char>(c);
    if ((code < 0x20 && c != '\n') || code == 0x7f) {
      safe += fmt::format("\\x{:02x}", code);
    } else {
      safe += c;
    }
  }
  return safe;
}

std::string describe(const Value& value) {
  if (const auto* sequence = std::get_if<Sequence>(&value)) {
    return fmt::format("a sequence of {}", sequence->size());
  }
  const auto* tensor = std::get_if<Tensor>(&value);
  if (!tensor) return "nothing";
  std::string sizes;
  for (const int64_t size : tensor->shape()) {
    sizes += fmt::format("{}{}", sizes.empty() ? "" : ",", size);
  }
  return fmt::format("{}[{}]", to_string(tensor->dtype()), sizes);
}

void say_device(const SessionOptions& options) {
  if (options.device == DeviceKind::Cpu) return say("device: cpu");
  const int index = options.cuda.device_index;
  const auto problem = why_cuda_is_unusable(index);
  if (!problem) return say("device: {}", to_string(Device::cuda(index)));
  if (options.device) throw Error(ErrorCode::DeviceUnavailable, *problem);
  say("device: cpu ({})", *problem);
}

Session load(const std::filesystem::path& model, const SessionOptions& options) {
  std::optional<Session> session;
  const double time = milliseconds_of([&] { session.emplace(model, options); });
  say_device(options);
  say("load: {:.1f} ms", time);
  return std::move(session).value();
}

}  // namespace subito::cli
