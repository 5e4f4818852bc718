#include "cuda/codegen/extremes.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "base/checked.h"
#include "cuda/codegen/planner.h"
#include "ir/region_code.h"

namespace subito::cuda {
namespace {

using ir::Fn;
using ir::Instruction;

// A slot is a minimum and a maximum. A page has all the copies of its slots.
constexpr int64_t kSlotsPerPage = kExtremePitch / 2;
constexpr int64_t kPage = int64_t{kExtremeCopies} * kExtremePitch;

std::optional<Fn> extreme_of(const Instruction& instruction) {
  const auto* fold = std::get_if<Instruction::Reduce>(&instruction.what);
  const bool is_extreme = fold != nullptr && (fold->fn == Fn::Min || fold->fn == Fn::Max);
  return is_extreme && instruction.dtype == DType::Float32 ? std::optional(fold->fn) : std::nullopt;
}

/// Puts `count` literals before the code.
void make_room(ir::Region& region, int count) {
  std::vector<int> positions(region.code.size());
  std::iota(positions.begin(), positions.end(), count);
  for (Instruction& instruction : region.code) ir::renumber(instruction, positions);
  for (ir::Store& store : region.stores) ir::renumber(store, positions);
  region.code.insert(region.code.begin(), count, {Instruction::Literal{}});
}

class ExtremeFinder {
 public:
  explicit ExtremeFinder(ir::Schedule& schedule)
      : schedule_(schedule), writers_(schedule.buffers.size()), readers_(writers_.size()) {
    for (ir::Step& step : schedule.steps) {
      for (const int buffer : ir::buffers_written(step)) writers_[buffer].push_back(&step);
      for (const int buffer : ir::buffers_read(step)) ++readers_[buffer];
    }
  }

  void run() {
    for (ir::Step& step : schedule_.steps) take_folds(step);
    if (slots_ == 0) return;
    std::erase_if(schedule_.steps,
                  [](const ir::Step& step) { return !step.result && step.region.stores.empty(); });
    schedule_.buffers.push_back({ir::Buffer::Kind::Temporary, DType::Float32, floats()});
    schedule_.steps.insert(schedule_.steps.begin(), reset());
  }

 private:
  /// A value of a step.
  struct Source {
    ir::Step* step;
    int value;
  };

  int extremes() const { return static_cast<int>(writers_.size()); }
  int64_t floats() const { return ceil_div(slots_, kSlotsPerPage) * kPage; }

  /// Whether the region's points meet each element of the buffer once.
  bool covers(const ir::Region& region, const ir::Access& access) const {
    ir::Shape moving;
    for (size_t axis = 0; axis < region.shape.size(); ++axis) {
      if (access.at.strides[axis] != 0)
        moving.push_back(region.shape[axis]);
      else if (region.shape[axis] != 1 && (region.reduced >> axis & 1) == 0)
        return false;
    }
    // Without a hole, each stride is another's times its size, or 1.
    ir::Dim reach = 1;
    for (size_t found = 0; found < moving.size(); ++found) {
      for (size_t axis = 0; axis < region.shape.size(); ++axis) {
        if (access.at.strides[axis] == reach) reach *= region.shape[axis];
      }
    }
    const ir::Buffer& buffer = schedule_.buffers[access.buffer];
    return access.lookups.empty() && access.at.offset == 0 && buffer.dtype == DType::Float32 &&
           reach == buffer.elements && ir::product(moving) == reach;
  }

  /// The earliest value whose extreme over all points is this one's.
  Source earliest(Source source, Fn fn) const {
    const ir::Region& region = source.step->region;
    const Instruction& instruction = region.code[source.value];
    if (extreme_of(instruction) == fn) return earliest({source.step, instruction.operands[0]}, fn);
    const auto* load = std::get_if<ir::Access>(&instruction.what);
    if (load == nullptr || load->buffer == extremes() || !covers(region, *load) ||
        writers_[load->buffer].size() != 1)
      return source;
    ir::Step* const writer = writers_[load->buffer][0];
    const auto writes_it = [&](const ir::Store& store) { return store.to.buffer == load->buffer; };
    const auto store = std::ranges::find_if(writer->region.stores, writes_it);
    // The GEMVs of packed weights are planned from their one store.
    if (store == writer->region.stores.end() || writer->copies_input ||
        !covers(writer->region, store->to) ||
        std::holds_alternative<ir::QuantizedMatMul>(writer->anchor)) {
      return source;
    }
    return earliest({writer, store->value}, fn);
  }

