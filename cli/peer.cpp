#include "peer.h"

#include <cstdlib>
#include <fstream>
#include <random>

#include "npy.h"
#include "report.h"

namespace subito::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kScript =
#include "time_ort.inc"
    ;
/// All that varies is in files, so that no text of the user's passes through a shell.
constexpr const char* kCommand =
    fs::path::preferred_separator == '/' ? "python3 time_ort.py 1>&2" : "python time_ort.py 1>&2";

/// A new, private working directory, for as long as this lives.
class ScratchFolder {
 public:
  ScratchFolder() {
    if (!fs::create_directory(folder_)) reject("{} exists already", folder_.string());
    fs::permissions(folder_, fs::perms::owner_all);
    fs::current_path(folder_);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    fs::current_path(before_, ignored);
    fs::remove_all(folder_, ignored);
  }

 private:
  fs::path before_ = fs::current_path();
  fs::path folder_ =
      fs::absolute(fs::temp_directory_path()) / fmt::format("subito-{:x}", std::random_device()());
};

void write(const std::string& name, std::string_view text) {
  std::ofstream(name, std::ios::binary) << text;
}

}  // namespace

PeerTimes time_onnx_runtime(const fs::path& model, const Inputs& inputs,
                            const SessionOptions& options, Effort effort) {
  const std::u8string path = fs::absolute(model).u8string();
  const ScratchFolder folder;
  write("time_ort.py", kScript);
  write("model", std::string(path.begin(), path.end()));
  write("settings",
        fmt::format("{} {} {:d} {} {} {}", options.device == DeviceKind::Cuda ? "cuda" : "cpu",
                    options.threads, options.cuda.use_tf32, inputs.size(), effort.runs,
                    effort.milliseconds));
  int index = 0;
  for (const auto& [name, value] : inputs) {
    const auto* tensor = std::get_if<Tensor>(&value);
    if (!tensor) reject("--compare takes only tensors, and \"{}\" is {}", name, describe(value));
    write(fmt::format("{}.name", index), name);
    write_npy(fmt::format("{}.npy", index++), *tensor);
  }
  // NOLINTNEXTLINE(*-env33-c,*-command-processor): the command is a constant.
  if (std::system(kCommand) != 0) reject("ONNX Runtime could not be timed");
  PeerTimes result;
  std::ifstream file("times");
  file >> result.version >> result.provider;
  for (double time = 0; file >> time;) result.milliseconds.push_back(time);
  if (result.milliseconds.empty()) reject("ONNX Runtime gave no times");
  return result;
}

}  // namespace subito::cli
