#include "cuda/tune/library_autotuning.h"

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cstdio>
#include <limits>
#include <utility>

#include "base/error.h"
#include "base/os/cpu_info.h"
#include "base/os/environment.h"
#include "base/text.h"
#include "base/thread_pool.h"
#include "cuda/tune/benchmark.h"

namespace subito::cuda {
namespace {

using Clock = std::chrono::steady_clock;

/// No plan is begun later than this. The steps that take longest go first.
constexpr auto kPlanningTime = std::chrono::seconds(4);
constexpr int kMostPlanningThreads = 8;
/// No library call is quicker than this, in microseconds.
constexpr double kQuickestCall = 4;
constexpr const char* kOwnWins = "own";

/// What a library's time must stay under, in microseconds. Its kernels do not overlap their
/// neighbours as ours do, and its call interrupts the graph.
double time_to_beat(double own) { return 0.92 * own - 13; }

/// Opens a library once for each GPU. Throws the reason if it is not usable.
const Library& library_on(const Gpu& gpu, KernelFamily family, bool may_start) {
  struct Opened {
    std::unique_ptr<const Library> library;
    std::string failure;
  };
  static auto* const all = new std::map<std::pair<int, KernelFamily>, Opened>;
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  Opened& opened = (*all)[{gpu.index(), family}];
  if (!opened.library && opened.failure.empty() && family == KernelFamily::Cudnn && !may_start) {
    fail(ErrorCode::NotImplemented, "starting cuDNN would hold requests back");
  }
  try {
    if (!opened.library && opened.failure.empty()) {
      opened.library = family == KernelFamily::Cudnn ? open_cudnn(gpu) : open_cublaslt();
    }
  } catch (const std::exception& error) {
    opened.failure = error.what();
  }
  if (!opened.library) fail(ErrorCode::NotImplemented, "{}", opened.failure);
  return *opened.library;
}

/// Steps that would be put to a library in the same words.
struct Entry {
  const Library* library = nullptr;
  std::vector<size_t> steps{};
  std::vector<LibraryMatch> matches{};  ///< For the first step, in order of preference.
  std::optional<std::string> saved{};
  double own_time = 0;
  const LibraryMatch* accepted = nullptr;
  Library::Plans plans{};  ///< For `accepted`. After the race, just the winner, if any.
  std::string notes{};
};

bool may_drop_nan(const LibraryMatch& match) {
  return match.problem.activation == LibraryProblem::Activation::Relu ||
         match.problem.activation == LibraryProblem::Activation::LeakyRelu;
}

/// The word by which a winner is saved is this and its rank.
std::string form_of(const LibraryMatch& match) { return match.finish ? "unfused " : "fused "; }

}  // namespace

class Libraries::Autotuning final : public LibrarySearch {
 public:
  Autotuning(Libraries& owner, const CudaProgram& program, Symbols symbols, bool for_request,
             const std::stop_token& stop)
      : owner_(owner),
        options_(owner.options_),
        program_(program),
        symbols_(symbols),
        for_request_(for_request),
        stop_(stop) {
    if (options_.kernels == KernelFamily::Own || owner.budget_.gpu().is_emulating()) return;
    for (size_t step = 0; step < program_.step_count() && !stop_.stop_requested(); ++step) {
      std::string notes;
      attempt(notes, [&] { enter(step, notes); });
      report(step, notes);
    }
    std::erase_if(entries_, [](const auto& entry) { return entry.second.saved == kOwnWins; });
    for (auto& keyed : entries_) {
      for (const size_t step : keyed.second.steps) entry_of_[step] = &keyed;
    }
  }

  bool is_open() const override { return !entries_.empty(); }

  // Until our own candidates have been timed, the generic kernel stands for them.
  void plan(Benchmark& benchmark) override {
    for (auto& [key, entry] : entries_) {
      entry.own_time =
          time_own(benchmark, entry.steps[0], program_.select(entry.steps[0], symbols_));
    }
    if (is_open()) plan_all();
  }

  Selection decide(Benchmark& benchmark, size_t step, const Selection& own) override {
    const auto found = entry_of_.find(step);
    if (found == entry_of_.end()) return own;
    auto& [key, entry] = *found->second;
    Selection best = own;
    if (step != entry.steps[0]) {
      if (entry.plans.empty()) return own;
      attempt(entry.notes, [&] { best = select(step, entry, entry.plans[0]); });
      return best;
    }
    if (!entry.plans.empty()) best = race(benchmark, step, entry, own);
    const std::string winner =
        entry.plans.empty() ? kOwnWins
                            : fmt::format("{}{}", form_of(*entry.accepted), entry.plans[0]->rank());
    report(step, fmt::format(" {} x {:.2f} us own; {}{} winner: {}", entry.steps.size(),
                             entry.own_time, entry.library->identity(), entry.notes, winner));
    if (!entry.saved && !stop_.stop_requested()) owner_.cache_.write(key, winner);
    return best;
  }

