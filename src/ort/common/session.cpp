#include "ort/common/session.h"

#include <fmt/core.h>

#include <algorithm>
#include <sstream>

#include "base/os/paths.h"
#include "report/names.h"
#include "report/printable.h"
#include "subito/device.h"
#include "subito/error.h"

namespace subito::ort {
namespace {

std::string entry(const SessionConfig& config, const char* key) {
  const auto found = config.entries.find(key);
  return found == config.entries.end() ? "" : found->second;
}

Placement place(const SessionConfig& config) {
  std::vector<Provider> wanted = config.providers;
  if (entry(config, "session.disable_cpu_ep_fallback") == "1") {
    std::erase_if(wanted, [](const Provider& provider) { return provider.name == kCpuProvider; });
    if (wanted.empty()) wanted.push_back({kCudaProvider});
  }
  Placement placement = ort::place(wanted);
  if (config.deterministic) placement.options.cuda.deterministic = true;
  placement.options.threads = std::max(config.threads, 0);
  placement.options.optimization =
      static_cast<Optimization>(std::clamp(config.optimization_level, 0, 3));
  return placement;
}

std::optional<SavedModel> saved_model(const SessionConfig& config) {
  if (config.saved_model || config.optimized_model_path.empty()) return config.saved_model;
  const std::string format = entry(config, "session.save_model_format");
  if (format == "ORT" || (format.empty() && config.optimized_model_path.extension() == ".ort")) {
    throw Error(ErrorCode::NotImplemented, "Subito saves models as ONNX, not in the .ort format");
  }
  const std::string name = entry(config, "session.optimized_model_external_initializers_file_name");
  SavedModel saved{.path = config.optimized_model_path,
                   .data_file = std::u8string(name.begin(), name.end())};
  std::istringstream(
      entry(config, "session.optimized_model_external_initializers_min_size_in_bytes")) >>
      saved.least_external_bytes;
  return saved;
}

Session load(const ModelSource& model, const SessionConfig& config, SessionOptions options) {
  options.overrides = config.overrides;
  options.saved_model = saved_model(config);
  options.custom_operators = config.custom_operators;
  options.start_thread = config.start_thread;
  options.stop = config.stop;
  options.seed = config.seed;
  if (const auto* path = std::get_if<std::filesystem::path>(&model)) return Session(*path, options);
  return Session::from_bytes(
      std::get<std::span<const std::byte>>(model), options,
      path_from_utf8(entry(config, "session.model_external_initializers_file_folder_path")));
}

const ValueInfo& find(const std::map<std::string_view, const ValueInfo*>& infos,
                      std::string_view name, std::string_view role) {
  if (const auto found = infos.find(name); found != infos.end()) return *found->second;
  constexpr size_t kMaxLength = 300;
  std::string names;
  for (const auto& [known, info] : infos) {
    names += names.empty() ? "" : ", ";
    if (names.size() > kMaxLength) {
      names += "...";
      break;
    }
    names += fmt::format("\"{}\"", known);
  }
  throw Error(ErrorCode::InvalidArgument, fmt::format("the model has no {} \"{}\" (it has {})",
                                                      role, name, names.empty() ? "none" : names));
}

/// In ONNX Runtime's words, which scripts parse. To it, a Constant is a weight and not a node.
void log_placements(const Explanation& explanation, const Log& log) {
  std::map<std::string_view, std::vector<const Explanation::Node*>> placed;
  for (const Explanation::Node& node : explanation.nodes) {
    if (node.op_type != "Constant") placed[report::provider_of(node.device)].push_back(&node);
  }
  log(Severity::Verbose, "Node placements");
  for (const auto& [provider, nodes] : placed) {
    const bool has_all = placed.size() == 1;
    log(Severity::Verbose, fmt::format(" {} placed on [{}]. Number of nodes: {}",
                                       has_all ? "All nodes" : "Node(s)", provider, nodes.size()));
    if (has_all) return;
    for (const Explanation::Node* node : nodes) {
      log(Severity::Verbose,
          report::printable(fmt::format("  {} ({})", node->op_type, node->name)));
    }
  }
}

}  // namespace

void RunControl::set_terminate(bool terminate) {
  const std::scoped_lock lock(mutex_);
  if (terminate) {
    stop_.request_stop();
  } else if (stop_.stop_requested()) {
    stop_ = {};
  }
}

std::stop_token RunControl::stop_token() const {
  const std::scoped_lock lock(mutex_);
  return stop_.get_token();
}

void RunControl::add_entry(std::string_view key, std::string_view value) {
  if (key == "disable_synchronize_execution_providers") synchronize_ = value != "1";
  // The value lists devices. A session has working memory on one only.
  if (key == "memory.enable_memory_arena_shrinkage") trim_afterwards_ = !value.empty();
}

void RunControl::apply_to(RunConfig& options) const {
  const std::scoped_lock lock(mutex_);
  options.stop = stop_.get_token();
  options.synchronize = synchronize_;
  options.trim_afterwards = trim_afterwards_;
}

InferenceSession::InferenceSession(const ModelSource& model, const SessionConfig& config,
                                   const Log& log) {
  if (config.profile_prefix) profiler_ = std::make_unique<Profiler>(*config.profile_prefix);
  placement_ = place(config);
  for (const std::string& warning : placement_.warnings) log(Severity::Warning, warning);
  const Session& session = session_.emplace(load(model, config, placement_.options));
  for (const ValueInfo& info : session.inputs()) inputs_[info.name] = &info;
  for (const ValueInfo& info : session.overridable_inputs()) inputs_[info.name] = &info;
  for (const ValueInfo& info : session.outputs()) outputs_[info.name] = &info;
  for (const InputShapes& shapes : placement_.shapes_to_tune) {
    if (const auto problem = try_to_tune(session, shapes)) log(Severity::Warning, *problem);
  }
  log(Severity::Info, fmt::format("Subito runs the model on {}", to_string(session.device())));
  if (config.verbose) log_placements(session.explain(), log);
  if (profiler_) profiler_->note_loaded();
}

const ValueInfo& InferenceSession::input(std::string_view name) const {
  return find(inputs_, name, "input");
}

const ValueInfo& InferenceSession::output(std::string_view name) const {
  return find(outputs_, name, "output");
}

std::vector<Value> InferenceSession::run(const Inputs& inputs, const RunConfig& options) const {
  std::vector<Value> outputs =
      profiler_ ? profiler_->run(*session_, inputs, options) : session_->run(inputs, options);
  if (options.trim_afterwards) session_->trim();
  return outputs;
}

void IoBinding::bind_input(const std::string& name, Value value) {
  const std::string& key = session_.input(name).name;
  // ONNX Runtime's CUDA provider reads host memory now, and programs then fill it again.
  const auto take_copy = [&](Tensor& tensor, Tensor* spare) {
    if (tensor.device().kind != DeviceKind::Cpu) return;
    if (spare->dtype() != tensor.dtype() || spare->shape() != tensor.shape() || !spare->data()) {
      *spare = Tensor(tensor.dtype(), tensor.shape());
    }
    copy(tensor, *spare);
    tensor = *spare;
  };
  if (session_.session().device().kind == DeviceKind::Cuda) {
    auto* sequence = std::get_if<Sequence>(&value);
    auto* tensor = std::get_if<Tensor>(&value);
    const std::span<Tensor> tensors = sequence ? *sequence : std::span(tensor, tensor ? 1 : 0);
    Sequence& spares = host_copies_[key];
    spares.resize(tensors.size());
    for (size_t index = 0; index < tensors.size(); ++index)
      take_copy(tensors[index], &spares[index]);
  }
  inputs_[key] = std::move(value);
}

void IoBinding::bind_output(OutputRequest request) {
  if (session_.output(request.name).dtype == DType::String) request.device = Device::cpu();
  auto& requests = options_.outputs;
  const auto index = static_cast<size_t>(
      std::ranges::find(requests, request.name, &OutputRequest::name) - requests.begin());
  requests.resize(std::max(requests.size(), index + 1));
  outputs_.resize(requests.size());
  outputs_[index] = request.into ? Value(*request.into) : Value();
  requests[index] = std::move(request);
}

void IoBinding::clear_outputs() {
  options_.outputs.clear();
  outputs_.clear();
}

void IoBinding::run(const RunControl* control) {
  if (options_.outputs.empty()) throw Error(ErrorCode::InvalidArgument, "no output is bound");
  options_.stop = {};
  options_.synchronize = true;
  options_.trim_afterwards = false;
  if (control) control->apply_to(options_);
  outputs_ = session_.run(inputs_, options_);
}

void IoBinding::synchronize_inputs() const { synchronize(session_.session().device()); }

void IoBinding::synchronize_outputs() const { wait_for_runs(session_.session().device()); }

}  // namespace subito::ort
