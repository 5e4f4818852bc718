#include "cuda/tune/search.h"

#include <algorithm>
#include <cstdio>
#include <set>

#include "base/error.h"
#include "base/os/environment.h"
#include "cuda/tune/benchmark.h"

namespace subito::cuda {
namespace {

/// Steps that do the same work at the same sizes, and have the same choices of code for it.
struct Problem {
  std::vector<size_t> steps;
  std::vector<Choice> choices;  ///< The generic one first. Just one, once the winner is known.
  std::vector<Selection> candidates;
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

std::vector<Choice> still_open(std::vector<Choice> choices,
                               const std::optional<std::string>& saved) {
  const auto winner = std::ranges::find(choices, saved.value_or(""), to_text);
  return winner != choices.end() ? std::vector{*winner} : choices;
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
  for (size_t step = 0; step < program.step_count(); ++step) {
    if (!program.schedule().steps[step].runs_at(symbols)) continue;
    const Kernel& kernel = program.kernel(step);
    std::vector<Choice> choices = all_choices(kernel, symbols);
    const auto [found, is_new] = problems.try_emplace(key_for(kernel, symbols, choices, setting));
    if (is_new) {
      found->second.choices =
          still_open(std::move(choices), dumps ? std::nullopt : cache.read(found->first));
    }
    found->second.steps.push_back(step);
    problem_of[step] = found;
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
    if (benchmark && step == problem.steps[0] && is_open(*entry)) {
      const auto times = race(*benchmark, problem, stop);
      if (dumps) report(program.kernel(step), symbols, problem, times);
      const auto is_right = [&](const auto& timed) {
        return timed.second == 0 ||
               benchmark->agree(step, problem.candidates[0], problem.candidates[timed.second]);
      };
      const auto winner = std::ranges::find_if(times, is_right);
      budget.counters().candidates_rejected +=
          dumps ? std::ssize(times) - std::ranges::count_if(times, is_right)
                : winner - times.begin();
      problem.candidates = {Selection(problem.candidates[winner->second])};
      cache.write(key, to_text(problem.candidates[0].choice));
    }
    const Selection& own = problem.candidates[0];
    selections[step] = benchmark ? libraries.decide(*benchmark, step, own) : own;
    if (benchmark) benchmark->run(step, own);
    if (progress && step + 1 < program.step_count()) progress(step + 1, program.step_count());
  }
  if (progress) progress(program.step_count(), program.step_count());
  return selections;
}

}  // namespace subito::cuda
