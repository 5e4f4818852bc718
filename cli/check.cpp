#include "subito/check.h"

#include <algorithm>

#include "base/os/paths.h"
#include "commands.h"
#include "compare.h"
#include "inputs.h"
#include "report.h"
#include "subito/tensor_file.h"

namespace subito::cli {
namespace {

namespace fs = std::filesystem;
using Failure = std::optional<std::string>;

/// The entries of a folder that `keep` accepts, with 2 before 10.
template <class Predicate>
std::vector<fs::path> entries(const fs::path& folder, Predicate keep) {
  std::vector<fs::path> found;
  for (const fs::path& path : fs::directory_iterator(folder)) {
    if (!path.filename().string().starts_with('.') && keep(path)) found.push_back(path);
  }
  const auto key = [](const fs::path& path) {
    const std::string stem = path.stem().string();
    return std::tuple(stem.substr(0, stem.find_last_not_of("0123456789") + 1), stem.size(), path);
  };
  std::ranges::sort(found, {}, key);
  return found;
}

std::vector<fs::path> starting_with(const fs::path& folder, std::string_view prefix,
                                    std::string_view extension) {
  return entries(folder, [&](const fs::path& path) {
    return path.filename().string().starts_with(prefix) && path.extension() == extension;
  });
}

std::vector<fs::path> data_sets(const fs::path& folder) {
  return starting_with(folder, "test_data_set", "");
}

/// Adds `folder` if it is a case, else the cases below it.
void find_cases(const fs::path& folder, std::vector<fs::path>& cases, int depth = 0) {
  constexpr int kMaxDepth = 8;  // Symbolic links may form a loop.
  if (!data_sets(folder).empty() || fs::exists(folder / "model.onnx")) {
    cases.push_back(folder);
  } else if (depth < kMaxDepth) {
    for (const fs::path& child :
         entries(folder, [](const fs::path& it) { return is_directory(it); })) {
      find_cases(child, cases, depth + 1);
    }
  }
}

fs::path model_in(const fs::path& folder) {
  if (fs::exists(folder / "model.onnx")) return folder / "model.onnx";
  const std::vector<fs::path> models = starting_with(folder, "", ".onnx");
  if (models.size() != 1) reject("it has {} .onnx files and no model.onnx", models.size());
  return models.front();
}

Failure check_data_set(const Session& session, const fs::path& folder, Precision precision,
                       std::optional<double> tolerance) {
  std::vector<ValueInfo> infos = session.inputs();
  std::ranges::copy(session.overridable_inputs(), std::back_inserter(infos));
  const std::vector<fs::path> input_files = starting_with(folder, "input_", ".pb");
  const std::vector<fs::path> output_files = starting_with(folder, "output_", ".pb");
  if (input_files.size() > infos.size() || output_files.size() != session.outputs().size()) {
    return fmt::format("it has {} input and {} output files, but the model takes {} and gives {}",
                       input_files.size(), output_files.size(), session.inputs().size(),
                       session.outputs().size());
  }
  Inputs inputs;
  for (size_t i = 0; i < input_files.size(); ++i) {
    inputs[infos[i].name] = read_onnx_value(input_files[i], infos[i]);
  }
  const std::vector<Value> outputs = session.run(inputs);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const ValueInfo& info = session.outputs()[i];
    const Value expected = read_onnx_value(output_files[i], info);
    if (const auto found = difference(outputs[i], expected, precision, tolerance)) {
      return fmt::format("output \"{}\" {}", info.name, *found);
    }
  }
  return std::nullopt;
}

Failure check_folder(const fs::path& folder, SessionOptions options,
                     std::optional<double> tolerance) {
  const std::vector<fs::path> sets = data_sets(folder);
  if (sets.empty()) return "it has no test_data_set_N folder";
  options.cuda.use_tf32 = false;  // Expected values are in true float32.
  const Session session(model_in(folder), options);
  for (const fs::path& set : sets) {
    if (const auto failure = check_data_set(session, set, options.precision, tolerance)) {
      return fmt::format("{}: {}", set.filename().string(), *failure);
    }
  }
  return std::nullopt;
}

Failure check_model(const fs::path& model, const ModelArguments& arguments,
                    std::optional<double> tolerance) {
  const std::vector<Request> requests = make_requests(
      Session(model, {.device = DeviceKind::Cpu, .optimization = Optimization::None}), arguments);
  for (const Request& request : requests) {
    fmt::print("{}", request.description);
    if (const auto found = subito::check(model, request.inputs, arguments.options, tolerance)) {
      return fmt::format("{} \"{}\": output \"{}\" {}", found->op_type, found->node, found->output,
                         found->problem);
    }
  }
  return std::nullopt;
}

}  // namespace

int check(const std::vector<std::string>& paths, const ModelArguments& arguments,
          std::optional<double> tolerance) {
  std::vector<fs::path> cases;
  for (const std::string& text : paths) {
    const fs::path path = path_from_utf8(text);
    if (!fs::is_directory(path)) {
      cases.emplace_back(path);
      continue;
    }
    if (!arguments.inputs.empty() || !arguments.shapes.empty()) {
      reject("--input and --shape are for a model file; \"{}\" brings its own inputs", text);
    }
    const size_t before = cases.size();
    find_cases(path, cases);
    if (cases.size() == before) {
      reject("\"{}\" holds no folder with model.onnx and test_data_set_N", text);
    }
  }
  say_device(arguments.options);
  size_t failed = 0;
  for (const fs::path& path : cases) {
    Failure failure;
    try {
      failure = fs::is_directory(path) ? check_folder(path, arguments.options, tolerance)
                                       : check_model(path, arguments, tolerance);
    } catch (const std::runtime_error& error) {
      failure = error.what();
    }
    failed += failure ? 1 : 0;
    say("{} {}{}", failure ? "FAIL" : "ok  ", path.string(), failure ? ": " + *failure : "");
  }
  say("{} passed, {} failed", cases.size() - failed, failed);
  return failed == 0 ? 0 : 1;
}

}  // namespace subito::cli
