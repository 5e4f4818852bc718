#include "engine/engine.h"

#include <algorithm>
#include <deque>
#include <new>

#include "base/dtype.h"
#include "base/error.h"
#include "base/text.h"
#include "engine/host_ops/registry.h"
#include "engine/inspect/explainer.h"
#include "engine/inspect/profiler.h"
#include "engine/plan/variant_cache.h"
#include "engine/planner.h"
#include "onnx/limits.h"

namespace subito::engine {
namespace {

/// The sizes to try at load for the axes that a model leaves open. They divide well, and the later
/// ones are long enough for images and audio that are downsampled many times.
constexpr int64_t kPlaceholderSizes[] = {64, 512, 16384};

onnx::Model supported(onnx::Model model) {
  check_support(model);
  return model;
}

bool is_out_of_memory(const std::exception& exception) {
  const auto* error = dynamic_cast<const Error*>(&exception);
  return error != nullptr ? error->code() == ErrorCode::OutOfMemory
                          : dynamic_cast<const std::bad_alloc*>(&exception) != nullptr;
}

bool drop_idle(const Block& block) {
  bool dropped = block.variants->drop_idle();
  for (const Command& command : block.code) dropped |= command.body && drop_idle(*command.body);
  return dropped;
}

uint32_t declared_fixed_axes(const ValueInfo& info) {
  uint32_t axes = 0;
  for (size_t axis = 0; info.shape && axis < std::min(info.shape->size(), onnx::kMaxRank); ++axis) {
    if (std::holds_alternative<int64_t>((*info.shape)[axis])) axes |= 1U << axis;
  }
  return axes;
}

/// A decoder's mask covers the past and the new tokens, and exporters name its axis as their sum.
int64_t placeholder_size(const DeclaredAxis& axis, int64_t open_size) {
  if (const auto* size = std::get_if<int64_t>(&axis)) return *size;
  const auto* name = std::get_if<std::string>(&axis);
  const bool is_sum =
      name != nullptr && (name->find('+') != std::string::npos || name->starts_with("total"));
  return is_sum ? 2 * open_size : open_size;
}

/// A stand-in for each input that declares a dtype and a rank, or nothing if a needed one does not.
std::optional<std::vector<Binding>> placeholder_inputs(const onnx::Model& model, const Plan& plan,
                                                       int64_t open_size) {
  std::vector<Binding> inputs;
  for (const onnx::Port& port : model.graph.inputs) {
    if (!plan.needed[port.slot]) continue;
    const ValueInfo& info = port.info;
    if (!port.has_dtype || !info.shape || info.shape->size() > onnx::kMaxRank || info.is_sequence ||
        info.is_optional) {
      return std::nullopt;
    }
    std::vector<int64_t> shape;
    for (const DeclaredAxis& axis : *info.shape) {
      shape.push_back(placeholder_size(axis, open_size));
    }
    inputs.push_back(
        {port.slot, placeholder(info.dtype, std::move(shape), declared_fixed_axes(info))});
  }
  return inputs;
}

bool has_open_sizes(const onnx::Port& port) {
  return port.info.shape && std::ranges::any_of(*port.info.shape, [](const DeclaredAxis& axis) {
           return !std::holds_alternative<int64_t>(axis);
         });
}

std::string describe(const std::vector<DeclaredAxis>& shape) {
  std::vector<std::string> axes;
  for (const DeclaredAxis& axis : shape) {
    const auto* name = std::get_if<std::string>(&axis);
    const auto* size = std::get_if<int64_t>(&axis);
    axes.push_back(size != nullptr ? std::to_string(*size) : name != nullptr ? *name : "?");
  }
  return "[" + join(axes, ",") + "]";
}

void check_tensor(const onnx::Port& port, const Tensor& tensor, Device device) {
  const ValueInfo& info = port.info;
  if (port.has_dtype && tensor.dtype() != info.dtype) {
    fail(ErrorCode::InvalidArgument, "the input {} is {}, but the model expects {}",
         quote(info.name), to_string(tensor.dtype()), to_string(info.dtype));
  }
  const auto fits = [](const DeclaredAxis& axis, int64_t size) {
    return !std::holds_alternative<int64_t>(axis) || std::get<int64_t>(axis) == size;
  };
  // The elements of a sequence differ in shape, whatever the model declares.
  // ONNX Runtime lets any shape pass for a declared scalar, and programs feed [1] to Silero VAD's.
  const bool binding = info.shape && !info.shape->empty() && !info.is_sequence;
  if (binding && !std::ranges::equal(*info.shape, tensor.shape(), fits)) {
    fail(ErrorCode::InvalidArgument, "the input {} has shape {}, but the model expects {}",
         quote(info.name), to_string(tensor.shape()), describe(*info.shape));
  }
  if (tensor.shape().size() > onnx::kMaxRank) {
    fail(ErrorCode::InvalidArgument, "the input {} has {} axes, and the limit is {}",
         quote(info.name), tensor.shape().size(), onnx::kMaxRank);
  }
  if (!on_host(tensor) && (tensor.device() != device || tensor.dtype() == DType::String)) {
    fail(ErrorCode::InvalidArgument, "the input {} is on {}, but the session reads it on {}",
         quote(info.name), to_string(tensor.device()),
         to_string(tensor.dtype() == DType::String ? Device::cpu() : device));
  }
}

void check_maps(const ValueInfo& info, const Value& value) {
  const auto fits = [&](const Map& map) {
    return map.keys.dtype() == info.key_dtype && map.values.dtype() == info.dtype &&
           map.keys.size() == map.values.size() && on_host(map.keys) && on_host(map.values);
  };
  const auto* map = std::get_if<Map>(&value);
  const auto* maps = std::get_if<MapSequence>(&value);
  if (info.is_sequence ? maps != nullptr && std::ranges::all_of(*maps, fits)
                       : map != nullptr && fits(*map))
    return;
  fail(ErrorCode::InvalidArgument, "the input {} must be a {} from {} to {}, on the host",
       quote(info.name), info.is_sequence ? "sequence of maps" : "map",
       to_string(info.key_dtype.value_or(DType::Int64)), to_string(info.dtype));
}

}  // namespace

/// The use of an interpreter. The one returned last goes out first, so a lone caller keeps its
/// stream and its arena.
class Engine::Lease {
 public:
  explicit Lease(Engine& engine) : engine_(engine) {
    if (const std::scoped_lock lock(engine.mutex_); !engine.idle_.empty()) {
      interpreter_ = std::move(engine.idle_.back());
      engine.idle_.pop_back();
    }
    if (!interpreter_) interpreter_ = std::make_unique<Interpreter>(engine.shared_);
  }
  Lease(Engine& engine, std::unique_ptr<Interpreter> interpreter)
      : engine_(engine), interpreter_(std::move(interpreter)) {}
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease() {
    const std::scoped_lock lock(engine_.mutex_);
    engine_.idle_.push_back(std::move(interpreter_));
  }

