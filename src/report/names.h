// The words that reports use for the API's enumerations. Scripts rely on them.
#pragma once

#include <array>

#include "subito/diagnosis.h"
#include "subito/explanation.h"
#include "subito/profile.h"

namespace subito::report {

inline const char* provider_of(Device device) {
  return device.kind == DeviceKind::Cpu ? "CPUExecutionProvider" : "CUDAExecutionProvider";
}

inline const char* name_of(Explanation::Node::Role role) {
  constexpr std::array kNames{"kernel", "host",       "folded",     "sizes",
                              "view",   "not_needed", "not_reached"};
  return kNames.at(static_cast<size_t>(role));
}

inline const char* name_of(Explanation::Transfer::Kind kind) {
  return std::array{"upload", "download", "copy", "wait"}.at(static_cast<size_t>(kind));
}

inline const char* name_of(Profile::Event::Kind kind) {
  constexpr std::array kNames{"run", "compile", "kernel", "host", "upload", "download", "copy"};
  return kNames.at(static_cast<size_t>(kind));
}

inline const char* name_of(Finding::State state) {
  return std::array{"usable", "optional", "blocking"}.at(static_cast<size_t>(state));
}

}  // namespace subito::report
