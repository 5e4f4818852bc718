#include "subito/check.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "base/dtype.h"
#include "base/error.h"
#include "engine/host_ops/registry.h"
#include "session/backends.h"
#include "session/boundary.h"
#include "session/load.h"

namespace subito {
namespace {

using onnx::Slot;
using Problem = std::optional<std::string>;

bool is_finite(double number) { return std::isfinite(number); }

Sequence tensors_of(const Value& value) {
  if (const auto* tensor = std::get_if<Tensor>(&value)) return {*tensor};
  if (const auto* maps = std::get_if<MapSequence>(&value)) {
    Sequence values;
    for (const Map& map : *maps) values.push_back(map.values);
    return values;
  }
  return std::holds_alternative<Sequence>(value) ? std::get<Sequence>(value) : Sequence();
}

/// How bad a value is: 0 if all is finite, 1 if it has an infinity, 2 if it has a NaN.
int non_finite_grade(const Value& value) {
  int grade = 0;
  for (const Tensor& tensor : tensors_of(value)) {
    if (!is_float(tensor.dtype())) continue;
    for (const double number : to_doubles(tensor)) {
      if (!is_finite(number)) grade = std::max(grade, std::isnan(number) ? 2 : 1);
    }
  }
  return grade;
}

Problem compare_floats(const Tensor& actual, const Tensor& expected, double tolerance) {
  const std::vector<double> found = to_doubles(actual);
  const std::vector<double> wanted = to_doubles(expected);
  double largest = 0;
  double furthest = 0;
  for (size_t i = 0; i < found.size(); ++i) {
    if (is_finite(found[i]) && is_finite(wanted[i])) {
      largest = std::max(largest, std::fabs(wanted[i]));
      furthest = std::max(furthest, std::fabs(found[i] - wanted[i]));
    } else if (found[i] != wanted[i] && !(std::isnan(found[i]) && std::isnan(wanted[i]))) {
      return fmt::format("has {:.6g} where the CPU has {:.6g}", found[i], wanted[i]);
    }
  }
  if (furthest <= tolerance * largest) return std::nullopt;
  return fmt::format("differs by {:.3g} where the largest value is {:.3g}", furthest, largest);
}

Problem compare(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) {
    return fmt::format("is {}{} where the CPU has {}{}", to_string(actual.dtype()),
                       to_string(actual.shape()), to_string(expected.dtype()),
                       to_string(expected.shape()));
  }
  if (is_float(actual.dtype())) return compare_floats(actual, expected, tolerance);
  const bool same =
      actual.dtype() == DType::String
          ? std::ranges::equal(actual.values<std::string>(), expected.values<std::string>())
          : to_ints(actual) == to_ints(expected);
  return same ? std::nullopt : Problem("differs from the CPU's");
}

class Checker {
 public:
  Checker(const onnx::Model& model, const Inputs& inputs, const SessionOptions& options,
          std::optional<double> tolerance)
      : graph_(model.graph),
        names_(model.names),
        inputs_(Ports(model).bind(inputs, Device::cpu())),
        tested_(model, options, make_backend),
        reference_(model,
                   {.device = DeviceKind::Cpu,
                    .optimization = Optimization::None,
                    .threads = options.threads},
                   make_backend) {
    for (size_t index = 0; index < graph_.nodes.size(); ++index) {
      for (const Slot slot : graph_.nodes[index].outputs) {
        if (slot != onnx::kOmitted) producers_[slot] = index;
      }
    }
    const bool rounds = tested_.device().kind == DeviceKind::Cuda && options.cuda.use_tf32;
    const bool is_half = options.precision == Precision::Fp16;
    tolerance_ = tolerance.value_or(options.precision == Precision::Bf16 ? 1e-1
                                    : is_half || rounds                  ? 2e-2
                                                                         : 1e-3);
    has_own_tolerance_ = tolerance.has_value();
  }

  std::optional<Discrepancy> run() {
    std::optional<Discrepancy> found = compare_after(graph_.nodes.size());
    if (!found) return find_non_finite();
    // Asking for every value at once would undo the fusions under test, so search by halves.
    for (size_t good = 0, bad = graph_.nodes.size(); bad - good > 1;) {
      const size_t middle = (good + bad) / 2;
      if (std::optional<Discrepancy> earlier = compare_after(middle)) {
        found = std::move(earlier);
        bad = middle;
      } else {
        good = middle;
      }
    }
    return found;
  }

 private:
  std::vector<Value> compute(engine::Engine& engine, const std::vector<Slot>& slots) {
    return engine.run(inputs_, slots, std::vector<OutputRequest>(slots.size()), {});
  }

