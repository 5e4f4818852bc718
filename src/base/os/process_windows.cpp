#include <cstdio>
#include <cstdlib>

#include "base/os/environment.h"
#include "base/os/paths.h"
#include "base/os/process.h"
#include "base/os/win32.h"

namespace subito {
namespace {

/// As the C runtime parses it: backslashes are doubled only before a quotation mark.
std::string quote_argument(const std::string& argument) {
  if (!argument.empty() && argument.find_first_of(" \t\"") == std::string::npos) return argument;
  std::string text = "\"";
  size_t backslashes = 0;
  for (const char c : argument) {
    if (c == '"') text.append(backslashes + 1, '\\');
    backslashes = c == '\\' ? backslashes + 1 : 0;
    text += c;
  }
  return text.append(backslashes, '\\') + '"';
}

}  // namespace

int process_id() { return static_cast<int>(GetCurrentProcessId()); }

int thread_id() { return static_cast<int>(GetCurrentThreadId()); }

std::filesystem::path program_path() { return module_file(nullptr); }

std::tm local_time(std::time_t time) {
  std::tm local{};
  localtime_s(&local, &time);
  return local;
}

bool stderr_is_terminal() {
  DWORD mode = 0;
  return GetConsoleMode(GetStdHandle(STD_ERROR_HANDLE), &mode) != 0;
}

void prepare_stdout() {
  std::setvbuf(stdout, nullptr, _IONBF, 0);  // Windows has no buffering by lines.
  std::setvbuf(stderr, nullptr, _IONBF, 0);
  // The console outlives the program.
  static const UINT kCodePage = GetConsoleOutputCP();
  if (SetConsoleOutputCP(CP_UTF8) != 0) std::atexit([] { SetConsoleOutputCP(kCodePage); });
}

void search_first_for_libraries(const std::filesystem::path& folder) {
  // PATH comes after System32, where Windows has an ONNX Runtime of its own. A child inherits this.
  SetDllDirectoryW(folder.c_str());
  prepend_to_path_list("PATH", to_utf8(folder));
}

void become(std::vector<std::string> command) {
  std::string line;
  for (const std::string& argument : command) line.append(quote_argument(argument)) += ' ';
  line.pop_back();
  std::wstring wide = path_from_utf8(line).native();
  STARTUPINFOW startup{.cb = sizeof(startup)};
  PROCESS_INFORMATION child{};
  if (CreateProcessW(nullptr, wide.data(), nullptr, nullptr, /*bInheritHandles=*/TRUE, 0, nullptr,
                     nullptr, &startup, &child) == 0) {
    throw std::system_error(last_error());
  }
  SetConsoleCtrlHandler(nullptr, TRUE);  // Ctrl+C is for the child to act on.
  WaitForSingleObject(child.hProcess, INFINITE);
  DWORD status = 1;
  GetExitCodeProcess(child.hProcess, &status);
  std::exit(static_cast<int>(status));
}

}  // namespace subito
