#include "engine/compile/node_importer.h"

#include <algorithm>

#include "onnx/limits.h"
#include "onnx/ops/registry.h"

namespace subito::engine {
namespace {

ir::Value with_short_sizes(ir::Value value) {
  ir::Assumptions& assume = value.graph().assumptions();
  const auto is_short = [&](const ir::Dim& size) { return assume.shorten(size) == size; };
  if (std::ranges::all_of(value.shape(), is_short)) return value;
  ir::View renamed = whole_view(value);
  for (ir::View::Axis& axis : renamed.axes) axis.size = assume.shorten(axis.size);
  return value.graph().add(renamed, {value});
}

}  // namespace

Importer::Importer(const onnx::Node& node, std::vector<std::optional<ir::Value>> inputs,
                   Segment segment)
    : node_(node),
      inputs_(std::move(inputs)),
      segment_(segment),
      asker_{inputs_, segment.graph.values().size(), segment.can_wait} {}

std::vector<ir::Value> Importer::lower() {
  std::vector<ir::Value> results =
      onnx::find_operator(node_.domain, node_.op_type)->lower(*this).values;
  for (size_t index = 0; index < output_count(); ++index) {
    if (!has_output(index)) continue;
    if (index >= results.size() || results[index] == ir::Value()) {
      fail(ErrorCode::NotImplemented, "its output {} is not supported", index);
    }
    if (results[index].shape().size() > onnx::kMaxRank) {
      fail(ErrorCode::NotImplemented, "its result has {} axes, and the limit is {}",
           results[index].rank(), onnx::kMaxRank);
    }
    results[index] = with_short_sizes(results[index]);
  }
  return results;
}

ir::Value Importer::input(size_t index) {
  if (!has_input(index)) fail(ErrorCode::InvalidModel, "its input {} is missing", index);
  return *inputs_[index];
}

std::vector<int64_t> Importer::ints(ir::Value value) {
  std::vector<int64_t> numbers;
  for (const ir::Dim& dim : dims(value)) numbers.push_back(assume().fix(dim));
  return numbers;
}

Importer::ReadBack Importer::read_back(ir::Value count, const std::vector<ir::Value>& keep) {
  ensure(keep.size() < Plan::kScratchSlots, "a node keeps few values across a read-back");
  if (segment_.answers) {
    Slot slot = *segment_.answers;
    ReadBack answer{dims(segment_.binder.bind(slot)).at(0), {}};
    while (answer.kept.size() < keep.size()) answer.kept.push_back(segment_.binder.bind(++slot));
    return answer;
  }
  if (const auto sizes = segment_.resolver.if_sizes(count)) return {sizes->at(0), keep};
  if (const auto constant = if_constant(count)) return {to_ints(*constant).at(0), keep};
  std::vector<ir::Value> values{count};
  values.insert(values.end(), keep.begin(), keep.end());
  throw NeedsCount{std::move(values)};
}

}  // namespace subito::engine
