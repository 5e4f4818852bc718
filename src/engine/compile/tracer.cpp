#include "engine/compile/tracer.h"

#include <algorithm>
#include <unordered_set>

#include "base/arena.h"
#include "engine/compile/example_values.h"
#include "engine/compile/in_place.h"
#include "engine/compile/node_importer.h"
#include "engine/plan/string_table.h"
#include "ir/subgraph.h"

namespace subito::engine {
namespace {

using Kind = Command::Kind;

/// One round of substitution may expose another. More than a few do not pay for the lowering.
constexpr int kMaxTraces = 3;

uint64_t constant_mask(std::span<const ir::Dim> dims) {
  uint64_t mask = 0;
  for (size_t index = 0; index < std::min<size_t>(dims.size(), 64); ++index) {
    if (dims[index].is_constant()) mask |= uint64_t{1} << index;
  }
  return mask;
}

class Tracer {
 public:
  Tracer(const TraceStart& start, GraphCompiler& compiler)
      : start_(start),
        compiler_(compiler),
        binder_(start.frame, graph_, start.equalities, start.earlier),
        resolver_(graph_, compiler, binder_, start.at_load()),
        at_(start.position) {}

  void trace() {
    while (at_.index < start_.block.code.size() && advance()) {
    }
  }

  bool learn(Equalities& equalities) const { return binder_.learn(equalities); }

  VariantPtr compile() {
    auto variant = std::make_shared<Variant>();
    variant->next = at_;
    variant->program_symbol_count = graph_.assumptions().examples().size();
    const std::vector<ir::Value> computed = collect_results(variant->results);
    variant->sources = binder_.sources();
    variant->symbol_count = graph_.assumptions().examples().size();
    // A copy leaves out the inputs that gave only their sizes, so those are never uploaded.
    ir::Graph graph;
    graph.assumptions() = std::move(graph_.assumptions());
    for (const ir::Value input : ir::extract(computed, graph)) {
      variant->feeds.push_back(binder_.feed(input));
    }
    if (!computed.empty()) variant->program = compiler_.compile(graph);
    if (variant->program && &start_.block == &start_.plan.main) {
      allow_updates_in_place(start_.block, *variant);
    }
    variant->definitions = graph.assumptions().definitions();
    variant->guards = graph.assumptions().guards();
    variant->provenance =
        tracker_.resolve(inputs_with_data(), computed, graph,
                         variant->program ? std::span(variant->program->schedule().steps)
                                          : std::span<const ir::Step>());
    return variant;
  }

  std::optional<std::vector<TensorType>> output_types() {
    if (at_.index != start_.block.code.size()) return std::nullopt;
    std::vector<TensorType> types;
    for (const Slot slot : start_.block.outputs) {
      bring_in(slot);
      const auto& [value, is_text] = values_.at(slot);
      types.push_back({is_text ? DType::String : value.dtype(),
                       ir::evaluate(value.shape(), graph_.assumptions().examples())});
    }
    return types;
  }

 private:
  struct Traced {
    ir::Value value;
    bool is_text = false;
  };

  /// For each input of the graph, whether its elements were left unread.
  std::vector<bool> inputs_with_data() const {
    std::unordered_set<Slot> read;
    for (const Source& source : binder_.sources()) {
      if (source.contents || !source.elements.empty()) read.insert(source.slot);
    }
    std::vector<bool> holds_data;
    for (const ir::Value input : graph_.inputs()) {
      const Slot* slot = std::get_if<Slot>(&binder_.feed(input));
      holds_data.push_back(slot == nullptr || !read.contains(*slot));
    }
    return holds_data;
  }

  bool is_first() const { return at_ == start_.position; }

  /// Takes one command into the segment, or returns false if the segment ends before it.
  bool advance() {
    const Command& command = start_.block.code[at_.index];
    if (needs_interpreter(command)) return false;
    try {
      at_ = {take(command)};
      return true;
    } catch (const NeedsRun&) {
      return false;
    } catch (const NeedsCount& needs) {
      Slot slot = start_.plan.first_scratch;
      for (const ir::Value value : needs.values) {
        // What the node keeps of its text is text.
        const bool is_text = reads_text(command.inputs) && value.dtype() == StringTable::kDType;
        handed_on_.emplace_back(slot++, Traced{value, is_text});
      }
      at_.resumed = true;
      return false;
    } catch (const Error& error) {
      throw onnx::blame(*command.node, error);
    }
  }

