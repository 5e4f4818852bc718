#include <algorithm>

#include "commands.h"
#include "report.h"
#include "self_test.h"
#include "subito/device.h"

namespace subito::cli {
namespace {

using State = Finding::State;
using report::SelfTest;

void say_line(std::string_view mark, std::string_view name, std::vector<std::string> facts) {
  std::erase(facts, "");
  const std::string line = fmt::format("{:<5} {:<9} {}", mark, name, joined(facts, ", "));
  say("{}", line.substr(0, line.find_last_not_of(' ') + 1));
}

void say_detail(std::string_view label, const std::string& text) {
  if (!text.empty()) say("{:16}{}: {}", "", label, text);
}

bool is_gpu(const Finding& finding) { return finding.name.starts_with("GPU "); }

void say_finding(const Finding& it) {
  const char* mark = it.state == State::Usable     ? "ok"
                     : it.state == State::Optional ? "note"
                                                   : "FAIL";
  const bool has_capability = is_gpu(it) && !it.version.empty();
  const std::string version = has_capability ? "compute capability " + it.version : it.version;
  say_line(mark, it.name, {it.details, version, it.path.string(), it.problem});
  say_detail("searched", joined(it.searched, ", "));
  say_detail("to mend it", it.remedy);
}

void say_self_test(const SelfTest& it) {
  const bool passed = it.problem.empty();
  const std::string outcome =
      passed ? fmt::format("a convolution and a product gave the right answer in {:.0f} ms",
                           it.milliseconds)
             : it.problem;
  say_line(passed ? "ok" : "FAIL", "test run", {to_string(it.device) + ": " + outcome});
  say_detail("to learn why", it.remedy);
}

std::vector<Device> devices_to_try(const std::vector<Finding>& findings) {
  std::vector<Device> devices;
  const auto gpus = std::ranges::count_if(findings, is_gpu);
  for (int index = 0; index < gpus; ++index) {
    if (!why_cuda_is_unusable(index)) devices.push_back(Device::cuda(index));
  }
  devices.push_back(Device::cpu());
  return devices;
}

}  // namespace

int doctor(DeviceKind wanted, bool json) {
  const bool on_gpu = wanted == DeviceKind::Cuda;
  const std::vector<Finding> findings = on_gpu ? diagnose() : std::vector<Finding>();
  if (!json) std::ranges::for_each(findings, say_finding);
  std::vector<SelfTest> self_tests;
  for (const Device device : devices_to_try(findings)) {
    self_tests.push_back(try_device(device));
    if (!json) say_self_test(self_tests.back());
  }
  const bool all_passed = std::ranges::all_of(self_tests, &std::string::empty, &SelfTest::problem);
  const bool ok = all_passed && self_tests.front().device.kind == wanted;
  if (json) {
    fmt::print("{}\n", report::to_json(findings, self_tests, ok));
  } else if (ok) {
    fmt::print("\nModels run on the {}.\n", on_gpu ? "GPU" : "CPU");
  } else {
    fmt::print("\n{}\n", all_passed ? "Models run on the CPU only." : "A test run failed.");
  }
  return ok ? 0 : 1;
}

}  // namespace subito::cli
