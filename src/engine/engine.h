#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include "base/lru.h"
#include "base/os/mutex.h"
#include "engine/execute/interpreter.h"

namespace subito::engine {

/// A model on a device. Any number of threads may call `run` at once.
class Engine {
 public:
  /// Throws if the device is not usable, or the model needs something that is not supported.
  Engine(onnx::Model model, const SessionOptions& options, const BackendFactory& make_backend);

  const onnx::Model& model() const { return model_; }
  Device device() const { return backend_->device(); }
  const Counters& counters() const { return *counters_; }

  /// Compiles the segments for the model's own outputs before any request has come, as far as the
  /// declared inputs tell enough. Throws what is wrong with the model whatever the request.
  void prepare();

  /// Computes `outputs`, any values of the main graph, to where `requests` say: the host or the
  /// engine's device. An optional input
  /// that is not bound is empty.
  std::vector<Value> run(std::vector<Binding> inputs, std::vector<Slot> outputs,
                         std::span<const OutputRequest> requests, const RunOptions& options);

  /// Tells of the first segment.
  Explanation explain();
  /// Runs a request for every output, on the host.
  Explanation explain(std::vector<Binding> inputs, std::span<const OutputRequest> requests);

  /// Frees the working memory of the idle interpreters. Returns whether they may have had any.
  bool trim();

 private:
  class Lease;
  /// The outputs, and the initializers that are overridden.
  using PlanKey = std::pair<std::vector<Slot>, std::vector<Slot>>;
  static constexpr size_t kMaxPlans = 16;

  std::shared_ptr<const Plan> plan_for(PlanKey key);
  std::vector<Slot> output_slots() const;
  std::shared_ptr<const Plan> whole_plan() { return plan_for({output_slots(), {}}); }
  /// Completes the inputs too.
  std::shared_ptr<const Plan> plan_for(std::vector<Binding>& inputs, std::vector<Slot> outputs);
  void prepare_first_segment(const Plan& plan, Observer* observer);
  /// Returns whether dry runs with this for every open size found no fault.
  bool rehearse(const Plan& plan, int64_t size);
  /// Calls `work` with an interpreter, and again if it lacked memory that idle interpreters or
  /// variants could give up.
  template <class Work>
  auto with_interpreter(const Plan& plan, const Work& work);
  /// Drops the other plans too. Returns whether there was anything to drop.
  bool drop_idle_variants(const Plan& plan);
  void complete(std::vector<Binding>& inputs, const Plan& plan) const;

  const onnx::Model model_;
  std::shared_ptr<Counters> counters_ = std::make_shared<Counters>();
  std::unique_ptr<Backend> backend_;
  Shared shared_;

  Mutex mutex_;
  Lru<PlanKey, std::shared_ptr<const Plan>> plans_{kMaxPlans};
  std::vector<std::unique_ptr<Interpreter>> idle_;
};

/// Checks a caller's value against the input that it is for, on a session on `device`.
Binding bind_input(const onnx::Port& port, const Value& value, Device device);

}  // namespace subito::engine
