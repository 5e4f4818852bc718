#include <CLI/CLI.hpp>

#include "base/os/paths.h"
#include "base/os/process.h"
#include "commands.h"
#include "report.h"
#include "suggestion.h"

namespace subito::cli {
namespace {

std::string suggestion(std::string_view typed, std::span<const std::string> known) {
  const std::optional<std::string> nearest = nearest_word(typed, known);
  return nearest ? fmt::format(" Did you mean {}?", *nearest) : "";
}

int no_such_command(CLI::App& app, std::string_view typed) {
  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands({})) names.push_back(command->get_name());
  const std::string hint =
      typed.ends_with(".onnx") ? " To run that model: subito run MODEL" : suggestion(typed, names);
  fmt::print(stderr, "subito: there is no command \"{}\".{}\nThe commands are: {}\n",
             printable(typed), hint, joined(names, ", "));
  return kUsageStatus;
}

/// Says what the user may have meant by each option that the command lacks.
void suggest_options(const CLI::App& command, std::span<char*> words) {
  std::vector<std::string> known;
  for (const CLI::Option* option : command.get_options()) {
    for (const std::string& name : option->get_lnames()) known.push_back("--" + name);
  }
  for (std::string_view word : words) {
    word = word.substr(0, word.find('='));
    if (!word.starts_with("--") || std::ranges::count(known, word) > 0) continue;
    fmt::print(stderr, "subito: {} has no option {}.{}\n", command.get_name(), printable(word),
               suggestion(word, known));
  }
}

/// An option whose value is one of a few words, each standing for a `T`.
template <class T>
void add_choice(CLI::App& command, const std::string& flag, T& target,
                const std::vector<std::pair<std::string, T>>& choices, const std::string& help) {
  std::vector<std::string> words;
  std::string synopsis;
  for (const auto& choice : choices) {
    synopsis += (words.empty() ? "" : "|") + choice.first;
    words.push_back(choice.first);
  }
  const auto assign = [&target, choices](const std::string& word) {
    target = std::ranges::find(choices, word, &std::pair<std::string, T>::first)->second;
  };
  command.add_option_function<std::string>(flag, assign, help)
      ->transform([words, synopsis](const std::string& typed) {
        std::string word = CLI::detail::to_lower(typed);
        if (std::ranges::count(words, word) > 0) return word;
        throw CLI::ValidationError(fmt::format("\"{}\" is not one of {}.{}", printable(typed),
                                               synopsis, suggestion(word, words)));
      })
      ->option_text(synopsis);
}

void add_model_options(CLI::App& command, ModelArguments& arguments) {
  SessionOptions& options = arguments.options;
  command
      .add_option("--input", arguments.inputs,
                  "An input from a .npy or .pb file, or its values, such as scales=0.667,1,0.8")
      ->option_text("NAME=FILE|VALUES")
      ->allow_extra_args(false);
  command
      .add_option_function<std::string>(
          "--shape", [&](const std::string& shape) { arguments.shapes.push_back(shape); },
          "The shape of a made-up input, such as x=1x500x80. Repeat a name to run several shapes")
      ->type_name("NAME=SHAPE")
      ->trigger_on_parse();
  add_choice<std::optional<DeviceKind>>(
      command, "--device", options.device,
      {{"auto", std::nullopt},
       {"cpu", DeviceKind::Cpu},
       {"cuda", DeviceKind::Cuda},
       {"gpu", DeviceKind::Cuda}},
      "Where to run. auto, the default, takes the GPU if one is usable");
  add_choice<Precision>(
      command, "--precision", options.precision,
      {{"fp32", Precision::Fp32}, {"fp16", Precision::Fp16}, {"bf16", Precision::Bf16}},
      "The type in which a float32 model computes");
  command.add_flag_callback(
      "--no-tf32", [&] { options.cuda.use_tf32 = false; }, "Use true float32 on the GPU");
  command.add_option("--threads", options.threads, "CPU threads; 0 is one for each core")
      ->check(CLI::Range(0, 4096))
      ->option_text("N");
}

CLI::App* add_model_command(CLI::App& app, const char* name, const char* help, std::string& model,
                            ModelArguments& arguments) {
  CLI::App* command = app.add_subcommand(name, help);
  command->add_option("model", model, "An .onnx file")->required();
  add_model_options(*command, arguments);
  return command;
}

void add_runs(CLI::App& command, std::optional<int>& runs, const char* help) {
  command.add_option("--runs", runs, help)->check(CLI::Range(1, 100'000'000))->option_text("N");
}

int dispatch(int argc, char** argv) {
  CLI::App app("Runs ONNX models on an NVIDIA GPU or the CPU.", "subito");
  app.set_version_flag("--version", "subito " SUBITO_VERSION);
  app.require_subcommand(0, 1);
  ModelArguments arguments;
  std::string model;

  std::string output_folder;
  CLI::App* run_command =
      add_model_command(app, "run", "Run a model, making up inputs not given", model, arguments);
  run_command->add_option("--output", output_folder, "Save each output as DIR/NAME.npy")
      ->type_name("DIR");

  CLI::App* info_command =
      app.add_subcommand("info", "List a model's inputs, outputs, weights and operators");
  info_command->add_option("model", model, "An .onnx file")->required();

  std::optional<int> runs;
  bool json = false;
  bool compare = false;
  CLI::App* bench_command = add_model_command(app, "bench", "Time a model", model, arguments);
  add_runs(*bench_command, runs, "Timed runs for each shape; by default, 2 s of them");
  bench_command->add_flag("--compare", compare,
                          "Time the ONNX Runtime of the Python on the PATH too");
  bench_command->add_flag("--json", json, "Print the times as JSON");

  CLI::App* tune_command =
      add_model_command(app, "tune", "Find the fastest GPU kernels for some shapes, for later runs",
                        model, arguments);

  std::vector<std::string> paths;
  std::optional<double> tolerance;
  CLI::App* check_command = app.add_subcommand(
      "check", "Run test-data folders, or find the first node at which a model goes wrong");
  check_command->add_option("paths", paths, "Folders in ONNX's test-data layout, or .onnx files")
      ->required();
  add_model_options(*check_command, arguments);
  check_command
      ->add_option("--tolerance", tolerance,
                   "The error allowed, as a share of a tensor's largest magnitude")
      ->check(CLI::Range(0.0, 1.0))
      ->option_text("T");

  bool all = false;
  CLI::App* explain_command =
      add_model_command(app, "explain", "Tell what runs where, and why", model, arguments);
  explain_command->add_flag("--all", all, "List every node, kernel and temporary");
  explain_command->add_flag("--json", json, "Print all of it as JSON");

  std::string trace_file;
  std::string page_file;
  CLI::App* profile_command =
      add_model_command(app, "profile", "Tell where a model's time goes", model, arguments);
  add_runs(*profile_command, runs, "Profiled runs; by default, 10");
  profile_command->add_option("--trace", trace_file, "Save a Chrome trace, as ONNX Runtime does")
      ->type_name("FILE");
  profile_command->add_option("--html", page_file, "Save a page with the timeline and placement")
      ->type_name("FILE");

  DeviceKind wanted = DeviceKind::Cuda;
  CLI::App* doctor_command =
      app.add_subcommand("doctor", "Check the driver, the GPUs and the libraries, with a test run");
  add_choice<DeviceKind>(
      *doctor_command, "--device", wanted,
      {{"cuda", DeviceKind::Cuda}, {"gpu", DeviceKind::Cuda}, {"cpu", DeviceKind::Cpu}},
      "What must work for the exit status to be 0; by default, cuda");
  doctor_command->add_flag("--json", json, "Print the findings as JSON");

  CLI::App* exec_command = app.add_subcommand(
      "exec", "Run a program written for ONNX Runtime on Subito: subito exec -- COMMAND...");

  std::string topic;
  CLI::App* help_command = app.add_subcommand("help", "Print this, or the options of a command");
  help_command->add_option("command", topic);
  const auto command_named = [&](std::string_view name) -> CLI::App* {
    const auto found = app.get_subcommands([&](CLI::App* it) { return it->get_name() == name; });
    return found.empty() ? nullptr : found.front();
  };
  const CLI::App* chosen = argc > 1 ? command_named(argv[1]) : nullptr;
  if (argc > 1 && !chosen && argv[1][0] != '-') return no_such_command(app, argv[1]);
  if (chosen == help_command) {
    const CLI::App* subject = argc > 2 ? command_named(argv[2]) : &app;
    if (!subject) return no_such_command(app, argv[2]);
    std::fputs(subject->help(subject == &app ? "" : "subito").c_str(), stdout);
    return 0;
  }

  // The other program's arguments are none of the parser's business.
  if (argc > 2 && argv[1] == exec_command->get_name()) {
    const std::string_view first = argv[2];
    if (first == "--") return exec({argv + 3, argv + argc});
    if (!first.starts_with('-')) return exec({argv + 2, argv + argc});
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (chosen && error.get_exit_code() != 0) suggest_options(*chosen, {argv + 2, argv + argc});
    return app.exit(error) == 0 ? 0 : kUsageStatus;
  }
  const std::filesystem::path file = path_from_utf8(model);
  if (*run_command) return run(file, arguments, path_from_utf8(output_folder));
  if (*info_command) return info(file);
  if (*bench_command) return bench(file, arguments, runs, compare, json);
  if (*tune_command) return tune(file, arguments);
  if (*check_command) return check(paths, arguments, tolerance);
  if (*explain_command) return explain(file, arguments, all, json);
  if (*profile_command)
    return profile(file, arguments, runs.value_or(10), path_from_utf8(trace_file),
                   path_from_utf8(page_file));
  if (*doctor_command) return doctor(wanted, json);
  if (*exec_command) return exec({});
  std::fputs(app.help().c_str(), stderr);
  return kUsageStatus;
}

}  // namespace
}  // namespace subito::cli

int main(int argc, char** argv) {
  // Progress must reach a pipe as it happens, and in order with errors.
  subito::prepare_stdout();
  try {
    return subito::cli::dispatch(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "subito: %s\n", subito::report::message_of(error).c_str());
    return 1;
  }
}
