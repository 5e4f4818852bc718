#include <algorithm>
#include <fstream>
#include <map>

#include "base/os/process.h"
#include "commands.h"
#include "inputs.h"
#include "report.h"
#include "report/json.h"
#include "report/names.h"
#include "table.h"

namespace subito::cli {
namespace {

using Event = Profile::Event;

constexpr size_t kSlowestKernels = 10;
constexpr std::string_view kPage =
#include "profile_page.inc"
    ;

double milliseconds(Profile::Clock::duration duration) {
  return std::chrono::duration<double, std::milli>(duration).count();
}

/// The time of the events, in groups that have two words in common.
class Totals {
 public:
  void add(std::string first, std::string second, const Event& event) {
    Sum& sum = sums_[{std::move(first), std::move(second)}];
    sum.ms += milliseconds(event.duration);
    ++sum.calls;
    all_ms_ += milliseconds(event.duration);
  }

  double all_ms() const { return all_ms_; }

  void print(const char* first, const char* second, double runs, size_t most_rows) const {
    std::vector<std::pair<Key, Sum>> sorted(sums_.begin(), sums_.end());
    std::ranges::stable_sort(sorted, std::greater(), [](const auto& it) { return it.second.ms; });
    Table table(">>>><<");
    table.add({"ms a run", "share", "calls a run", "average us", first, second});
    for (const auto& [key, sum] : sorted) {
      table.add({fmt::format("{:.3f}", sum.ms / runs),
                 fmt::format("{:.1f}%", all_ms_ > 0 ? 100 * sum.ms / all_ms_ : 0),
                 fmt::format("{:.6g}", sum.calls / runs),
                 fmt::format("{:.1f}", 1000 * sum.ms / sum.calls), key.first, key.second});
    }
    say("");
    table.print(most_rows);
  }

 private:
  using Key = std::pair<std::string, std::string>;
  struct Sum {
    double ms = 0;
    double calls = 0;
  };

  std::map<Key, Sum> sums_;
  double all_ms_ = 0;
};

void print_tables(const Profile& profile) {
  Totals operators;
  Totals kernels;
  double runs = 0;
  double run_ms = 0;
  for (const Event& event : profile.events) {
    if (event.kind == Event::Kind::Run) {
      ++runs;
      run_ms += milliseconds(event.duration);
    } else if (event.kind == Event::Kind::Compile) {
      operators.add(report::provider_of(event.device), "(compiling)", event);
    } else {
      operators.add(report::provider_of(event.device), event.op_type, event);
      kernels.add(event.name, event.method, event);
    }
  }
  say("profiled: {:.3f} ms a run, of which {:.3f} ms in the steps below, over {}", run_ms / runs,
      operators.all_ms() / runs, counted(static_cast<size_t>(runs), "run"));
  if (profile.truncated) say("the profile is full, so the last run is not timed to its end");
  operators.print("provider", "operator", runs, SIZE_MAX);
  kernels.print("slowest steps", "kernel", runs, 1 + kSlowestKernels);
}

void write_page(const std::filesystem::path& path, std::string_view data) {
  constexpr std::string_view kMark = "$DATA";
  const size_t mark = kPage.find(kMark);
  std::ofstream file(path);
  file << kPage.substr(0, mark) << data << kPage.substr(mark + kMark.size());
  if (!file.flush()) reject("cannot write the page \"{}\"", path.string());
}

}  // namespace

int profile(const std::filesystem::path& model, const ModelArguments& arguments, int runs,
            const std::filesystem::path& trace_file, const std::filesystem::path& page_file) {
  report::Trace trace{.loading_thread = thread_id()};
  const Session session = load(model, arguments.options);
  trace.loading = Profile::Clock::now() - trace.origin;
  const Request request = only_request(session, arguments);
  say_request(request);
  if (session.device().kind == DeviceKind::Cuda) tune_for(session, request.inputs);
  warm_up(session, request.inputs, {});
  say("unprofiled: {:.3f} ms", milliseconds_of([&] { session.run(request.inputs); }));

  // The first profiled run makes what timing needs.
  Profile profile;
  session.run(request.inputs, {.profile = &profile});
  profile = {};
  for (int run = 0; run < runs && !profile.truncated; ++run) {
    session.run(request.inputs, {.profile = &profile});
  }
  print_tables(profile);

  if (!page_file.empty()) {
    write_page(page_file, report::to_page_data(model.filename().string(),
                                               session.explain(request.inputs), profile));
    say("saved {}", page_file.string());
  }
  if (!trace_file.empty()) {
    trace.runs.push_back({thread_id(), std::move(profile.events)});
    report::write_trace(trace, trace_file);
    say("saved {}", trace_file.string());
  }
  return 0;
}

}  // namespace subito::cli
