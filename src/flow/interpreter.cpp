#include "flow/interpreter.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/dtype.h"
#include "base/error.h"
#include "base/overloaded.h"
#include "flow/host_node.h"
#include "flow/operators.h"
#include "flow/string_table.h"
#include "flow/tracer.h"

namespace subito::flow {
namespace {

using Kind = Instruction::Kind;

bool stays_on_gpu(const OutputRequest& request) {
  return (request.into ? request.into->device() : request.device).kind != DeviceKind::Cpu;
}

/// Exporters write these for every size that they do not know, equal or not.
bool is_placeholder(std::string_view name) {
  return name == "?" || name == "None" || name == "-1" || name == "*";
}

}  // namespace

/// Holds a request's values in the frame for as long as it lives.
class Interpreter::Activation {
 public:
  Activation(Interpreter& interpreter, const Plan& plan) : interpreter_(interpreter) {
    interpreter.frame_.begin(plan);
    interpreter.plan_ = &plan;
  }
  Activation(const Activation&) = delete;
  Activation& operator=(const Activation&) = delete;
  ~Activation() {
    interpreter_.frame_.clear();
    interpreter_.plan_ = nullptr;
    interpreter_.outputs_ = nullptr;
    interpreter_.stop_ = {};
    interpreter_.tuning_ = nullptr;
  }

 private:
  Interpreter& interpreter_;
};

std::vector<Value> Interpreter::run(const Plan& plan, std::vector<Binding> inputs,
                                    std::span<const OutputRequest> requests,
                                    const RunOptions& options) {
  const Activation activation(*this, plan);
  for (Binding& input : inputs) frame_.set(input.slot, std::move(input.held));
  Outputs outputs(plan.main, requests, frame_);
  outputs_ = &outputs;
  stop_ = options.stop;
  tuning_ = options.tune ? &options.tuning_progress : nullptr;
  std::vector<Value> values;
  try {
    execute(plan.main);
    values = outputs.finish();
  } catch (...) {
    // Pending work may still write the caller's memory. If it failed, that is the first cause.
    frame_.context().synchronize();
    throw;
  }
  if (options.synchronize || !std::ranges::all_of(requests, stays_on_gpu)) {
    frame_.context().synchronize();
  }
  return values;
}

void Interpreter::prepare(const Plan& plan, std::vector<Binding> inputs, bool& took_branch) {
  const Activation activation(*this, plan);
  for (Binding& input : inputs) frame_.set(input.slot, std::move(input.held));
  if (!plan.main.code.empty() && needs_segment(plan.main.code[0])) {
    find_variant(plan.main, {}, &took_branch);
  }
}

void Interpreter::pass(const Block& body, std::vector<Held> arguments) {
  ensure(body.inputs.size() == arguments.size(), "a body gets all its arguments");
  for (size_t index = 0; index < arguments.size(); ++index) {
    frame_.set(body.inputs[index], std::move(arguments[index]));
  }
}

std::optional<std::vector<TensorType>> Interpreter::infer(const Block& body,
                                                          std::vector<Held> arguments) {
  // Failures of earlier work must not be taken for the body's.
  frame_.context().synchronize();
  pass(body, std::move(arguments));
  try {
    return trace_types({*plan_, body, {}, frame_}, shared_.compiler);
  } catch (const NeedsRequest&) {
    return std::nullopt;
  } catch (const Error&) {
    // A body that does not run need not fit its arguments.
    return std::nullopt;
  }
}

std::vector<Held> Interpreter::call(const Block& body, std::vector<Held> arguments) {
  pass(body, std::move(arguments));
  execute(body);
  std::vector<Held> results;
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
    at = needs_segment(block.code[at.index]) ? run_segment(block, at)
                                             : Position{interpret(block, at.index)};
  }
}

bool Interpreter::needs_segment(const Instruction& instruction) const {
  const auto is_text = [&](Slot slot) {
    const Held* held = frame_.find(slot);
    return held != nullptr && std::holds_alternative<Tensor>(held->value) &&
           as_tensor(held->value).dtype() == DType::String;
  };
  switch (instruction.kind) {
    case Kind::Lower:
      return !is_cast(instruction) || std::ranges::none_of(instruction.inputs, is_text);
    case Kind::Move:
    case Kind::Branch: return plan_->deferred.contains(instruction.inputs[0]);
    default: return false;
  }
}

