#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <variant>
#include <vector>

#include "ort/common/profile.h"
#include "ort/common/providers.h"
#include "subito/session.h"

namespace subito::ort {

/// The ONNX Runtime release whose interfaces these are.
inline constexpr const char* kOrtVersion = "1.31.0";

/// ONNX Runtime's log levels, by their numbers.
enum class Severity { Verbose, Info, Warning, Error, Fatal };
using Log = std::function<void(Severity, const std::string&)>;

/// Those of ONNX Runtime's session options that have an effect.
struct SessionConfig {
  int optimization_level = 99;
  int threads = 0;
  bool deterministic = false;
  /// With a value, the session is profiled.
  std::optional<std::string> profile_prefix{};
  std::map<std::string, std::string> entries{};
  /// Empty takes the GPU if there is one.
  std::vector<Provider> providers{};
  /// Whether the log wants verbose messages, which take time to make.
  bool verbose = false;
  std::filesystem::path optimized_model_path{};
  // As in `SessionOptions`.
  ModelOverrides overrides{};
  std::optional<SavedModel> saved_model{};
  std::vector<std::shared_ptr<const CustomOperator>> custom_operators{};
  ThreadStarter start_thread{};
  std::stop_token stop{};
  std::optional<int64_t> seed{};
};

struct RunConfig : RunOptions {
  bool trim_afterwards = false;
};

/// A model's file, or its bytes.
using ModelSource = std::variant<std::filesystem::path, std::span<const std::byte>>;

/// Those of ONNX Runtime's run options that have an effect. Any thread may change them in mid-run.
class RunControl {
 public:
  /// While set, current and later runs with these options end with `ErrorCode::Cancelled`.
  void set_terminate(bool terminate);
  bool terminate() const { return stop_token().stop_requested(); }
  std::stop_token stop_token() const;
  void add_entry(std::string_view key, std::string_view value);
  void apply_to(RunConfig& options) const;

 private:
  mutable std::mutex mutex_;
  std::stop_source stop_;
  std::atomic<bool> synchronize_ = true;
  std::atomic<bool> trim_afterwards_ = false;
};

/// A session made the way ONNX Runtime's are.
class InferenceSession {
 public:
  InferenceSession(const ModelSource& model, const SessionConfig& config, const Log& log);

  const Session& session() const { return *session_; }
  const Placement& placement() const { return placement_; }
  /// Null unless the session is profiled.
  Profiler* profiler() const { return profiler_.get(); }

  /// Throw `InvalidArgument`, with the names that there are, for an unknown name.
  const ValueInfo& input(std::string_view name) const;
  const ValueInfo& output(std::string_view name) const;

  std::vector<Value> run(const Inputs& inputs, const RunConfig& options) const;

 private:
  std::unique_ptr<Profiler> profiler_;
  Placement placement_;
  std::optional<Session> session_;
  std::map<std::string_view, const ValueInfo*> inputs_;
  std::map<std::string_view, const ValueInfo*> outputs_;
};

/// Inputs and outputs that stay bound from run to run. The session must outlive it.
class IoBinding {
 public:
  explicit IoBinding(const InferenceSession& session) : session_(session) {}

  /// On a GPU session, host memory is read now.
  void bind_input(const std::string& name, Value value);
  /// Binding a name again keeps its position.
  void bind_output(OutputRequest request);
  void clear_inputs() { inputs_.clear(); }
  void clear_outputs();

  void run(const RunControl* control);
  /// Waits for all work on the session's GPU, whoever gave it.
  void synchronize_inputs() const;
  /// Waits for the runs that did not wait themselves.
  void synchronize_outputs() const;

  const InferenceSession& session() const { return session_; }
  const std::vector<OutputRequest>& requests() const { return options_.outputs; }
  /// For each request, the memory bound to it, or else the last run's result.
  const std::vector<Value>& outputs() const { return outputs_; }

 private:
  const InferenceSession& session_;
  Inputs inputs_;
  std::map<std::string, Sequence> host_copies_;  ///< Kept for the next binding of each name.
  RunConfig options_;
  std::vector<Value> outputs_;
};

}  // namespace subito::ort
