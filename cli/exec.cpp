#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "commands.h"
#include "report.h"

namespace subito::cli {
namespace {

namespace fs = std::filesystem;

/// Our libonnxruntime under a name that no program's RPATH holds. It is preloaded by name, since
/// LD_PRELOAD has no way to quote a space in a path.
constexpr const char* kPreload = "libsubito_ort.so";

fs::path compat_folder() {
  const fs::path bin = fs::read_symlink("/proc/self/exe").parent_path();
  for (const char* relative : {"../compat", SUBITO_INSTALLED_COMPAT}) {
    if (fs::exists(bin / relative / kPreload)) return fs::canonical(bin / relative);
  }
  reject("{} is missing from this installation (searched from {})", kPreload, bin.string());
}

void prepend(const char* variable, std::string entry) {
  if (const char* old = std::getenv(variable); old && *old) entry += fmt::format(":{}", old);
  setenv(variable, entry.c_str(), 1);
}

}  // namespace

int exec(std::vector<std::string> command) {
  if (command.empty()) {
    fmt::print(stderr, "Usage: subito exec -- COMMAND [ARGUMENT...]\n");
    return kUsageStatus;
  }
  const fs::path compat = compat_folder();
  if (compat.string().find_first_of(":;") != std::string::npos) {
    reject("the dynamic loader cannot search \"{}\", as it holds : or ;", compat.string());
  }
  prepend("LD_LIBRARY_PATH", compat);
  prepend("LD_PRELOAD", kPreload);
  prepend("PYTHONPATH", compat / "python");
  setenv("ORT_DYLIB_PATH", (compat / kPreload).c_str(), 1);  // Rust's binding opens this file.
  setenv("ORT_LIB_PATH", (compat / kPreload).c_str(), 1);    // So does onnxruntime-genai.

  std::vector<char*> argv;
  argv.reserve(command.size() + 1);
  for (std::string& argument : command) argv.push_back(argument.data());
  argv.push_back(nullptr);
  execvp(argv.front(), argv.data());
  const int cause = errno;
  fmt::print(stderr, "subito: cannot run \"{}\": {}\n", command.front(), std::strerror(cause));
  return cause == ENOENT ? 127 : 126;  // As a shell does.
}

}  // namespace subito::cli