 private:
  static void attempt(std::string& notes, const std::function<void()>& action) {
    try {
      action();
    } catch (const std::exception& error) {
      notes += fmt::format(" declined ({});", error.what());
    }
  }

  void report(size_t step, const std::string& notes) const {
    if (!dumps_ || notes.empty()) return;
    fmt::print(stderr, "library for {}:{}\n", program_.kernel(step).describe(symbols_), notes);
  }

  size_t workspace_limit() const {
    return size_t{options_.cudnn.use_max_workspace ? 32U : 4U} << 20;
  }

  size_t plan_count(const LibraryMatch& match) const {
    if (match.problem.operation == LibraryProblem::Operation::MatMul) return 6;
    return size_t{4} >> static_cast<int>(options_.cudnn.search);
  }

  LibraryMatch match_for(size_t step, bool fused) const {
    return match_step(program_.schedule().steps[step], program_.schedule().buffers, symbols_,
                      options_, fused);
  }

  void enter(size_t step, std::string& notes) {
    const ir::Step& work = program_.schedule().steps[step];
    const bool conv = std::holds_alternative<ir::Conv>(work.anchor);
    const KernelFamily family = std::holds_alternative<ir::MatMul>(work.anchor)
                                    ? KernelFamily::Cublaslt
                                    : KernelFamily::Cudnn;
    if (!is_heavy(work) || (forced_ && options_.kernels != family) ||
        (conv && !options_.cudnn.prefer_nhwc)) {
      return;
    }
    // A plan is for one set of sizes, and for one step's work.
    if (program_.free_sizes().uses.has_step(step) || !work.absorbed.empty() ||
        !work.runs_at(symbols_))
      return;
    Entry entry;
    if (!conv || options_.cudnn.fuse_conv_bias) {
      attempt(notes, [&] { entry.matches.push_back(match_for(step, true)); });
    }
    attempt(notes, [&] {
      LibraryMatch match = match_for(step, false);
      if (forced_ || match.scratch_bytes <= workspace_limit()) {
        entry.matches.push_back(std::move(match));
      }
    });
    if (entry.matches.empty()) return;
    entry.library = &library_on(owner_.budget_.gpu(), family, for_request_);
    const std::string matches = join(entry.matches, "; ", [&](const LibraryMatch& match) {
      return fmt::format("{}{} {}", form_of(match), to_string(match.problem), plan_count(match));
    });
    const std::string key = fingerprint(
        fmt::format("library {} {} {} {} {} {} {}", owner_.budget_.gpu().info().name,
                    entry.library->identity(), owner_.modules_.compiler().identity(), forced_,
                    workspace_limit(), matches, program_.kernel(step).source(0)));
    const auto [found, is_new] = entries_.try_emplace(key, std::move(entry));
    if (is_new && !dumps_) found->second.saved = owner_.cache_.read(key);
    if (!is_new) notes.clear();
    found->second.steps.push_back(step);
  }

  static double time_own(Benchmark& benchmark, size_t step, const Selection& own) {
    const double rough = benchmark.time({&step, 1}, own, 1);
    return benchmark.time({&step, 1}, own, Benchmark::repeats_for(rough));
  }

  void plan_all() {
    std::vector<Entry*> queue;
    queue.reserve(entries_.size());
    for (auto& [key, entry] : entries_) queue.push_back(&entry);
    std::ranges::sort(queue, std::greater(), [](const Entry* entry) {
      return entry->own_time * static_cast<double>(entry->steps.size());
    });
    const Clock::time_point deadline = Clock::now() + kPlanningTime;
    ThreadPool pool(std::clamp(usable_cores() / 2, 1, kMostPlanningThreads));
    pool.for_each(std::ssize(queue), [&](int64_t index, int /*worker*/) {
      const UseGpu use(owner_.budget_.gpu());
      Entry& entry = *queue[index];
      for (const LibraryMatch& match : entry.matches) {
        if (entry.plans.empty()) attempt(entry.notes, [&] { plan(entry, match, deadline); });
      }
    });
  }

  void plan(Entry& entry, const LibraryMatch& match, Clock::time_point deadline) const {
    const bool certain = forced_ || entry.saved;
    PlanRequest request{plan_count(match), workspace_limit(), std::nullopt, [&] {
                          return stop_.stop_requested() || (!certain && Clock::now() > deadline);
                        }};
    if (entry.saved) {
      const std::string& saved = *entry.saved;
      if (!saved.starts_with(form_of(match))) return;
      std::from_chars(saved.data() + form_of(match).size(), saved.data() + saved.size(),
                      request.rank.emplace());
    }
    if (!certain && limit_for(entry) < kQuickestCall) return;
    entry.notes += fmt::format(" {}{}:", form_of(match), to_string(match.problem));
    if (request.is_late()) fail(ErrorCode::Cancelled, "no time was left");
    entry.plans = entry.library->plan(match.problem, request);
    if (for_request_) owner_.budget_.counters().library_plans += std::ssize(entry.plans);
    entry.accepted = &match;
  }

