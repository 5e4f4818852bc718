#pragma once

#include <ctime>
#include <filesystem>
#include <string>
#include <vector>

namespace subito {

int process_id();
int thread_id();
std::filesystem::path program_path();
std::tm local_time(std::time_t time);

/// Whether standard error is a terminal.
bool stderr_is_terminal();
/// Has each line of standard output written at once, and shown as UTF-8.
void prepare_stdout();

/// Has the programs that this one starts look for libraries in a folder before the system's.
void search_first_for_libraries(const std::filesystem::path& folder);

/// Runs a command in this process's place, and exits as it does. If it cannot be started, throws
/// `std::system_error`.
[[noreturn]] void become(std::vector<std::string> command);

}  // namespace subito
