#include "engine/plan/provenance.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <unordered_map>

#include "base/error.h"
#include "base/overloaded.h"
#include "ir/subgraph.h"

namespace subito::engine {
namespace {

bool is_anchor(ir::Value value) {
  return std::visit([]<class T>(const T&) { return std::is_constructible_v<ir::Step::Anchor, T>; },
                    value.op());
}

bool is_reduction(ir::Value value) {
  return value.as<ir::Reduce>() || value.as<ir::Softmax>() || value.as<ir::Norm>();
}

/// A node's own name goes to its product or convolution, and not to a copy that prepares for it.
void count_namesakes(std::span<const ir::Step> steps, std::span<Provenance::Step> accounts) {
  std::unordered_map<const onnx::Node*, int> counts;
  for (const bool is_region : {false, true}) {
    for (size_t index = 0; index < steps.size(); ++index) {
      if (std::holds_alternative<std::monostate>(steps[index].anchor) != is_region) continue;
      accounts[index].earlier_namesakes = counts[accounts[index].lead]++;
    }
  }
}

}  // namespace

class ProvenanceTracker::Resolution {
 public:
  Resolution(const ProvenanceTracker& tracker, const std::vector<bool>& holds_data,
             std::span<const ir::Value> computed)
      : entries_(tracker.entries_),
        facts_(entries_.size()),
        is_read_(tracker.graph_.values().size()) {
    for (const ir::Value value : tracker.graph_.values()) note_lowered(value, holds_data);
    for (const ir::Value value : computed) is_read_[value.id()] = true;
    for (const ir::Value value : tracker.graph_.values() | std::views::reverse) {
      if (!is_read_[value.id()]) continue;
      for (const ir::Value operand : value.operands()) is_read_[operand.id()] = true;
    }
  }

  Provenance run(const ir::Graph& optimized, std::span<const ir::Step> steps) && {
    find_homes(optimized, steps);
    for (const ir::Value value : optimized.values()) {
      Facts* facts = value.as<ir::Norm>() != nullptr ? find(value.origin()) : nullptr;
      if (facts != nullptr && !facts->has_norm) facts->became = value.as<ir::Norm>();
    }
    Provenance provenance;
    for (size_t index = 0; index < entries_.size(); ++index) {
      if (const std::optional<Disposition> disposition = disposition_of(index)) {
        provenance.stepless.push_back({entries_[index].node, *disposition});
      } else if (facts_[index].home != nullptr) {
        facts_[index].home->lodgers.push_back(index);
      }
    }
    for (const ir::Remark& remark : optimized.remarks()) {
      const Facts* facts = find(remark.origin);
      if (facts == nullptr || facts->home == nullptr) continue;
      for (const size_t index : facts->home->lodgers) {
        if (facts_[index].has_anchor)
          provenance.remarks.emplace_back(entries_[index].node, remark.text);
      }
    }
    provenance.steps.reserve(steps.size());
    for (const ir::Step& step : steps) provenance.steps.push_back(account_for(step));
    count_namesakes(steps, provenance.steps);
    return provenance;
  }

 private:
  struct Facts {
    bool has_anchor = false;
    bool has_attention = false;
    bool has_reduction = false;
    bool has_norm = false;
    const ir::Norm* became = nullptr;  ///< If a pass has found a norm in it and its neighbours.
    /// The node under whose origin the steps do this one's work: itself, another, or none.
    Facts* home = nullptr;
    std::vector<size_t> lodgers;  ///< The nodes whose home this is.
  };

  Facts* find(const std::shared_ptr<const ir::Origin>& origin) {
    return origin ? &facts_[origin->position] : nullptr;
  }

  void note_lowered(ir::Value value, const std::vector<bool>& holds_data) {
    const auto* input = value.as<ir::Input>();
    is_data_.push_back(input != nullptr ? holds_data[input->index]
                                        : std::ranges::any_of(value.operands(), [&](ir::Value x) {
                                            return is_data_[x.id()];
                                          }));
    if (Facts* facts = find(value.origin())) {
      facts->has_anchor |= is_anchor(value);
      facts->has_attention |= value.as<ir::Attention>() != nullptr;
      facts->has_reduction |= is_reduction(value);
      facts->has_norm |= value.as<ir::Norm>() != nullptr;
    }
  }

  void find_homes(const ir::Graph& optimized, std::span<const ir::Step> steps) {
    for (const ir::Step& step : steps) {
      for (const auto& origin : step.origins) {
        if (Facts* facts = find(origin)) facts->home = facts;
      }
    }
    // An heir may be succeeded in its turn, so the last rewrite is settled first.
    for (const ir::ProvenanceEdge& edge : optimized.provenance_edges() | std::views::reverse) {
      Facts* from = find(edge.from);
      const Facts* to = find(edge.to);
      if (from != nullptr && to != nullptr && from->home == nullptr) from->home = to->home;
    }
  }