/// Returns the index of the next instruction.
size_t Interpreter::interpret(const Block& block, size_t index) {
  const Instruction& instruction = block.code[index];
  size_t next = index + 1;
  try {
    HostNode node(*this, block, index);
    switch (instruction.kind) {
      case Kind::Lower: cast_text(node); break;
      case Kind::Host: node.run(); break;
      case Kind::Move: node.set(0, node.take(0)); break;
      case Kind::Join: next = instruction.target; break;
      case Kind::Branch:
        if (!as_condition(node.read(0))) next = instruction.target;
        break;
    }
  } catch (const Error& error) {
    throw onnx::blame(*instruction.node, error);
  }
  for (const Slot slot : instruction.inputs) release(block, slot, next);
  if (instruction.body) {
    for (const Slot slot : instruction.node->reads()) release(block, slot, next);
  }
  return next;
}

Position Interpreter::run_segment(const Block& block, Position position) {
  Recent* recent = recent_.find({&block, position});
  if (recent == nullptr) recent = &recent_.insert({&block, position}, {});
  const VariantPtr variant = choose(block, position, *recent);
  store(block, *variant, recent->symbols, launch(block, *variant, *recent));
  return variant->next;
}

/// Leaves `recent` describing the variant that it returns.
VariantPtr Interpreter::choose(const Block& block, Position position, Recent& recent) {
  VariantPtr variant = recent.variant.lock();
  const bool is_bound = variant && variant->bind(frame_, symbols_);
  if (is_bound && symbols_ == recent.symbols) return variant;
  if (!is_bound || !variant->guards_hold(symbols_)) {
    variant = find_variant(block, position, nullptr);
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
  return block.sites->find_or_build(position, fits, [&](std::span<const VariantPtr> earlier) {
    // Names are trusted until a first variant has failed. After that, guards find what is equal.
    VariantPtr variant =
        build_variant({*plan_, block, position, frame_, earlier,
                       earlier.empty() ? equal_names() : Equalities(), took_branch},
                      shared_.compiler);
    ++(earlier.empty() ? shared_.counters.programs_built : shared_.counters.variants_built);
    return variant;
  });
}

/// Unites the axes of different inputs that have one name and, in this request, one size.
Equalities Interpreter::equal_names() const {
  Equalities equalities;
  std::map<std::pair<std::string_view, int64_t>, Equalities::Key> first_axes;
  for (const onnx::Port& port : shared_.model.graph.inputs) {
    const Held* held = frame_.find(port.slot);
    const Tensor* tensor = held != nullptr ? std::get_if<Tensor>(&held->value) : nullptr;
    if (tensor == nullptr || !port.info.shape) continue;
    std::set<std::string_view> seen;
    for (int axis = 0; axis < std::ssize(*port.info.shape); ++axis) {
      const auto* name = std::get_if<std::string>(&(*port.info.shape)[axis]);
      if (name == nullptr || is_placeholder(*name) || !seen.insert(*name).second) continue;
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
      placed = outputs_->place(result.slots[0], variant.next.index, computed->type.dtype, shape);
    }
    outputs.push_back(placed ? std::move(*placed) : frame_.allocate(computed->type.dtype, shape));
  }
  const auto symbols = std::span(recent.symbols).first(variant.program_symbol_count);
  if (tuning_ != nullptr) frame_.context().tune(*variant.program, symbols, *tuning_, stop_);
  frame_.context().run(variant.program, symbols, inputs, outputs);
  for (const size_t index : texts) outputs[index] = strings.decode(frame_.read(outputs[index]));
  return outputs;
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
  std::vector<Held> values;
  values.reserve(variant.results.size());
  for (const Result& result : variant.results) {
    const auto held = [&](Tensor tensor, Held::Kind kind) {
      return Held{std::move(tensor), kind, result.fixed_axes, result.fixed_elements};
    };
    values.push_back(std::visit(
        Overloaded{
            [&](const Result::Computed&) {
              return held(std::move(*next_computed++), Held::Kind::Data);
            },
            [&](const Result::Sizes& sizes) {
              return held(
                  make_tensor(sizes.dtype, sizes.shape, ir::evaluate(sizes.elements, symbols)),
                  Held::Kind::Sizes);
            },
            [&](const Result::Alias& alias) { return frame_.get(alias.slot); },
            [&](const Tensor& constant) { return held(constant, Held::Kind::Constant); },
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
  if (stop_.stop_requested()) fail(ErrorCode::Cancelled, "the run was cancelled");
}

}  // namespace subito::flow
