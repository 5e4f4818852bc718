#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "ir/graph.h"
#include "runtime/backend.h"
#include "subito/options.h"

namespace subito::engine {

/// Turns graphs into programs, and computes constants on the way. Any thread may use it.
class GraphCompiler {
 public:
  GraphCompiler(Backend& backend, const SessionOptions& options, BackendFactory make_backend)
      : backend_(backend), options_(options), make_backend_(std::move(make_backend)) {}

  std::shared_ptr<const Program> compile(ir::Graph& graph);

  /// Runs the graph on the CPU, with each symbol at its example.
  std::vector<Tensor> evaluate(ir::Graph& graph, std::span<const Tensor> inputs = {});

 private:
  Backend& host();

  Backend& backend_;
  SessionOptions options_;
  BackendFactory make_backend_;
  std::once_flag host_made_;
  std::unique_ptr<Backend> host_;
};

}  // namespace subito::engine
