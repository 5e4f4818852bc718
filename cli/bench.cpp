#include <algorithm>
#include <utility>

#include "commands.h"
#include "inputs.h"
#include "peer.h"
#include "report.h"
#include "report/json.h"
#include "subito/device.h"

namespace subito::cli {
namespace {

using report::Benchmark;

constexpr Effort kDefaultEffort{.runs = 5, .milliseconds = 2000};

Benchmark::Times summary_of(std::vector<double> times) {
  std::ranges::sort(times);
  return {times[times.size() / 2], times.front(), times[times.size() * 99 / 100], times.size()};
}

Benchmark::Times time_runs(const Session& session, const Inputs& inputs, const RunOptions& options,
                           Effort effort) {
  warm_up(session, inputs, options);
  std::vector<double> times;
  double total = 0;
  while (std::ssize(times) < effort.runs || total < effort.milliseconds) {
    total += times.emplace_back(milliseconds_of([&] { session.run(inputs, options); }));
  }
  return summary_of(std::move(times));
}

void say_times(std::string_view label, const Benchmark::Times& times) {
  say("{}: median {:.3f} ms, min {:.3f} ms, p99 {:.3f} ms, over {} runs", label, times.median,
      times.min, times.p99, times.runs);
}

void say_results(const Benchmark::Request& measured) {
  say_times("host tensors", measured.host_tensors);
  if (measured.gpu_tensors) say_times("GPU tensors", *measured.gpu_tensors);
  if (const auto& peer = measured.onnxruntime) {
    say_times(fmt::format("ONNX Runtime {} on its {}", peer->version, peer->provider), peer->times);
    say("Subito runs at {:.2f} times its speed", peer->times.median / measured.host_tensors.median);
  }
}

Inputs uploaded(Inputs inputs, Device device) {
  for (auto& [name, value] : inputs) {
    auto* tensor = std::get_if<Tensor>(&value);
    if (!tensor || tensor->dtype() == DType::String) continue;
    const Tensor host = std::exchange(*tensor, allocate(tensor->dtype(), tensor->shape(), device));
    copy(host, *tensor);
  }
  return inputs;
}

RunOptions outputs_on_device(const Session& session) {
  RunOptions options;
  for (const ValueInfo& info : session.outputs()) {
    options.outputs.push_back(
        {info.name, info.dtype == DType::String ? Device::cpu() : session.device()});
  }
  return options;
}

}  // namespace

int bench(const std::filesystem::path& model, const ModelArguments& arguments,
          std::optional<int> runs, bool compare, bool json) {
  const Effort effort = runs ? Effort{*runs} : kDefaultEffort;
  std::optional<Session> loaded;
  const double load_time = milliseconds_of([&] { loaded.emplace(model, arguments.options); });
  const Session& session = loaded.value();
  if (!json) say_loaded(arguments.options, load_time);
  const bool on_gpu = session.device().kind == DeviceKind::Cuda;
  Benchmark benchmark{session.device(), load_time};
  for (const Request& request : make_requests(session, arguments)) {
    const Inputs& inputs = request.inputs;
    Benchmark::Request& measured = benchmark.requests.emplace_back();
    for (const auto& [name, value] : inputs) {
      if (const auto* tensor = std::get_if<Tensor>(&value)) measured.shapes[name] = tensor->shape();
    }
    if (!json) say_request(request);
    measured.first_run = milliseconds_of([&] { session.run(inputs); });
    if (!json) say("first run: {:.3f} ms", measured.first_run);
    if (on_gpu && json) session.run(inputs, {.tune = true});
    if (on_gpu && !json) tune_for(session, inputs);
    measured.host_tensors = time_runs(session, inputs, {}, effort);
    if (on_gpu) {
      measured.gpu_tensors = time_runs(session, uploaded(inputs, session.device()),
                                       outputs_on_device(session), effort);
    }
    if (compare) {
      SessionOptions options = arguments.options;
      options.device = session.device().kind;
      const PeerTimes peer = time_onnx_runtime(model, inputs, options, effort);
      measured.onnxruntime = {peer.version, peer.provider, summary_of(peer.milliseconds)};
    }
    if (!json) say_results(measured);
  }
  if (json) fmt::print("{}\n", report::to_json(benchmark));
  return 0;
}

int tune(const std::filesystem::path& model, ModelArguments arguments) {
  if (arguments.options.device == DeviceKind::Cpu) reject("only GPU kernels are tuned");
  arguments.options.device = DeviceKind::Cuda;
  const Session session = load(model, arguments.options);
  for (const Request& request : make_requests(session, arguments)) {
    say_request(request);
    tune_for(session, request.inputs);
  }
  return 0;
}

}  // namespace subito::cli