  /// Nothing for a node that is in steps, or that is left to the next segment.
  std::optional<Disposition> disposition_of(size_t index) {
    const Entry& entry = entries_[index];
    const Facts& facts = facts_[index];
    if (facts.home == &facts || entry.results.empty()) return std::nullopt;
    const auto all = [&](auto test) { return std::ranges::all_of(entry.results, test); };
    if (all([&](ir::Value value) { return constness_.is_constant(value); }))
      return Disposition::Folded;
    if (facts.home != nullptr) return std::nullopt;
    if (all([&](ir::Value value) { return !is_data_[value.id()]; })) return Disposition::Sizes;
    if (all([&](ir::Value value) { return !own_work(value, entry); })) return Disposition::View;
    if (all([&](ir::Value value) { return !is_read_[value.id()]; })) return Disposition::Unread;
    // It is read and costs no step. So it came to a choice of strides, or else it does nothing.
    const ir::Value work = own_work(entry.results[0], entry).value_or(entry.results[0]);
    if (work.as<ir::Concat>()) return Disposition::InPlace;
    return work.as<ir::Gather>() ? Disposition::View : Disposition::Redundant;
  }

  /// What the result is a view of, unless that was there before the node.
  static std::optional<ir::Value> own_work(ir::Value value, const Entry& entry) {
    while (value.id() >= entry.first_id && ir::is_alias(value)) value = value.operand(0);
    if (value.id() < entry.first_id || value.as<ir::Input>()) return std::nullopt;
    return value;
  }

  Provenance::Step account_for(const ir::Step& step) {
    std::vector<size_t> members;
    std::optional<size_t> lead;
    for (const auto& origin : step.origins) {
      const Facts* facts = find(origin);
      if (facts == nullptr) continue;
      members.insert(members.end(), facts->lodgers.begin(), facts->lodgers.end());
      if (!lead) lead = first_with(members, &Facts::has_anchor).value_or(facts - facts_.data());
    }
    if (!lead) return {.op_type = "Identity"};
    if (step.region.reduced != 0) lead = first_with(members, &Facts::has_reduction).value_or(*lead);

    Provenance::Step result{.lead = entries_[*lead].node,
                            .is_resumed = entries_[*lead].is_resumed,
                            .op_type = entries_[*lead].node->op_type};
    if (std::holds_alternative<ir::Attention>(step.anchor) && !facts_[*lead].has_attention) {
      result.op_type = "Attention";
    }
    for (const size_t member : members) {
      const ir::Norm* norm = facts_[member].became;
      if (norm == nullptr || step.region.reduced == 0) continue;
      result.op_type = norm->center ? "LayerNormalization" : "RMSNormalization";
    }
    std::ranges::sort(members);
    for (const size_t member : members) result.nodes.push_back(entries_[member].node);
    return result;
  }

  std::optional<size_t> first_with(const std::vector<size_t>& members, bool Facts::* fact) const {
    const auto found = std::ranges::find_if(members, [&](size_t it) { return facts_[it].*fact; });
    return found != members.end() ? std::optional(*found) : std::nullopt;
  }

  const std::vector<Entry>& entries_;
  std::vector<Facts> facts_;
  // By value of the lowered graph.
  std::vector<bool> is_data_;
  std::vector<bool> is_read_;
  ir::Constness constness_;
};

void ProvenanceTracker::open(const onnx::Node& node, bool resumed) {
  const ir::Origin& origin = origins_->emplace_back(node.op_type, node.name, entries_.size());
  entries_.push_back({&node, graph_.values().size(), resumed});
  graph_.set_origin({origins_, &origin});
}

void ProvenanceTracker::close(std::vector<ir::Value> results) {
  std::erase(results, ir::Value());
  entries_.back().results = std::move(results);
  graph_.set_origin(nullptr);
}

Provenance ProvenanceTracker::resolve(const std::vector<bool>& holds_data,
                                      std::span<const ir::Value> computed,
                                      const ir::Graph& optimized,
                                      std::span<const ir::Step> steps) const {
  Provenance provenance = Resolution(*this, holds_data, computed).run(optimized, steps);
  for (const onnx::Node* node : inlined_)
    provenance.stepless.push_back({node, Disposition::Inlined});
  return provenance;
}

std::string label_of(const onnx::Model& model, const onnx::Node& node) {
  if (!node.name.empty()) return node.name;
  const auto output =
      std::ranges::find_if(node.outputs, [](int it) { return it != onnx::kOmitted; });
  return output != node.outputs.end() ? model.names[*output] : node.op_type;
}

std::string name_of(const onnx::Model& model, const Provenance::Step& step) {
  std::string label = step.lead != nullptr ? label_of(model, *step.lead) : "copy";
  if (step.is_resumed) label += "/rest";
  return step.earlier_namesakes == 0 ? label
                                     : fmt::format("{}#{}", label, step.earlier_namesakes + 1);
}

std::string_view kind_of(const ir::Step& step) {
  const auto of_region = [&](std::monostate) -> std::string_view {
    const ir::Region& region = step.region;
    if (region.reduced != 0) return "reduction";
    if (!region.stores.empty() && !region.stores[0].to.lookups.empty()) return "scatter";
    const auto loads = [](const ir::Instruction& it) {
      return std::holds_alternative<ir::Access>(it.what);
    };
    return std::ranges::all_of(region.code, loads) ? "copy" : "pointwise";
  };
  return std::visit(Overloaded{of_region, [](const auto& anchor) { return ir::name_of(anchor); }},
                    step.anchor);
}

}  // namespace subito::engine