  double limit_for(const Entry& entry) const {
    return forced_ ? std::numeric_limits<double>::infinity() : time_to_beat(entry.own_time);
  }

  Selection select(size_t step, const Entry& entry, std::shared_ptr<const LibraryPlan> plan) const {
    LibraryMatch match = match_for(step, !entry.accepted->finish);
    LibraryStep::Copies copies = owner_.copies_for(program_, step, match);
    return {.library = std::make_shared<const LibraryStep>(
                program_, std::move(match), std::move(plan), std::move(copies), owner_.modules_)};
  }

  /// Leaves the winner in `entry.plans`. A saved one is checked too, which also loads its kernels.
  Selection race(Benchmark& benchmark, size_t step, Entry& entry, const Selection& own) {
    Selection winner = own;
    entry.own_time = time_own(benchmark, step, own);
    double best = limit_for(entry);
    Selection previous;  // Keeps the copies and the finishing kernel for the next.
    for (const auto& plan : std::exchange(entry.plans, {})) {
      attempt(entry.notes, [&] {
        const Selection candidate = previous = select(step, entry, plan);
        benchmark.run(step, candidate);
        const auto time = [&] {
          return benchmark.time_library(step, candidate, own, entry.own_time);
        };
        double microseconds = entry.saved ? -std::numeric_limits<double>::infinity() : time();
        if (!entry.saved && microseconds < best) microseconds = std::max(microseconds, time());
        entry.notes += fmt::format(" plan {} {:.2f} us;", plan->rank(), microseconds);
        if (microseconds >= best && !dumps_) return;
        if (!benchmark.agree(step, own, candidate)) {
          ++owner_.budget_.counters().candidates_rejected;
          fail(ErrorCode::Internal, "its results differ");
        }
        if (microseconds >= best) return;
        if (may_drop_nan(*entry.accepted) && !benchmark.passes_nan_on(step, candidate)) {
          fail(ErrorCode::NotImplemented, "it drops NaN");
        }
        best = microseconds;
        entry.plans = {plan};
        winner = candidate;
      });
    }
    return winner;
  }

  Libraries& owner_;
  const CudaOptions& options_;
  const CudaProgram& program_;
  Symbols symbols_;
  bool for_request_;
  const std::stop_token& stop_;
  bool forced_ = options_.kernels != KernelFamily::Fastest;
  bool dumps_ = dumps("tuning");
  std::map<std::string, Entry> entries_;                             ///< By their key in the cache.
  std::map<size_t, std::pair<const std::string, Entry>*> entry_of_;  ///< By step.
};

void Libraries::start_ahead(const CudaProgram& program) const {
  const bool lacks_tensor_cores =
      !options_.use_tf32 || !budget_.gpu().info().has_tensor_cores(DType::Float32);
  const bool may_win = options_.kernels == KernelFamily::Cudnn ||
                       (options_.kernels == KernelFamily::Fastest && lacks_tensor_cores);
  const auto is_for_cudnn = [](const ir::Step& step) {
    return is_heavy(step) && !std::holds_alternative<ir::MatMul>(step.anchor);
  };
  if (!may_win || options_.deterministic || budget_.gpu().is_emulating() ||
      std::ranges::none_of(program.schedule().steps, is_for_cudnn)) {
    return;
  }
  try {
    const UseGpu use(budget_.gpu());
    library_on(budget_.gpu(), KernelFamily::Cudnn, true);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): tuning goes without it, and says why.
  }
}

std::unique_ptr<LibrarySearch> Libraries::begin(const CudaProgram& program, Symbols symbols,
                                                bool for_request, const std::stop_token& stop) {
  return std::make_unique<Autotuning>(*this, program, symbols, for_request, stop);
}

LibraryStep::Copies Libraries::copies_for(const CudaProgram& program, size_t step,
                                          const LibraryMatch& match) {
  const std::scoped_lock lock(mutex_);
  LibraryStep::Copies copies;
  for (const auto& [role, region] : match.copies) {
    const LibraryProblem::Array& array = match.problem[role];
    auto& kept = copies_[{program.id(), step, role, array.buffer}];
    auto& copy = copies[role] = kept.lock();
    if (!copy) kept = copy = make_copy(region, array.dtype, program, modules_, budget_);
  }
  return copies;
}

}  // namespace subito::cuda