  /// The values of the first `count` nodes that the model's outputs need, in the nodes' order.
  std::vector<Slot> frontier(size_t count) const {
    std::unordered_set<Slot> needed;
    for (const onnx::Port& output : graph_.outputs) needed.insert(output.slot);
    const auto is_needed = [&](Slot slot) { return needed.contains(slot); };
    for (const onnx::Node& node : graph_.nodes | std::views::drop(count) | std::views::reverse) {
      if (std::ranges::none_of(node.outputs, is_needed)) continue;
      for (const Slot slot : node.reads()) needed.insert(slot);
    }
    std::vector<Slot> slots;
    for (const onnx::Node& node : graph_.nodes | std::views::take(count)) {
      std::ranges::copy_if(node.outputs, std::back_inserter(slots), is_needed);
    }
    return slots;
  }

  double tolerance_for(DType dtype) const {
    if (has_own_tolerance_ || bit_width(dtype) > 16) return tolerance_;
    return std::max(tolerance_, dtype == DType::Float16 ? 2e-2 : 1e-1);
  }

  std::optional<Discrepancy> compare_after(size_t count) {
    const std::vector<Slot> slots = frontier(count);
    const std::vector<Value> actual = compute(tested_, slots);
    const std::vector<Value> expected = compute(reference_, slots);
    for (size_t index = 0; index < slots.size(); ++index) {
      const Sequence found = tensors_of(actual[index]);
      const Sequence wanted = tensors_of(expected[index]);
      Problem problem;
      if (found.size() != wanted.size()) {
        problem = fmt::format("has {} tensors where the CPU has {}", found.size(), wanted.size());
      }
      for (size_t i = 0; !problem && i < found.size(); ++i) {
        problem = compare(found[i], wanted[i], tolerance_for(wanted[i].dtype()));
      }
      if (problem) return at(slots[index], *problem);
    }
    return std::nullopt;
  }

  /// Follows the worst value back from the outputs, so that a mask of infinities is not blamed for
  /// a NaN that began elsewhere.
  std::optional<Discrepancy> find_non_finite() {
    const std::vector<Slot> outputs = frontier(graph_.nodes.size());
    if (std::ranges::none_of(compute(reference_, outputs), non_finite_grade)) return std::nullopt;
    const std::unordered_map<Slot, int> grades = grade_all();
    const auto grade = [&](Slot slot) { return grades.contains(slot) ? grades.at(slot) : 0; };
    for (Slot slot = std::ranges::max(outputs, {}, grade);;) {
      const std::vector<Slot> reads = graph_.nodes[producers_.at(slot)].reads();
      const auto worst = std::ranges::max_element(reads, {}, grade);
      if (worst == reads.end() || grade(*worst) == 0) {
        return at(slot, fmt::format("has {}, on the CPU too",
                                    grade(slot) == 2 ? "a NaN" : "an infinity"));
      }
      slot = *worst;
    }
  }

  std::unordered_map<Slot, int> grade_all() {
    std::vector<Slot> slots = frontier(graph_.nodes.size());
    std::unordered_set<Slot> seen(slots.begin(), slots.end());
    for (size_t next = 0; next < slots.size(); ++next) {
      for (const Slot slot : graph_.nodes[producers_.at(slots[next])].reads()) {
        if (producers_.contains(slot) && seen.insert(slot).second) slots.push_back(slot);
      }
    }
    const std::vector<Value> values = compute(reference_, slots);
    std::unordered_map<Slot, int> grades;
    for (size_t index = 0; index < slots.size(); ++index) {
      grades[slots[index]] = non_finite_grade(values[index]);
    }
    return grades;
  }

  Discrepancy at(Slot slot, std::string problem) const {
    const onnx::Node& node = graph_.nodes[producers_.at(slot)];
    return {node.op_type, node.name, names_[slot], std::move(problem)};
  }

  const onnx::Graph& graph_;
  const std::vector<std::string>& names_;
  std::vector<engine::Binding> inputs_;
  engine::Engine tested_;
  engine::Engine reference_;
  std::unordered_map<Slot, size_t> producers_;
  double tolerance_;
  bool has_own_tolerance_;
};

}  // namespace

std::optional<Discrepancy> check(const std::filesystem::path& model, const Inputs& inputs,
                                 const SessionOptions& options, std::optional<double> tolerance) {
  return reporting_out_of_memory([&] {
    SessionOptions seeded = options;
    seeded.seed = options.seed.value_or(0);
    const onnx::Model read = load_model(onnx::ModelFile(model), seeded);
    return Checker(read, inputs, options, tolerance).run();
  });
}

}  // namespace subito
