#include "report/json.h"

#include <fmt/core.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>
#include <tuple>

#include "base/os/paths.h"
#include "base/os/process.h"
#include "report/names.h"
#include "subito/error.h"

namespace subito::report {
namespace {

using Json = nlohmann::ordered_json;
using Event = Profile::Event;

std::string dump(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

/// An object, built a field at a time. Nested braces would take far longer to compile.
class Fields {
 public:
  Fields& operator()(const char* key, Json value) {
    json_[key] = std::move(value);
    return *this;
  }
  Json done() { return std::move(json_); }

 private:
  Json json_ = Json::object();
};

Json describe(const Explanation::Port& it) {
  return Fields()("name", it.name)("dtype", std::string(to_string(it.dtype)))(
             "shape", it.shape ? Json(*it.shape) : Json())
      .done();
}

Json describe(const Explanation::Node& it) {
  Fields fields;
  fields("op_type", it.op_type)("name", it.name)("output", it.output)("graph", it.graph);
  fields("role", name_of(it.role))("provider", provider_of(it.device));
  return fields("kernels", it.kernels)("reason", it.reason).done();
}

Json describe(const Explanation::Kernel& it) {
  Fields fields;
  fields("name", it.name)("op_type", it.op_type)("kind", it.kind)("method", it.method);
  return fields("segment", it.segment)("nodes", it.nodes).done();
}

Json describe(const Explanation::Temporary& it) {
  Fields fields;
  fields("formula", it.formula)("bytes", it.bytes)("offset", it.offset);
  return fields("first_kernel", it.first_kernel)("last_kernel", it.last_kernel).done();
}

Json describe(const Explanation::Transfer& it) {
  Fields fields;
  fields("kind", name_of(it.kind))("cause", it.cause);
  return fields("count", it.count)("bytes", it.bytes).done();
}

Json describe(const Finding& it) {
  Fields fields;
  fields("name", it.name)("state", name_of(it.state))("version", it.version);
  fields("details", it.details)("path", to_utf8(it.path))("searched", it.searched);
  return fields("problem", it.problem)("remedy", it.remedy).done();
}

Json describe(const SelfTest& it) {
  Fields fields;
  fields("device", to_string(it.device))("ok", it.problem.empty());
  return fields("milliseconds", it.milliseconds)("problem", it.problem)("remedy", it.remedy).done();
}

Json describe(const Explanation::Segment& it);

Json describe_all(const auto& items) {
  Json list = Json::array();
  for (const auto& item : items) list.push_back(describe(item));
  return list;
}

Json describe(const Explanation::Segment& it) {
  Fields fields;
  fields("runs", it.runs)("end", it.end)("weight_bytes", it.weight_bytes);
  return fields("arena_bytes", it.arena_bytes)("temporaries", describe_all(it.temporaries)).done();
}

Json describe(const Explanation& it) {
  Fields fields;
  fields("device", to_string(it.device))("provider", provider_of(it.device));
  fields("inputs", describe_all(it.inputs))("outputs", describe_all(it.outputs));
  fields("sizes", it.sizes)("nodes", describe_all(it.nodes))("kernels", describe_all(it.kernels));
  fields("segments", describe_all(it.segments))("transfers", describe_all(it.transfers));
  return fields.done();
}

int64_t nanoseconds(Profile::Clock::duration duration) {
  return std::chrono::nanoseconds(duration).count();
}

/// A trace may have a million events, so each is written as it is made.
class TraceWriter {
 public:
  TraceWriter(const Trace& trace, std::ostream& file) : origin_(trace.origin), file_(file) {
    file_ << '[';
    const Event loading{.start = origin_, .duration = trace.loading};
    write("Session", "session_initialization", trace.loading_thread, loading, Json::object());
    for (const Trace::Run& run : trace.runs) {
      for (const Event& event : run.events) write(event, run.thread);
    }
    file_ << "\n]\n";
  }

 private:
  void write(const Event& event, int thread) {
    if (event.kind == Event::Kind::Run) {
      return write("Session", "model_run", thread, event, Json::object());
    }
    if (event.kind == Event::Kind::Compile) {
      return write("Session", "compile", thread, event, Fields()("from", event.name).done());
    }
    Fields fields;
    fields("op_name", event.op_type)("provider", provider_of(event.device));
    fields("duration_ns", nanoseconds(event.duration));
    if (!event.method.empty()) fields("kernel", event.method);
    if (event.bytes != 0) fields("bytes", event.bytes);
    const Json arguments = fields.done();
    write("Node", event.name + "_kernel_time", thread, event, arguments);
    if (event.kind == Event::Kind::Host) return;
    // What the device did is there a second time, on a track of its own, by kernel and not by node.
    const std::string method = event.method.empty() ? "" : fmt::format(" ({})", event.method);
    write("Kernel", event.op_type + method, -thread, event, arguments);
  }

  /// Readers want whole microseconds, and divide by their sum.
  void write(const char* category, const std::string& name, int thread, const Event& event,
             const Json& arguments) {
    Fields fields;
    fields("cat", category)("name", name)("ph", "X")("pid", process_)("tid", thread);
    fields("ts", nanoseconds(event.start - origin_) / 1000);
    fields("dur", std::max<int64_t>((nanoseconds(event.duration) + 500) / 1000, 1));
    file_ << std::exchange(separator_, ",\n") << dump(fields("args", arguments).done());
  }

  Profile::Clock::time_point origin_;
  std::ostream& file_;
  int process_ = process_id();
  const char* separator_ = "\n";
};

/// What an event did is listed once, as an activity. A run has three numbers for each event: the
/// activity, the start and the duration.
void add_runs(const Profile& profile, Fields& page) {
  std::map<std::tuple<Event::Kind, std::string_view, std::string_view>, int64_t> indices;
  Json activities = Json::array();
  Json runs = Json::array();
  Profile::Clock::time_point start;
  for (const Event& event : profile.events) {
    if (event.kind == Event::Kind::Run) {
      start = event.start;
      runs.push_back(Fields()("ns", nanoseconds(event.duration))("events", Json::array()).done());
      continue;
    }
    const auto [index, is_new] =
        indices.try_emplace({event.kind, event.name, event.method}, std::ssize(indices));
    if (is_new) {
      Fields fields;
      fields("kind", name_of(event.kind))("name", event.name)("op_type", event.op_type);
      activities.push_back(
          fields("method", event.method)("provider", provider_of(event.device)).done());
    }
    for (const int64_t number :
         {index->second, nanoseconds(event.start - start), nanoseconds(event.duration)}) {
      runs.back()["events"].push_back(number);
    }
  }
  page("activities", std::move(activities))("runs", std::move(runs));
}

}  // namespace

std::string to_json(const Explanation& explanation) { return dump(describe(explanation), 1); }

std::string to_json(std::span<const Finding> findings, std::span<const SelfTest> self_tests,
                    bool ok) {
  Fields fields;
  fields("ok", ok)("findings", describe_all(findings))("tests", describe_all(self_tests));
  return dump(fields.done(), 1);
}

std::string to_json(const Benchmark& benchmark) {
  const auto times = [](const Benchmark::Times& it) {
    return Fields()("median_ms", it.median)("min_ms", it.min)("p99_ms", it.p99)("runs", it.runs)
        .done();
  };
  Json requests = Json::array();
  for (const Benchmark::Request& it : benchmark.requests) {
    Fields shapes;
    for (const auto& [name, shape] : it.shapes) shapes(name.c_str(), shape);
    Fields request;
    request("shapes", shapes.done())("first_run_ms", it.first_run)("host_tensors",
                                                                   times(it.host_tensors));
    if (it.gpu_tensors) request("gpu_tensors", times(*it.gpu_tensors));
    if (const auto& peer = it.onnxruntime) {
      request("onnxruntime", Fields()("version", peer->version)("provider", peer->provider)(
                                 "host_tensors", times(peer->times))
                                 .done());
    }
    requests.push_back(request.done());
  }
  return dump(Fields()("device", to_string(benchmark.device))("load_ms", benchmark.load)(
                  "requests", std::move(requests))
                  .done(),
              2);
}

void write_trace(const Trace& trace, const std::filesystem::path& path) {
  std::ofstream file(path);
  const TraceWriter writer(trace, file);
  if (!file.flush()) {
    throw Error(ErrorCode::NoSuchFile,
                fmt::format("cannot write the profile \"{}\"", to_utf8(path)));
  }
}

std::string to_page_data(const std::string& title, const Explanation& explanation,
                         const Profile& profile) {
  Fields page;
  page("title", title)("explanation", describe(explanation))("truncated", profile.truncated);
  add_runs(profile, page);
  std::string text;
  for (const char c : dump(page.done())) text += c == '<' ? "\\u003c" : std::string(1, c);
  return text;
}

}  // namespace subito::report
