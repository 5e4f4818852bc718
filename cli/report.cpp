#include "report.h"

#include <fmt/ranges.h>

#include <optional>

#include "report/progress.h"
#include "subito/device.h"

namespace subito::cli {

std::string joined(const std::vector<std::string>& texts, std::string_view separator) {
  return fmt::format("{}", fmt::join(texts, separator));
}

std::string counted(size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string describe(const Value& value) {
  if (const auto* sequence = std::get_if<Sequence>(&value)) {
    return fmt::format("a sequence of {}", sequence->size());
  }
  if (const auto* map = std::get_if<Map>(&value))
    return fmt::format("a map of {}", map->keys.size());
  if (const auto* maps = std::get_if<MapSequence>(&value))
    return "a sequence of " + counted(maps->size(), "map");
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
  say("device: cpu (no GPU is usable; `subito doctor` tells why)");
}

void say_loaded(const SessionOptions& options, double milliseconds) {
  say_device(options);
  say("load: {:.1f} ms", milliseconds);
}

Session load(const std::filesystem::path& model, const SessionOptions& options) {
  std::optional<Session> session;
  const double time = milliseconds_of([&] { session.emplace(model, options); });
  say_loaded(options, time);
  return std::move(session).value();
}

Request only_request(const Session& session, const ModelArguments& arguments) {
  std::vector<Request> requests = make_requests(session, arguments);
  if (requests.size() > 1) reject("this command takes one request, so give each input one --shape");
  return std::move(requests.front());
}

void say_request(const Request& request) { fmt::print("\n{}", request.description); }

void tune_for(const Session& session, const Inputs& inputs) {
  const RunOptions options{.tune = true, .tuning_progress = report::show_tuning_progress};
  say("tuning: {:.1f} s", milliseconds_of([&] { session.run(inputs, options); }) / 1000);
}

void warm_up(const Session& session, const Inputs& inputs, const RunOptions& options) {
  constexpr int kRuns = 3;
  for (int i = 0; i < kRuns; ++i) session.run(inputs, options);
}

}  // namespace subito::cli