  bool needs_interpreter(const Command& command) const {
    if (command.kind == Kind::Move) {
      const SlotValue* held = start_.frame.find(command.inputs[0]);
      return !values_.contains(command.inputs[0]) && held != nullptr &&
             !std::holds_alternative<Tensor>(held->value);
    }
    // Going on past the end of a branch that a run chose would compile the rest once for each.
    if (command.kind == Kind::Join) return open_branches_ == 0;
    return command.kind == Kind::Host || (is_cast(command) && reads_text(command.inputs));
  }

  /// Returns the index of the next command.
  size_t take(const Command& command) {
    for (const Slot slot : command.inputs) bring_in(slot);
    switch (command.kind) {
      case Kind::Branch: {
        const bool taken = holds(command.inputs[0]);
        tracker_.inline_branch(*command.node);
        return taken ? at_.index + 1 : command.target;
      }
      case Kind::Join: --open_branches_; return command.target;
      case Kind::Move: values_[command.outputs[0]] = values_.at(command.inputs[0]); break;
      default: lower(*command.node, is_first() && at_.resumed);
    }
    for (const Slot slot : command.outputs) {
      if (slot != kOmitted) defined_.push_back(slot);
    }
    return at_.index + 1;
  }

  bool holds(Slot slot) {
    const ir::Value condition = values_.at(slot).value;
    if (condition.dtype() != DType::Bool) {
      fail(ErrorCode::InvalidModel, "the condition is {}, not bool", to_string(condition.dtype()));
    }
    const std::optional<ir::Value> inputs[] = {condition};
    const auto flags = resolver_.dims(condition, {inputs, graph_.values().size(), !is_first()});
    if (flags.size() != 1) {
      fail(ErrorCode::InvalidArgument, "the condition must be one bool, but it has {}",
           flags.size());
    }
    ++open_branches_;
    if (start_.took_branch != nullptr) *start_.took_branch = true;
    return !graph_.assumptions().equal(flags[0], 0);
  }

  bool reads_text(std::span<const Slot> slots) const {
    return std::ranges::any_of(slots, [&](Slot slot) {
      if (const auto traced = values_.find(slot); traced != values_.end()) {
        return traced->second.is_text;
      }
      const SlotValue* held = start_.frame.find(slot);
      const Tensor* tensor = held != nullptr ? std::get_if<Tensor>(&held->value) : nullptr;
      return tensor != nullptr && tensor->dtype() == DType::String;
    });
  }

  /// Gives the slot a value in the graph, lowering the deferred nodes that it comes from.
  void bring_in(Slot wanted) {
    std::vector<Slot> stack{wanted};
    while (!stack.empty()) {
      const Slot slot = stack.back();
      const auto deferred = start_.plan.deferred.find(slot);
      if (slot == kOmitted || values_.contains(slot)) {
        stack.pop_back();
      } else if (deferred == start_.plan.deferred.end()) {
        values_.emplace(slot, from_frame(slot));
      } else if (!push_missing(deferred->second->inputs, stack)) {
        try {
          lower(*deferred->second, false);
        } catch (const Error& error) {
          throw onnx::blame(*deferred->second, error);
        }
      }
    }
  }

  bool push_missing(std::span<const Slot> slots, std::vector<Slot>& stack) const {
    const size_t before = stack.size();
    std::ranges::copy_if(slots, std::back_inserter(stack),
                         [&](Slot slot) { return slot != kOmitted && !values_.contains(slot); });
    return stack.size() > before;
  }

  Traced from_frame(Slot slot) {
    const Tensor& tensor = start_.frame.tensor(slot);
    const bool is_text = tensor.dtype() == DType::String;
    if (!is_text && start_.plan.constants.contains(slot)) return {ir::constant(graph_, tensor)};
    return {binder_.bind(slot), is_text};
  }

