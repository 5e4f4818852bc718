#include "subito/session.h"

#include "base/snapshot.h"
#include "engine/host_ops/registry.h"
#include "onnx/reader/save_model.h"
#include "onnx/reader/tensor_reader.h"
#include "session/backends.h"
#include "session/boundary.h"
#include "session/foreign_outputs.h"
#include "session/load.h"
#include "subito/operators.h"
#include "subito/tensor_file.h"

namespace subito {
namespace {

std::vector<ValueInfo> infos_of(const std::vector<onnx::Port>& ports) {
  std::vector<ValueInfo> infos;
  infos.reserve(ports.size());
  for (const onnx::Port& port : ports) infos.push_back(port.info);
  return infos;
}

}  // namespace

struct Session::State {
  State(const onnx::ModelFile& file, const SessionOptions& options)
      : engine(load_model(file, options), options, make_backend) {
    for (const ValueInfo& output : outputs) every_output.push_back({output.name});
    check_load_stop(options);
    engine.prepare();
    check_load_stop(options);
    if (options.saved_model) onnx::save_model(file, options.overrides, *options.saved_model);
  }

  engine::Engine engine;
  Ports ports{engine.model()};
  std::vector<ValueInfo> inputs = infos_of(engine.model().graph.inputs);
  std::vector<ValueInfo> overridable_inputs = infos_of(engine.model().overridable);
  std::vector<ValueInfo> outputs = infos_of(engine.model().graph.outputs);
  std::vector<OutputRequest> every_output;
};

Session::Session(const std::filesystem::path& model, const SessionOptions& options)
    : state_(reporting_out_of_memory(
          [&] { return std::make_unique<State>(onnx::ModelFile(model), options); })) {}

Session Session::from_bytes(std::span<const std::byte> model, const SessionOptions& options,
                            const std::filesystem::path& data_directory) {
  return Session(reporting_out_of_memory([&] {
    const SharedBytes bytes =
        snapshot_of_bytes({reinterpret_cast<const char*>(model.data()), model.size()});
    return std::make_unique<State>(onnx::ModelFile(bytes, data_directory), options);
  }));
}

Session::Session(std::unique_ptr<State> state) : state_(std::move(state)) {}
Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

Device Session::device() const { return state_->engine.device(); }
const std::vector<ValueInfo>& Session::inputs() const { return state_->inputs; }
const std::vector<ValueInfo>& Session::overridable_inputs() const {
  return state_->overridable_inputs;
}
const std::vector<ValueInfo>& Session::outputs() const { return state_->outputs; }
const ModelMetadata& Session::metadata() const { return state_->engine.model().metadata; }

std::vector<Value> Session::run(const Inputs& inputs, const RunOptions& options) const {
  const auto& requests = options.outputs.empty() ? state_->every_output : options.outputs;
  return reporting_out_of_memory([&] {
    const ForeignOutputs foreign(requests, device());
    std::vector<Value> values =
        state_->engine.run(state_->ports.bind(inputs, device()), state_->ports.slots_of(requests),
                           foreign.requests(), options);
    foreign.deliver(values);
    return values;
  });
}

Explanation Session::explain() const {
  return reporting_out_of_memory([&] { return state_->engine.explain(); });
}

Explanation Session::explain(const Inputs& inputs) const {
  return reporting_out_of_memory([&] {
    return state_->engine.explain(state_->ports.bind(inputs, device()), state_->every_output);
  });
}

void Session::trim() const { state_->engine.trim(); }

std::map<std::string, int64_t> Session::counters() const {
  const Counters& counters = state_->engine.counters();
  return {
      {"runs", counters.runs},
      {"programs_built", counters.programs_built},
      {"variants_built", counters.variants_built},
      {"kernels_compiled", counters.kernels_compiled},
      {"kernel_cache_hits", counters.kernel_cache_hits},
      {"library_plans", counters.library_plans},
      {"allocations", counters.allocations},
      {"arena_growths", counters.arena_growths},
      {"kernel_launches", counters.kernel_launches},
      {"graphs_built", counters.graphs_built},
      {"graph_replays", counters.graph_replays},
      {"shapes_tuned", counters.shapes_tuned},
      {"tuning_failures", counters.tuning_failures},
      {"candidates_rejected", counters.candidates_rejected},
      {"cudnn_steps", counters.cudnn_steps},
      {"cublaslt_steps", counters.cublaslt_steps},
      {"host_nodes", counters.host_nodes},
      {"readbacks", counters.readbacks},
      {"device_bytes", counters.device_bytes},
      {"host_bytes", counters.host_bytes},
  };
}

std::vector<OperatorInfo> supported_operators() { return engine::all_operators(); }

Tensor read_onnx_tensor(const std::filesystem::path& path) {
  return std::get<Tensor>(read_onnx_value(path, {}));
}

Value read_onnx_value(const std::filesystem::path& path, const ValueInfo& type) {
  return reporting_out_of_memory([&] { return onnx::read_value(path, type); });
}

}  // namespace subito
