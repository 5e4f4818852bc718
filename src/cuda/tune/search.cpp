#include "cuda/tune/search.h"

#include <algorithm>
#include <cstdio>
#include <set>
#include <sstream>

#include "base/error.h"
#include "base/os/environment.h"
#include "base/text.h"
#include "cuda/tune/benchmark.h"
#include "cuda/tune/whole_plan.h"

namespace subito::cuda {
namespace {

/// Steps that do the same work at the same sizes, and have the same choices of code for it.
struct Problem {
  std::vector<size_t> steps{};
  Choice generic;
  /// All of them, with the generic one first; or once they have been timed, the finalists.
  std::vector<Choice> choices;
  bool is_timed = false;
  std::vector<Selection> candidates{};  ///< One for each choice.
};

std::string to_text(const Choice& choice) {
  return fmt::format("{} {} {}", choice.variant, choice.split_k, choice.stages);
}

std::vector<Choice> all_choices(const Kernel& kernel, Symbols symbols) {
  std::vector<Choice> choices{kernel.choose(symbols)};
  for (const Choice& choice : kernel.candidates(symbols)) {
    if (choice != choices[0]) choices.push_back(choice);
  }
  return choices;
}

/// Steps with one key run one winner's module, so the key has the source of every choice. Steps
/// that agree in one variant may differ in another, as when a dilation widens a patch.
std::string key_for(const Kernel& kernel, Symbols symbols, std::span<const Choice> choices,
                    std::string text) {
  text += kernel.describe(symbols);
  std::set<int> variants;
  for (const Choice& choice : choices) {
    text += fmt::format("\n{}\n", to_text(choice));
    if (variants.insert(choice.variant).second) text += kernel.source(choice.variant);
  }
  return fingerprint(text);
}

std::string to_lines(std::span<const Choice> choices) {
  return join(choices, "\n", [](const Choice& choice) { return to_text(choice); });
}

std::vector<std::string> lines_of(const std::optional<std::string>& text) {
  std::vector<std::string> lines;
  std::istringstream stream(text.value_or(""));
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

/// Leaves only these choices, if the problem has them all.
bool keep_choices(Problem& problem, std::span<const std::string> saved) {
  std::vector<Choice> kept;
  for (const std::string& line : saved) {
    const auto found = std::ranges::find(problem.choices, line, to_text);
    if (found == problem.choices.end()) return false;
    kept.push_back(*found);
  }
  if (kept.empty()) return false;
  problem.choices = std::move(kept);
  return problem.is_timed = true;
}

void load_candidates(std::map<std::string, Problem>& problems, const CudaProgram& program,
                     ModuleCache& modules, const std::stop_token& stop) {
  std::vector<std::string> sources;
  for (const auto& [key, problem] : problems) {
    for (const Choice& choice : problem.choices) {
      sources.push_back(program.kernel(problem.steps[0]).source(choice.variant));
    }
  }
  const auto loaded = modules.load(sources, ModuleCache::For::Tuner, stop);
  auto next = loaded.begin();
  for (auto& [key, problem] : problems) {
    for (const Choice& choice : problem.choices) problem.candidates.push_back({choice, *next++});
  }
}

/// Times all briefly, and the leaders again. Returns microseconds and candidates, best first.
std::vector<std::pair<double, size_t>> race(Benchmark& benchmark, const Problem& problem,
                                            const std::stop_token& stop) {
  constexpr size_t kLeaders = 4;
  const double rough = benchmark.time(problem.steps, problem.candidates[0], 1);
  const int repeats = Benchmark::repeats_for(rough);
  const auto time = [&](size_t candidate) {
    if (stop.stop_requested()) fail(ErrorCode::Cancelled, "tuning was stopped");
    return benchmark.time(problem.steps, problem.candidates[candidate], repeats);
  };
  std::vector<std::pair<double, size_t>> times;
  for (size_t candidate = 0; candidate < problem.candidates.size(); ++candidate) {
    times.emplace_back(time(candidate), candidate);
  }
  std::ranges::sort(times);
  for (auto& [microseconds, candidate] : std::span(times).first(std::min(kLeaders, times.size()))) {
    microseconds = (microseconds + time(candidate) + time(candidate)) / 3;
  }
  std::ranges::sort(times);
  return times;
}

void report(const Kernel& kernel, Symbols symbols, const Problem& problem,
            const std::vector<std::pair<double, size_t>>& times) {
  std::string text = fmt::format("{} x {}:", problem.steps.size(), kernel.describe(symbols));
  for (const auto& [microseconds, candidate] : times) {
    text +=
        fmt::format(" {:.2f} us {}{};", microseconds, kernel.describe(problem.choices[candidate]),
                    candidate == 0 ? " (generic)" : "");
  }
  fmt::print(stderr, "{}\n", text);
}

/// Leaves the few fastest that give the generic kernel's results, and that kernel.
void keep_finalists(Benchmark& benchmark, Problem& problem,
                    const std::vector<std::pair<double, size_t>>& times, bool checks_all,
                    Counters& counters) {
  constexpr size_t kMostFinalists = 5;
  constexpr double kNearly = 1.3;
  std::vector<Selection> finalists;
  double best = 0;
  for (const auto& [microseconds, candidate] : times) {
    const bool is_near =
        finalists.empty() || (finalists.size() < kMostFinalists && microseconds < kNearly * best);
    if (candidate != 0 && (is_near || checks_all) &&
        !benchmark.agree(problem.steps[0], problem.candidates[0], problem.candidates[candidate])) {
      ++counters.candidates_rejected;
    } else if (is_near || candidate == 0) {
      if (finalists.empty()) best = microseconds;
      finalists.push_back(problem.candidates[candidate]);
    }
  }
  problem.candidates = std::move(finalists);
  problem.choices.clear();
  for (const Selection& finalist : problem.candidates) problem.choices.push_back(finalist.choice);
  problem.is_timed = true;
}

/// Of the problems that still have a choice, and that no library has taken. The largest come first.
std::vector<Finalists> finalists_of(const std::map<std::string, Problem>& problems,
                                    std::span<const Selection> plan) {
  std::vector<Finalists> all;
  for (const auto& [key, problem] : problems) {
    const auto generic = std::ranges::find(problem.choices, problem.generic);
    const auto is_own = [&](size_t step) { return !plan[step].library; };
    if (problem.choices.size() > 1 && generic != problem.choices.end() &&
        std::ranges::all_of(problem.steps, is_own)) {
      all.push_back({problem.steps, problem.candidates,
                     static_cast<size_t>(generic - problem.choices.begin())});
    }
  }
  std::ranges::stable_sort(all, std::greater(),
                           [](const Finalists& it) { return it.steps.size(); });
  return all;
}

}  // namespace

std::vector<Selection> search_fastest(const CudaProgram& program, Symbols symbols,
                                      LibrarySearch& libraries, const Budget& budget,
                                      ModuleCache& modules, DiskCache& cache, bool use_tf32,
                                      const TuningProgress& progress, const std::stop_token& stop) {
  const bool dumps = subito::dumps("tuning");
  const std::string setting =
      fmt::format("tuning {} {} ", budget.gpu().info().name, modules.compiler().identity());
  std::map<std::string, Problem> problems;
  std::map<size_t, decltype(problems)::iterator> problem_of;
  std::string all_keys = "plan ";
  for (size_t step = 0; step < program.step_count(); ++step) {
    if (!program.schedule().steps[step].runs_at(symbols)) continue;
    const Kernel& kernel = program.kernel(step);
    std::vector<Choice> choices = all_choices(kernel, symbols);
    const auto [found, is_new] = problems.try_emplace(key_for(kernel, symbols, choices, setting));
    if (is_new) found->second = {.generic = choices[0], .choices = std::move(choices)};
    found->second.steps.push_back(step);
    problem_of[step] = found;
    all_keys += found->first;
  }
  // The cache has a winner for each problem of a plan, and the finalists of a problem in any plan.
  const std::string plan_key = fingerprint(all_keys);
  const std::vector<std::string> winners = lines_of(dumps ? std::nullopt : cache.read(plan_key));
  const bool is_decided = winners.size() == problems.size();
  for (auto winner = winners.begin(); auto& [key, problem] : problems) {
    if (dumps || (is_decided && keep_choices(problem, {winner++, 1}))) continue;
    problem.is_timed =
        problem.choices.size() == 1 || keep_choices(problem, lines_of(cache.read(key)));
  }
  if (progress) progress(0, program.step_count());
  load_candidates(problems, program, modules, stop);

  const auto is_open = [&](const auto& entry) {
    return dumps || entry.second.candidates.size() > 1;
  };
  std::optional<Benchmark> benchmark;
  if (std::ranges::any_of(problems, is_open) || libraries.is_open()) {
    benchmark.emplace(program, symbols, budget, modules, use_tf32);
    libraries.plan(*benchmark);
  }
  std::vector<Selection> selections(program.step_count());
  for (const auto& [step, entry] : problem_of) {
    auto& [key, problem] = *entry;
    if (stop.stop_requested()) fail(ErrorCode::Cancelled, "tuning was stopped");
    if (benchmark) benchmark->begin(step);
    if (benchmark && !problem.is_timed) {
      const auto times = race(*benchmark, problem, stop);
      if (dumps) report(program.kernel(step), symbols, problem, times);
      keep_finalists(*benchmark, problem, times, dumps, budget.counters());
      cache.write(key, to_lines(problem.choices));
    }
    const Selection& own = problem.candidates[0];
    selections[step] = benchmark ? libraries.decide(*benchmark, step, own) : own;
    if (benchmark) benchmark->run(step, own);
    if (progress && step + 1 < program.step_count()) progress(step + 1, program.step_count());
  }
  if (const std::vector<Finalists> all = finalists_of(problems, selections);
      benchmark && !all.empty()) {
    tune_whole_plan(*benchmark, all, selections, stop);
    std::vector<Choice> chosen;
    for (const auto& [key, problem] : problems) {
      const Selection& selection = selections[problem.steps[0]];
      chosen.push_back(selection.library ? problem.choices[0] : selection.choice);
      if (dumps && chosen.back() != problem.choices[0]) {
        const Kernel& kernel = program.kernel(problem.steps[0]);
        fmt::print(stderr, "in the whole plan, {}: {}\n", kernel.describe(symbols),
                   kernel.describe(chosen.back()));
      }
    }
    cache.write(plan_key, to_lines(chosen));
  }
  if (progress) progress(program.step_count(), program.step_count());
  return selections;
}

}  // namespace subito::cuda