  /// If a step folds all its points to extremes that others can find, it folds their finds instead.
  void take_folds(ir::Step& step) {
    ir::Region& region = step.region;
    if (region.reduced == 0 || region.reduced + 1 != 1U << region.shape.size()) return;
    std::vector<std::pair<int, Source>> folds;
    for (int i = 0; i < std::ssize(region.code); ++i) {
      if (!std::holds_alternative<Instruction::Reduce>(region.code[i].what)) continue;
      const std::optional<Fn> fn = extreme_of(region.code[i]);
      if (!fn || folds.emplace_back(i, earliest({&step, i}, *fn)).second.step == &step) return;
    }
    const ir::Shape still(region.shape.size(), 0);
    if (std::ranges::any_of(region.stores,
                            [&](const ir::Store& it) { return it.to.at.strides != still; }))
      return;
    const std::vector<int> read = ir::buffers_read(step);
    const int count = static_cast<int>(folds.size());
    make_room(region, count);
    ir::Shape along_copies = still;
    along_copies.back() = kExtremePitch;
    for (int load = 0; const auto& [index, source] : folds) {
      Instruction& fold = region.code[index + count];
      const Fn fn = extreme_of(fold).value();
      const int64_t element =
          slots_ / kSlotsPerPage * kPage + slots_ % kSlotsPerPage * 2 + (fn == Fn::Max ? 1 : 0);
      ++slots_;
      ir::Region& producer = source.step->region;
      const ir::Access to{extremes(), {element, ir::Shape(producer.shape.size(), 0)}};
      producer.stores.push_back({source.value, to, fn});
      region.code[load] = {ir::Access{extremes(), {element, along_copies}}, DType::Float32};
      fold.operands = {load++};
    }
    region.shape.assign(region.shape.size(), 1);
    region.shape.back() = kExtremeCopies;
    simplify(step, read, step);
  }

  /// Drops what a step no longer needs, and then the stores that only it had `read`.
  void simplify(ir::Step& step, const std::vector<int>& read, ir::Step& heir) {
    ir::drop_dead_code(step.region);
    if (step.region.stores.empty()) absorb_origins(heir, step);
    const std::vector<int> still_read =
        step.region.stores.empty() ? std::vector<int>() : ir::buffers_read(step);
    for (const int buffer : read) {
      if (buffer == extremes() || std::ranges::count(still_read, buffer) > 0 ||
          --readers_[buffer] > 0 || schedule_.buffers[buffer].kind != ir::Buffer::Kind::Temporary) {
        continue;
      }
      for (ir::Step* writer : writers_[buffer]) {
        if (writer->result) continue;
        const std::vector<int> its_reads = ir::buffers_read(*writer);
        std::erase_if(writer->region.stores,
                      [&](const ir::Store& it) { return it.to.buffer == buffer; });
        simplify(*writer, its_reads, heir);
      }
    }
  }

  /// Even elements are minima.
  ir::Step reset() const {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    ir::Region region{.shape = {floats() / 2, 2}};
    region.code = {{ir::Affine{0, {0, 1}}, DType::Int64},
                   {ir::Cast{DType::Bool}, DType::Bool, {0}},
                   {Instruction::Literal{.real = -kInfinity}},
                   {Instruction::Literal{.real = kInfinity}},
                   {Fn::Select, DType::Float32, {1, 2, 3}}};
    region.stores = {{4, {extremes(), {0, {2, 1}}}}};
    return {.region = std::move(region)};
  }

  ir::Schedule& schedule_;
  std::vector<std::vector<ir::Step*>> writers_;  ///< By buffer.
  std::vector<int> readers_;
  int64_t slots_ = 0;
};

}  // namespace

void find_extremes_in_producers(ir::Schedule& schedule) {
  const auto folds_to_extreme = [](const ir::Step& step) {
    return std::ranges::any_of(step.region.code,
                               [](const Instruction& it) { return extreme_of(it).has_value(); }) &&
           step.region.reduced + 1 == 1U << step.region.shape.size();
  };
  if (std::ranges::any_of(schedule.steps, folds_to_extreme)) ExtremeFinder(schedule).run();
}

}  // namespace subito::cuda
