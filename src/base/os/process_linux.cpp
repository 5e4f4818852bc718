#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <system_error>

#include "base/os/environment.h"
#include "base/os/process.h"

namespace subito {

int process_id() { return getpid(); }

// glibc has `gettid` only from 2.30.
int thread_id() { return static_cast<int>(syscall(SYS_gettid)); }

std::filesystem::path program_path() { return std::filesystem::read_symlink("/proc/self/exe"); }

std::tm local_time(std::time_t time) {
  std::tm local{};
  localtime_r(&time, &local);
  return local;
}

bool stderr_is_terminal() { return isatty(STDERR_FILENO) != 0; }

void prepare_stdout() { static_cast<void>(std::setvbuf(stdout, nullptr, _IOLBF, 0)); }

void search_first_for_libraries(const std::filesystem::path& folder) {
  prepend_to_path_list("LD_LIBRARY_PATH", folder);
}

void become(std::vector<std::string> command) {
  std::vector<char*> argv;
  argv.reserve(command.size() + 1);
  for (std::string& argument : command) argv.push_back(argument.data());
  argv.push_back(nullptr);
  execvp(argv.front(), argv.data());
  throw std::system_error(errno, std::generic_category());
}

}  // namespace subito
