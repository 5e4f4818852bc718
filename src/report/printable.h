#pragma once

#include <exception>
#include <string>
#include <string_view>

namespace subito::report {

/// Escapes what could drive a terminal, start a line or reorder one: control and bidirectional
/// characters, and bytes that are not UTF-8. Names in a model may hold any of these.
std::string printable(std::string_view text);

/// The exception's message, printable. Only a report of a bug, with a compiler's log, keeps its
/// lines.
std::string message_of(const std::exception& exception);

}  // namespace subito::report
