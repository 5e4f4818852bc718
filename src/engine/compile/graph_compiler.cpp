#include "engine/compile/graph_compiler.h"

#include "base/paged_tensor.h"
#include "base/snapshot.h"
#include "passes/pipeline.h"

namespace subito::engine {

std::shared_ptr<const Program> GraphCompiler::compile(ir::Graph& graph) {
  const passes::Settings settings{
      .level = options_.optimization,
      .precision = options_.precision,
      .evaluate = [this](ir::Graph& constants) { return evaluate(constants); },
      .has_attention = std::bind_front(&Backend::has_attention, &backend_),
      .adapt = std::bind_front(&Backend::adapt, &backend_),
      .bytes = backend_.byte_support(),
      .defers_weights = true,
  };
  return backend_.compile(passes::compile(graph, settings));
}

std::vector<Tensor> GraphCompiler::evaluate(ir::Graph& graph, std::span<const Tensor> inputs) {
  const std::vector<int64_t> symbols = graph.assumptions().examples();
  std::vector<Tensor> outputs;
  for (const ir::Value output : graph.outputs()) {
    // A folded weight lives only until it is packed, and the heap would keep its memory.
    outputs.push_back(paged_tensor(output.dtype(), ir::evaluate(output.shape(), symbols)));
  }
  Backend& cpu = host();
  const passes::Settings settings{
      .level = Optimization::None,
      .has_attention = std::bind_front(&Backend::has_attention, &cpu),
      .adapt = std::bind_front(&Backend::adapt, &cpu),
      .bytes = cpu.byte_support(),
  };
  const std::shared_ptr<const Program> program = cpu.compile(passes::compile(graph, settings));
  const std::unique_ptr<Context> context = cpu.make_context();
  context->run(program, symbols, inputs, outputs);
  context->synchronize();
  // Weights that were folded into others are seldom read again.
  for (const ir::Buffer& buffer : program->schedule().buffers)
    evict_if_mapped(buffer.constant.data(), buffer.constant.byte_size());
  return outputs;
}

Backend& GraphCompiler::host() {
  if (backend_.device().kind == DeviceKind::Cpu) return backend_;
  std::call_once(host_made_, [&] {
    host_ = make_backend_({.device = DeviceKind::Cpu, .threads = options_.threads},
                          std::make_shared<Counters>());
  });
  return *host_;
}

}  // namespace subito::engine