  void lower(const onnx::Node& node, bool resumed) {
    const bool has_text = reads_text(node.inputs);
    if (has_text && !StringTable::serves(node)) {
      fail(ErrorCode::NotImplemented, "it is not supported on strings");
    }
    std::vector<std::optional<ir::Value>> inputs;
    for (const Slot slot : node.inputs) {
      inputs.push_back(slot == kOmitted ? std::nullopt : std::optional(values_.at(slot).value));
    }
    const auto answers = resumed ? std::optional(start_.plan.first_scratch) : std::nullopt;
    tracker_.open(node, resumed);
    const std::vector<ir::Value> results =
        Importer(node, std::move(inputs), {graph_, binder_, resolver_, !is_first(), answers})
            .lower();
    tracker_.close(results);
    for (size_t index = 0; index < node.outputs.size(); ++index) {
      if (node.outputs[index] == kOmitted) continue;
      const ir::Value result = results[index];
      values_[node.outputs[index]] = {result, has_text && result.dtype() == StringTable::kDType};
    }
  }

  /// Decides how each value that is needed later gets into the frame. Returns those to compute.
  std::vector<ir::Value> collect_results(std::vector<Result>& results) {
    for (const Slot slot : defined_) {
      if (!start_.block.is_dead(slot, at_.index)) handed_on_.emplace_back(slot, values_.at(slot));
    }
    std::vector<ir::Value> computed;
    ArenaMap<size_t, size_t> indices;  // Of the results, by the id of their value.
    for (const auto& [slot, traced] : handed_on_) {
      const auto [index, is_new] = indices.emplace(traced.value.id(), results.size());
      if (is_new) {
        results.push_back(result_for(traced));
        if (std::holds_alternative<Result::Computed>(results.back().how)) {
          computed.push_back(traced.value);
        }
      }
      results[index->second].slots.push_back(slot);
    }
    return computed;
  }

  Result result_for(const Traced& traced) {
    const ir::Value value = traced.value;
    Result result{.how = Result::Computed{value.type(), traced.is_text},
                  .fixed_axes = static_cast<uint32_t>(constant_mask(value.shape()))};
    if (value.as<ir::Input>() != nullptr) {
      result.how = Result::Alias{std::get<Slot>(binder_.feed(value))};
    } else if (traced.is_text) {
      return result;
    } else if (const auto* constant = value.as<ir::Constant>()) {
      result.how = constant->tensor;
    } else if (const auto sizes = resolver_.if_sizes(value)) {
      std::vector<int64_t> shape = ir::evaluate(value.shape(), {});
      if (const auto numbers = ir::constant_shape(*sizes)) {
        result.how = make_tensor(value.dtype(), std::move(shape), *numbers);
      } else {
        result.how = Result::Sizes{value.dtype(), std::move(shape), *sizes};
        result.fixed_elements = constant_mask(*sizes);
      }
    } else if (ShapeEvaluator::is_small(value) && !ends_model()) {
      if (const std::optional<Tensor> tensor = resolver_.if_constant(value)) {
        result.how = *tensor;
      } else if (start_.dry_run && is_integer(value.dtype())) {
        std::get<Result::Computed>(result.how).example =
            example_of(value, binder_, start_.frame, compiler_);
      }
    }
    return result;
  }

  bool ends_model() const {
    return &start_.block == &start_.plan.main && at_.index == start_.block.code.size();
  }

  const TraceStart& start_;
  GraphCompiler& compiler_;
  ir::Graph graph_;
  ProvenanceTracker tracker_{graph_};
  InputBinder binder_;
  ValueResolver resolver_;
  Position at_;
  int open_branches_ = 0;
  ArenaMap<Slot, Traced> values_;
  std::vector<Slot> defined_;
  std::vector<std::pair<Slot, Traced>> handed_on_;
};

}  // namespace

VariantPtr build_variant(TraceStart start, GraphCompiler& compiler) {
  for (int traces = 1;; ++traces) {
    Tracer tracer(start, compiler);
    tracer.trace();
    if (traces == kMaxTraces || !tracer.learn(start.equalities)) return tracer.compile();
  }
}

std::optional<std::vector<TensorType>> trace_types(const TraceStart& start,
                                                   GraphCompiler& compiler) {
  Tracer tracer(start, compiler);
  tracer.trace();
  return tracer.output_types();
}

bool is_cast(const Command& command) {
  return command.kind == Kind::Lower && (command.node->is("Cast") || command.node->is("CastLike"));
}

}  // namespace subito::engine
