#include "engine/execute/interpreter.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/dtype.h"
#include "base/error.h"
#include "base/overloaded.h"
#include "engine/compile/tracer.h"
#include "engine/host_ops/host_node.h"
#include "engine/host_ops/registry.h"
#include "engine/plan/string_table.h"

namespace subito::engine {
namespace {

using Kind = Command::Kind;

bool stays_on_gpu(const OutputRequest& request) {
  return (request.into ? request.into->device() : request.device).kind != DeviceKind::Cpu;
}

/// A custom kernel does so even if it works on the GPU.
bool reads_elements(const Command& command) {
  if (command.kind != Kind::Host) return command.kind == Kind::Lower;
  return command.node->kernel || !only_moves_tensors(*command.node);
}

/// The clock is read only for an observer.
Observer::Clock::time_point now(const Observer* observer) {
  return observer != nullptr ? Observer::Clock::now() : Observer::Clock::time_point();
}

}  // namespace

/// Holds a request's values in the frame for as long as it lives.
class Interpreter::Activation {
 public:
  Activation(Interpreter& interpreter, const Plan& plan, Observer* observer)
      : interpreter_(interpreter) {
    interpreter.frame_.begin(plan, observer);
    interpreter.plan_ = &plan;
  }
  Activation(const Activation&) = delete;
  Activation& operator=(const Activation&) = delete;
  ~Activation() {
    interpreter_.frame_.clear();
    interpreter_.plan_ = nullptr;
    interpreter_.outputs_ = nullptr;
    interpreter_.stop_ = {};
    interpreter_.frame_.context().cancel_on({});
    interpreter_.tuning_ = nullptr;
  }

