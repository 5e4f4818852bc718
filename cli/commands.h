#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "subito/session.h"

namespace subito::cli {

/// What the commands that load a model have in common.
struct ModelArguments {
  SessionOptions options;
  std::vector<std::string> inputs;  ///< Each NAME=FILE or NAME=VALUES.
  std::vector<std::string> shapes;  ///< Each NAME=SHAPE.
};

// Each returns the exit status, and throws what stops it from doing its job.

int run(const std::filesystem::path& model, const ModelArguments& arguments,
        const std::filesystem::path& output_folder);
int bench(const std::filesystem::path& model, const ModelArguments& arguments,
          std::optional<int> runs, bool compare, bool json);
int info(const std::filesystem::path& model);
int tune(const std::filesystem::path& model, ModelArguments arguments);
int check(const std::vector<std::string>& paths, const ModelArguments& arguments,
          std::optional<double> tolerance);
int explain(const std::filesystem::path& model, const ModelArguments& arguments, bool all,
            bool json);
/// A file with an empty name is not written.
int profile(const std::filesystem::path& model, const ModelArguments& arguments, int runs,
            const std::filesystem::path& trace_file, const std::filesystem::path& page_file);
int doctor(DeviceKind wanted, bool json);
/// Returns only if the command cannot be started.
int exec(std::vector<std::string> command);

}  // namespace subito::cli
