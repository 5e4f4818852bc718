#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "subito/session.h"

namespace subito::cli {

/// Timing goes on until both are reached.
struct Effort {
  int runs = 0;
  double milliseconds = 0;
};

struct PeerTimes {
  std::string version;
  std::string provider;
  std::vector<double> milliseconds;
};

/// Times the ONNX Runtime of the Python on the PATH, on the device of `options` if it can use that.
PeerTimes time_onnx_runtime(const std::filesystem::path& model, const Inputs& inputs,
                            const SessionOptions& options, Effort effort);

}  // namespace subito::cli