  Interpreter& operator*() const { return *interpreter_; }
  Interpreter* operator->() const { return interpreter_.get(); }

 private:
  Engine& engine_;
  std::unique_ptr<Interpreter> interpreter_;
};

Engine::Engine(onnx::Model model, const SessionOptions& options, const BackendFactory& make_backend)
    : model_(supported(std::move(model))),
      backend_(make_backend(options, counters_)),
      shared_{model_, *backend_, *counters_, GraphCompiler(*backend_, options, make_backend)} {}

void Engine::prepare() {
  const std::shared_ptr<const Plan> plan = whole_plan();
  backend_->compile_together([&] {
    for (const int64_t size : kPlaceholderSizes) {
      if (rehearse(*plan, size)) break;
    }
    prepare_first_segment(*plan, nullptr);
  });
}

bool Engine::rehearse(const Plan& plan, int64_t size) {
  bool is_faultless = true;
  for (const bool flags : {false, true}) {
    Counters unseen;
    auto owned = std::make_unique<DryRun>(size, flags);
    const DryRun& dry_run = *owned;
    Interpreter interpreter(shared_, std::move(owned), unseen);
    try {
      if (const auto inputs = placeholder_inputs(model_, plan, size))
        interpreter.rehearse(plan, *inputs);
    } catch (const NeedsRequest&) {  // NOLINT(bugprone-empty-catch): the rest waits for one.
    } catch (const Error& error) {
      // No request need have these sizes, or take this branch.
      if (error.code() == ErrorCode::DeviceFailure) throw;
      is_faultless = false;
    }
    if (!dry_run.has_read_flags()) break;
  }
  return is_faultless;
}

void Engine::prepare_first_segment(const Plan& plan, Observer* observer) {
  const bool requests_differ =
      !model_.overridable.empty() || std::ranges::any_of(model_.graph.inputs, has_open_sizes);
  std::vector<Error> errors;
  bool took_branch = false;
  for (const int64_t size : kPlaceholderSizes) {
    try {
      if (const auto inputs = placeholder_inputs(model_, plan, size)) {
        Lease(*this)->prepare(plan, *inputs, took_branch, observer);
      }
      return;
    } catch (const NeedsRequest&) {
      return;
    } catch (const Error& error) {
      const ErrorCode code = error.code();
      if (!requests_differ || code == ErrorCode::DeviceFailure) throw;
      if (code != ErrorCode::InvalidArgument) errors.push_back(error);
    }
  }
  // A fault is the model's if no size avoids it or changes it, and no branch led to it.
  const auto is_same = [&](const Error& error) {
    return std::string_view(error.what()) == errors[0].what();
  };
  if (!took_branch && errors.size() == std::size(kPlaceholderSizes) &&
      std::ranges::all_of(errors, is_same)) {
    throw Error(errors[0]);
  }
}

template <class Work>
auto Engine::with_interpreter(const Plan& plan, const Work& work) {
  const Lease interpreter(*this);
  for (bool is_first = true;; is_first = false) {
    try {
      return work(*interpreter);
    } catch (const std::exception& error) {
      if (!is_out_of_memory(error)) throw;
      interpreter->trim();
      if (!is_first || interpreter->may_have_written()) throw;
      const bool dropped = drop_idle_variants(plan);
      if (!trim() && !dropped) throw;
    }
  }
}

std::vector<Value> Engine::run(std::vector<Binding> inputs, std::vector<Slot> outputs,
                               std::span<const OutputRequest> requests, const RunOptions& options) {
  const std::shared_ptr<const Plan> plan = plan_for(inputs, std::move(outputs));
  ++counters_->runs;
  return with_interpreter(*plan, [&](Interpreter& interpreter) {
    std::optional<Profiler> profiler;
    if (options.profile != nullptr) profiler.emplace(model_, *options.profile);
    return interpreter.run(*plan, inputs, requests, options, profiler ? &*profiler : nullptr);
  });
}

Explanation Engine::explain() {
  const std::shared_ptr<const Plan> plan = whole_plan();
  Explainer explainer(model_, *plan, device(), "only a request can tell what becomes of it");
  prepare_first_segment(*plan, &explainer);
  explainer.expect_host_steps(plan->main);
  Explanation explanation = std::move(explainer).finish();
  for (Explanation::Segment& segment : explanation.segments) segment.runs = 0;
  return explanation;
}

Explanation Engine::explain(std::vector<Binding> inputs, std::span<const OutputRequest> requests) {
  const std::shared_ptr<const Plan> plan = plan_for(inputs, output_slots());
  ++counters_->runs;
  return with_interpreter(*plan, [&](Interpreter& interpreter) {
    Explainer explainer(model_, *plan, device(), "this request did not get there");
    interpreter.run(*plan, inputs, requests, {}, &explainer);
    return std::move(explainer).finish();
  });
}

bool Engine::drop_idle_variants(const Plan& plan) {
  const bool dropped = drop_idle(plan.main);
  const std::scoped_lock lock(mutex_);
  return plans_.keep_newest() > 0 || dropped;
}

bool Engine::trim() {
  // They are taken out, so that a request that comes meanwhile does not wait for their GPU work.
  std::vector<std::unique_ptr<Interpreter>> taken;
  {
    const std::scoped_lock lock(mutex_);
    taken.swap(idle_);
  }
  std::deque<Lease> leases;
  for (auto& interpreter : taken) leases.emplace_back(*this, std::move(interpreter));
  bool held_memory = false;
  for (; !leases.empty(); leases.pop_front()) held_memory |= leases.front()->trim();
  return held_memory;
}

std::vector<Slot> Engine::output_slots() const {
  std::vector<Slot> slots;
  for (const onnx::Port& output : model_.graph.outputs) slots.push_back(output.slot);
  return slots;
}

std::shared_ptr<const Plan> Engine::plan_for(std::vector<Binding>& inputs,
                                             std::vector<Slot> outputs) {
  std::vector<Slot> overridden;
  for (const Binding& input : inputs) {
    if (model_.constants.contains(input.slot)) overridden.push_back(input.slot);
  }
  std::shared_ptr<const Plan> plan = plan_for({std::move(outputs), std::move(overridden)});
  complete(inputs, *plan);
  return plan;
}

std::shared_ptr<const Plan> Engine::plan_for(PlanKey key) {
  if (const std::scoped_lock lock(mutex_); const auto* plan = plans_.find(key)) return *plan;
  std::shared_ptr<const Plan> plan = make_plan(model_, key.first, key.second);
  const std::scoped_lock lock(mutex_);
  if (const auto* other = plans_.find(key)) return *other;
  return plans_.insert(std::move(key), std::move(plan));
}

void Engine::complete(std::vector<Binding>& inputs, const Plan& plan) const {
  if (inputs.size() == plan.main.inputs.size()) return;
  std::vector<std::string> missing;
  for (const onnx::Port& port : model_.graph.inputs) {
    if (!plan.needed[port.slot] || std::ranges::count(inputs, port.slot, &Binding::slot) > 0)
      continue;
    if (port.info.is_optional) {
      inputs.push_back({port.slot, {}});
    } else {
      missing.push_back(quote(port.info.name));
    }
  }
  if (!missing.empty()) {
    fail(ErrorCode::InvalidArgument, "the request is missing the input{} {}",
         missing.size() == 1 ? "" : "s", join(missing, ", "));
  }
}

Binding bind_input(const onnx::Port& port, const Value& value, Device device) {
  const ValueInfo& info = port.info;
  const auto* tensor = std::get_if<Tensor>(&value);
  const auto* sequence = std::get_if<Sequence>(&value);
  const bool is_empty = info.is_optional && std::holds_alternative<std::monostate>(value);
  if (info.key_dtype && !is_empty) {
    check_maps(info, value);
  } else if (tensor != nullptr && !info.is_sequence) {
    check_tensor(port, *tensor, device);
  } else if (sequence != nullptr && info.is_sequence) {
    for (const Tensor& element : *sequence) check_tensor(port, element, device);
  } else if (!is_empty) {
    fail(ErrorCode::InvalidArgument, "the input {} must be a {}", quote(info.name),
         info.is_sequence ? "sequence of tensors" : "tensor");
  }
  return {port.slot, {value, SlotValue::Kind::Data, declared_fixed_axes(info)}};
}

}  // namespace subito::engine
