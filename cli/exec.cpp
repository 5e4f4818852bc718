#include <system_error>

#include "base/os/environment.h"
#include "base/os/paths.h"
#include "base/os/process.h"
#include "base/os/system.h"
#include "commands.h"
#include "report.h"

namespace subito::cli {
namespace {

namespace fs = std::filesystem;

/// On Linux, our libonnxruntime under a name that no program's RPATH holds. It is preloaded by
/// name, since LD_PRELOAD has no way to quote a space in a path.
constexpr const char* kLibrary = kIsWindows ? "onnxruntime.dll" : "libsubito_ort.so";

fs::path compat_folder() {
  const fs::path bin = program_path().parent_path();
  for (const char* relative : {"../compat", SUBITO_INSTALLED_COMPAT}) {
    if (fs::exists(bin / relative / kLibrary)) return fs::canonical(bin / relative);
  }
  reject("{} is missing from this installation (searched from {})", kLibrary, bin.string());
}

/// Windows looks beside a program before anywhere else, and has no way to preload a library.
void warn_of_own_copy(const std::string& program) {
  const fs::path copy = path_from_utf8(program).replace_filename(kLibrary);
  if (std::error_code ignored; fs::exists(copy, ignored)) {
    fmt::print(stderr,
               "subito: the program will load {}, which lies beside it. To run it on Subito, "
               "replace that file\n",
               copy.string());
  }
}

}  // namespace

int exec(std::vector<std::string> command) {
  if (command.empty()) {
    fmt::print(stderr, "Usage: subito exec -- COMMAND [ARGUMENT...]\n");
    return kUsageStatus;
  }
  const fs::path compat = compat_folder();
  if (compat.string().find_first_of(kIsWindows ? ";" : ":;") != std::string::npos) {
    reject("the dynamic loader cannot search \"{}\", as it holds : or ;", compat.string());
  }
  search_first_for_libraries(compat);
  if (kIsWindows) {
    warn_of_own_copy(command.front());
  } else {
    prepend_to_path_list("LD_PRELOAD", kLibrary);
  }
  prepend_to_path_list("PYTHONPATH", (compat / "python").string());
  // Rust's binding and onnxruntime-genai open this file.
  set_environment_variable("ORT_DYLIB_PATH", (compat / kLibrary).string());
  set_environment_variable("ORT_LIB_PATH", (compat / kLibrary).string());

  const std::string program = command.front();
  try {
    become(std::move(command));
  } catch (const std::system_error& error) {
    fmt::print(stderr, "subito: cannot run \"{}\": {}\n", program, error.code().message());
    return error.code() == std::errc::no_such_file_or_directory ? 127 : 126;  // As a shell does.
  }
}

}  // namespace subito::cli