 private:
  Interpreter& interpreter_;
};

std::vector<Value> Interpreter::run(const Plan& plan, std::span<const Binding> inputs,
                                    std::span<const OutputRequest> requests,
                                    const RunOptions& options, Observer* observer) {
  has_run_since_trim_ = true;
  may_have_written_ = false;
  const Activation activation(*this, plan, observer);
  for (const Binding& input : inputs) frame_.set(input.slot, input.held);
  OutputBinding outputs(plan.main, requests, frame_, may_have_written_);
  if (observer != nullptr) observer->on_start(frame_);
  outputs_ = &outputs;
  stop_ = options.stop;
  frame_.context().cancel_on(stop_);
  tuning_ = options.tune ? &options.tuning_progress : nullptr;
  std::vector<Value> values;
  try {
    execute(plan.main);
    frame_.work_for(nullptr);
    values = outputs.finish();
  } catch (...) {
    // Pending work may still write the caller's memory. If it failed, that is the first cause.
    frame_.context().synchronize();
    throw;
  }
  if (options.synchronize || !std::ranges::all_of(requests, stays_on_gpu)) {
    if (frame_.device().kind != DeviceKind::Cpu)
      frame_.report(Observer::Movement::Wait, 0, kOmitted);
    frame_.context().synchronize();
  } else {
    frame_.context().detach();
  }
  if (observer != nullptr) observer->on_finish();
  return values;
}

bool Interpreter::trim() {
  frame_.trim();
  return std::exchange(has_run_since_trim_, false);
}

void Interpreter::prepare(const Plan& plan, std::span<const Binding> inputs, bool& took_branch,
                          Observer* observer) {
  const Activation activation(*this, plan, observer);
  for (const Binding& input : inputs) frame_.set(input.slot, input.held);
  const bool starts_with_segment = !plan.main.code.empty() && needs_segment(plan.main.code[0]);
  const VariantPtr variant =
      starts_with_segment ? find_variant(plan.main, {}, &took_branch) : nullptr;
  if (observer == nullptr) return;
  observer->on_start(frame_);
  if (variant && variant->bind(frame_, symbols_))
    observer->on_segment(plan.main, {}, variant, symbols_);
}

void Interpreter::rehearse(const Plan& plan, std::span<const Binding> inputs) {
  const Activation activation(*this, plan, nullptr);
  for (const auto& [slot, held] : inputs) {
    const Tensor& tensor = as_tensor(held.value);
    if (tensor.dtype() == DType::String) return;
    frame_.set(slot, {dry_run_->input_like(tensor), SlotValue::Kind::Data, held.fixed_axes});
  }
  execute(plan.main);
}

void Interpreter::pass(const Block& body, std::vector<SlotValue> arguments) {
  ensure(body.inputs.size() == arguments.size(), "a body gets all its arguments");
  for (size_t index = 0; index < arguments.size(); ++index) {
    frame_.set(body.inputs[index], std::move(arguments[index]));
  }
}

std::optional<std::vector<TensorType>> Interpreter::infer(const Block& body,
                                                          std::vector<SlotValue> arguments) {
  // Failures of earlier work must not be taken for the body's.
  frame_.context().synchronize();
  pass(body, std::move(arguments));
  try {
    bool took_branch = false;
    return trace_types(
        {*plan_, body, {}, frame_, {}, {}, dry_run_ != nullptr ? &took_branch : nullptr},
        shared_.compiler);
  } catch (const NeedsRequest&) {
    return std::nullopt;
  } catch (const Error&) {
    // A body that does not run need not fit its arguments.
    return std::nullopt;
  }
}

std::vector<SlotValue> Interpreter::call(const Block& body, std::vector<SlotValue> arguments) {
  pass(body, std::move(arguments));
  const Command* caller = frame_.work_for(nullptr);
  execute(body);
  frame_.work_for(caller);
  std::vector<SlotValue> results;
  results.reserve(body.outputs.size());
  for (const Slot slot : body.outputs) {
    const auto life = body.lives.find(slot);
    const bool is_last_use = life != body.lives.end() && life->second.output == results.size();
    results.push_back(is_last_use ? frame_.take(slot) : frame_.get(slot));
  }
  return results;
}

void Interpreter::execute(const Block& block) {
  check_stop();
  for (Position at; at.index < block.code.size(); check_stop()) {
    frame_.work_for(&block.code[at.index]);
    at = needs_segment(block.code[at.index]) ? run_segment(block, at)
                                             : Position{interpret(block, at.index)};
  }
}

bool Interpreter::needs_segment(const Command& command) const {
  const auto is_text = [&](Slot slot) {
    const SlotValue* held = frame_.find(slot);
    return held != nullptr && std::holds_alternative<Tensor>(held->value) &&
           as_tensor(held->value).dtype() == DType::String;
  };
  switch (command.kind) {
    case Kind::Lower: return !is_cast(command) || std::ranges::none_of(command.inputs, is_text);
    case Kind::Move:
    case Kind::Branch: return plan_->deferred.contains(command.inputs[0]);
    default: return false;
  }
}

/// Returns the index of the next command.
size_t Interpreter::interpret(const Block& block, size_t index) {
  const Command& command = block.code[index];
  size_t next = index + 1;
  Observer* const observer = frame_.observer();
  const auto start = now(observer);
  if (dry_run_ != nullptr && reads_elements(command)) throw NeedsRequest{};
  try {
    HostNode node(*this, frame_, block, index);
    switch (command.kind) {
      case Kind::Lower: cast_text(node); break;
      case Kind::Host: node.run(); break;
      case Kind::Move: node.set(0, node.take(0)); break;
      case Kind::Join: next = command.target; break;
      case Kind::Branch:
        if (!as_condition(node.read(0))) next = command.target;
        break;
    }
  } catch (const Error& error) {
    throw onnx::blame(*command.node, error);
  }
  if (observer != nullptr) observer->on_interpreted(command, start);
  for (const Slot slot : command.inputs) release(block, slot, next);
  if (command.body) {
    for (const Slot slot : command.node->reads()) release(block, slot, next);
  }
  return next;
}

Position Interpreter::run_segment(const Block& block, Position position) {
  Recent* recent = recent_.find({&block, position});
  if (recent == nullptr) recent = &recent_.insert({&block, position}, {});
  const VariantPtr variant = choose(block, position, *recent);
  if (Observer* observer = frame_.observer()) {
    observer->on_segment(block, position, variant, recent->symbols);
  }
  store(block, *variant, recent->symbols, launch(block, *variant, *recent));
  return variant->next;
}

/// Leaves `recent` describing the variant that it returns.
VariantPtr Interpreter::choose(const Block& block, Position position, Recent& recent) {
  VariantPtr variant = recent.variant.lock();
  const bool is_bound = variant && variant->bind(frame_, symbols_);
  if (is_bound && symbols_ == recent.symbols) return variant;
  if (!is_bound || !variant->guards_hold(symbols_)) {
    bool took_branch = false;
    variant = find_variant(block, position, dry_run_ != nullptr ? &took_branch : nullptr);
    ensure(variant->bind(frame_, symbols_), "a variant fits the request that it was built for");
  }
  std::vector<std::vector<int64_t>> shapes;
  for (const Result& result : variant->results) {
    if (const auto* computed = std::get_if<Result::Computed>(&result.how)) {
      shapes.push_back(ir::evaluate(computed->type.shape, symbols_));
    }
  }
  recent = {variant, symbols_, std::move(shapes)};
  return variant;
}

VariantPtr Interpreter::find_variant(const Block& block, Position position, bool* took_branch) {
  const auto fits = [&](const Variant& variant) {
    return variant.bind(frame_, symbols_) && variant.guards_hold(symbols_);
  };
  return block.variants->find_or_build(position, fits, [&](std::span<const VariantPtr> earlier) {
    if (dry_run_ != nullptr && earlier.size() >= kMostRehearsedVariants) throw NeedsRequest{};
    const auto start = now(frame_.observer());
    // Names are trusted until a first variant has failed. After that, guards find what is equal.
    VariantPtr variant = build_variant(
        {*plan_, block, position, frame_, earlier, earlier.empty() ? equal_names() : Equalities(),
         took_branch, dry_run_ != nullptr},
        shared_.compiler);
    ++(earlier.empty() ? shared_.counters.programs_built : shared_.counters.variants_built);
    if (Observer* observer = frame_.observer())
      observer->on_compiled(block.code[position.index], start);
    return variant;
  });
}

/// Unites the axes of different inputs that have one name and, in this request, one size.
Equalities Interpreter::equal_names() const {
  Equalities equalities;
  std::map<std::pair<std::string_view, int64_t>, Equalities::Key> first_axes;
  for (const onnx::Port& port : shared_.model.graph.inputs) {
    const SlotValue* held = frame_.find(port.slot);
    const Tensor* tensor = held != nullptr ? std::get_if<Tensor>(&held->value) : nullptr;
    if (tensor == nullptr || !port.info.shape) continue;
    std::set<std::string_view> seen;
    for (int axis = 0; axis < std::ssize(*port.info.shape); ++axis) {
      const auto* name = std::get_if<std::string>(&(*port.info.shape)[axis]);
      if (name == nullptr || onnx::is_placeholder(*name) || !seen.insert(*name).second) continue;
      const Equalities::Key key(port.slot, axis);
      equalities.unite(first_axes.try_emplace({*name, tensor->shape()[axis]}, key).first->second,
                       key);
    }
  }
  return equalities;
}

/// Returns the computed results.
std::vector<Tensor> Interpreter::launch(const Block& block, const Variant& variant,
                                        const Recent& recent) {
  if (!variant.program) return {};
  if (dry_run_ != nullptr) return placeholder_results(variant, recent);
  std::vector<Tensor> inputs;
  inputs.reserve(variant.feeds.size());
  for (const Feed& feed : variant.feeds) inputs.push_back(fetch(block, feed, variant.next.index));
  StringTable strings;
  strings.encode(inputs);

  std::vector<Tensor> outputs;
  std::vector<size_t> texts;
  outputs.reserve(recent.shapes.size());
  for (const Result& result : variant.results) {
    const auto* computed = std::get_if<Result::Computed>(&result.how);
    if (computed == nullptr) continue;
    const std::vector<int64_t>& shape = recent.shapes[outputs.size()];
    std::optional<Tensor> placed;
    if (computed->is_text) {
      texts.push_back(outputs.size());
    } else if (result.slots.size() == 1) {
      placed = outputs_->place(result.slots[0], variant.next.index, computed->type.dtype, shape,
                               computed->replaces);
    }
    outputs.push_back(placed ? std::move(*placed) : frame_.allocate(computed->type.dtype, shape));
  }
  const auto symbols = std::span(recent.symbols).first(variant.program_symbol_count);
  if (tuning_ != nullptr) frame_.context().tune(*variant.program, symbols, *tuning_, stop_);
  if (frame_.observer() != nullptr) report_transfers(variant, inputs, outputs);
  frame_.context().run(variant.program, symbols, inputs, outputs);
  for (const size_t index : texts) outputs[index] = strings.decode(frame_.read(outputs[index]));
  return outputs;
}

std::vector<Tensor> Interpreter::placeholder_results(const Variant& variant, const Recent& recent) {
  std::vector<Tensor> results;
  for (const Result& result : variant.results) {
    const auto* computed = std::get_if<Result::Computed>(&result.how);
    if (computed == nullptr) continue;
    if (computed->is_text) throw NeedsRequest{};
    results.push_back(computed->example
                          ? DryRun::holding(*computed->example)
                          : frame_.allocate(computed->type.dtype, recent.shapes[results.size()]));
  }
  return results;
}

/// A GPU's context moves the host tensors of a program by itself.
void Interpreter::report_transfers(const Variant& variant, std::span<const Tensor> inputs,
                                   std::span<const Tensor> outputs) {
  if (frame_.device().kind == DeviceKind::Cpu) return;
  const auto report = [&](Observer::Movement kind, const Tensor& tensor, Slot slot) {
    if (on_host(tensor) && tensor.size() > 0) frame_.report(kind, tensor.byte_size(), slot);
  };
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Slot* slot = std::get_if<Slot>(&variant.feeds[index]);
    report(Observer::Movement::Upload, inputs[index], slot != nullptr ? *slot : kOmitted);
  }
  // Only an output of the model is computed straight to the host.
  const Command* segment = frame_.work_for(nullptr);
  auto output = outputs.begin();
  for (const Result& result : variant.results) {
    if (!std::holds_alternative<Result::Computed>(result.how)) continue;
    report(Observer::Movement::Download, *output++, result.slots[0]);
  }
  frame_.work_for(segment);
}

Tensor Interpreter::fetch(const Block& block, const Feed& feed, size_t next) {
  if (const Seed* seed = std::get_if<Seed>(&feed)) {
    return scalar_tensor(shared_.seeds.next(*seed->node));
  }
  const Slot slot = std::get<Slot>(feed);
  if (!block.is_dead(slot, next)) frame_.make_resident(slot);
  const Tensor& tensor = frame_.tensor(slot);
  // Kernels need aligned inputs, which a weight in a mapped file need not be.
  const size_t alignment = std::min(element_size(tensor.dtype()), sizeof(int64_t));
  return reinterpret_cast<uintptr_t>(tensor.data()) % alignment == 0 ? tensor
                                                                     : frame_.clone(tensor);
}

void Interpreter::store(const Block& block, const Variant& variant,
                        std::span<const int64_t> symbols, std::vector<Tensor> computed) {
  auto next_computed = computed.begin();
  std::vector<SlotValue> values;
  values.reserve(variant.results.size());
  for (const Result& result : variant.results) {
    const auto held = [&](Tensor tensor, SlotValue::Kind kind) {
      return SlotValue{std::move(tensor), kind, result.fixed_axes, result.fixed_elements};
    };
    values.push_back(std::visit(
        Overloaded{
            [&](const Result::Computed&) {
              return held(std::move(*next_computed++), SlotValue::Kind::Data);
            },
            [&](const Result::Sizes& sizes) {
              return held(
                  make_tensor(sizes.dtype, sizes.shape, ir::evaluate(sizes.elements, symbols)),
                  SlotValue::Kind::Sizes);
            },
            [&](const Result::Alias& alias) { return frame_.get(alias.slot); },
            [&](const Tensor& constant) { return held(constant, SlotValue::Kind::Constant); },
        },
        result.how));
  }
  for (const Source& source : variant.sources) {
    const Slot scratch = source.slot - plan_->first_scratch;
    if (scratch >= 0 && scratch < Plan::kScratchSlots) frame_.take(source.slot);
    release(block, source.slot, variant.next.index);
  }
  for (size_t index = 0; index < values.size(); ++index) {
    const std::span<const Slot> slots = variant.results[index].slots;
    for (const Slot slot : slots.subspan(1)) frame_.set(slot, values[index]);
    frame_.set(slots[0], std::move(values[index]));
  }
}

void Interpreter::release(const Block& block, Slot slot, size_t next) {
  if (block.is_dead(slot, next) && frame_.find(slot) != nullptr) frame_.take(slot);
}

void Interpreter::check_stop() const {
  if (dry_run_ != nullptr) dry_run_->count_step();
  if (stop_.stop_requested()) fail(ErrorCode::Cancelled, "the run was cancelled");
}

}  // namespace subito::engine
