#include "runtime/memory_plan.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "base/checked.h"

namespace subito {
namespace {

/// Packing takes the square of the number of buffers that are live together. Past this many, the
/// others go in reuse slots.
constexpr size_t kMostPacked = 128;

struct Candidate {
  int buffer = 0;
  size_t first_step = 0;
  size_t last_step = 0;
  ir::Dim bytes;
  int64_t typical_bytes = 0;
  int64_t typical_offset = -1;
  std::vector<size_t> neighbours;  ///< Those that are live at the same time.
};

int64_t aligned(int64_t bytes) {
  return checked_mul(ceil_div(std::max<int64_t>(bytes, 0), MemoryPlan::kAlignment),
                     MemoryPlan::kAlignment);
}

/// The size at the examples that the schedule was built for. Only its rank among others matters.
int64_t typical(const ir::Dim& bytes, std::span<const int64_t> examples) {
  return std::max(aligned(bytes.evaluate(examples)), MemoryPlan::kAlignment);
}

/// By buffer, the first to have had its memory.
std::vector<int> find_owners(const ir::Schedule& schedule) {
  std::vector<int> owners(schedule.buffers.size());
  std::iota(owners.begin(), owners.end(), 0);
  for (const ir::Step& step : schedule.steps) {
    for (const int buffer : ir::buffers_written(step)) {
      owners[buffer] = owners[schedule.buffers[buffer].overwrites.value_or(buffer)];
    }
  }
  return owners;
}

std::vector<int> buffers_used(const ir::Step& step, std::span<const int> owners) {
  std::vector<int> buffers = ir::buffers_read(step);
  for (const int written : ir::buffers_written(step)) buffers.push_back(written);
  for (int& buffer : buffers) buffer = owners[buffer];
  return buffers;
}

struct Candidates {
  std::vector<Candidate> packed;
  std::vector<Candidate> slotted;
};

Candidates find_candidates(const ir::Schedule& schedule, std::span<const int> owners) {
  std::vector<size_t> last_step(schedule.buffers.size());
  for (size_t step = 0; step < schedule.steps.size(); ++step) {
    for (const int buffer : buffers_used(schedule.steps[step], owners)) last_step[buffer] = step;
  }
  std::vector<Candidate> candidates;
  std::vector<Candidate> slotted;
  std::vector<bool> seen(schedule.buffers.size());
  std::vector<size_t> live;
  for (size_t step = 0; step < schedule.steps.size(); ++step) {
    std::erase_if(live, [&](size_t index) { return candidates[index].last_step < step; });
    for (const int index : buffers_used(schedule.steps[step], owners)) {
      const ir::Buffer& buffer = schedule.buffers[index];
      if (buffer.kind != ir::Buffer::Kind::Temporary || seen[index]) continue;
      seen[index] = true;
      const ir::Dim bytes = buffer.bytes();
      Candidate candidate{index, step, last_step[index], bytes, typical(bytes, schedule.examples)};
      if (live.size() == kMostPacked) {
        slotted.push_back(std::move(candidate));
        continue;
      }
      for (const size_t neighbour : live)
        candidates[neighbour].neighbours.push_back(candidates.size());
      candidates.emplace_back(std::move(candidate)).neighbours = live;
      live.push_back(candidates.size() - 1);
    }
  }
  return {std::move(candidates), std::move(slotted)};
}

/// A reuse slot for each: the smallest free one that is large enough, else the largest free one.
std::vector<size_t> choose_slots(const std::vector<Candidate>& candidates) {
  std::vector<size_t> chosen;
  std::vector<int64_t> sizes;
  std::multimap<int64_t, size_t> free_by_size;
  std::multimap<size_t, size_t> taken_by_last_step;
  for (const Candidate& candidate : candidates) {
    auto taken = taken_by_last_step.begin();
    while (taken != taken_by_last_step.end() && taken->first < candidate.first_step) {
      free_by_size.emplace(sizes[taken->second], taken->second);
      taken = taken_by_last_step.erase(taken);
    }
    if (free_by_size.empty()) {
      free_by_size.emplace(0, sizes.size());
      sizes.push_back(0);
    }
    auto best = free_by_size.lower_bound(candidate.typical_bytes);
    if (best == free_by_size.end()) --best;
    const size_t slot = chosen.emplace_back(best->second);
    free_by_size.erase(best);
    sizes[slot] = std::max(sizes[slot], candidate.typical_bytes);
    taken_by_last_step.emplace(candidate.last_step, slot);
  }
  return chosen;
}

/// The lowest offset that is clear of the neighbours placed so far.
int64_t first_fit(const Candidate& candidate, const std::vector<Candidate>& all) {
  std::vector<std::pair<int64_t, int64_t>> taken;
  for (const size_t neighbour : candidate.neighbours) {
    if (all[neighbour].typical_offset >= 0) {
      taken.emplace_back(all[neighbour].typical_offset, all[neighbour].typical_bytes);
    }
  }
  std::ranges::sort(taken);
  int64_t offset = 0;
  for (const auto& [start, bytes] : taken) {
    if (start - offset >= candidate.typical_bytes) break;
    offset = std::max(offset, checked_add(start, bytes));
  }
  return offset;
}

}  // namespace

// Packs the buffers at typical sizes, largest first, and keeps only the order in which neighbours
// lie. That order is a valid layout at any size.
MemoryPlan::MemoryPlan(const ir::Schedule& schedule) : buffer_count_(schedule.buffers.size()) {
  const std::vector<int> owners = find_owners(schedule);
  for (int buffer = 0; buffer < std::ssize(owners); ++buffer) {
    if (owners[buffer] != buffer) heirs_.emplace_back(buffer, owners[buffer]);
  }
  Candidates found = find_candidates(schedule, owners);
  auto slotted = found.slotted.begin();
  for (const size_t slot : choose_slots(found.slotted)) {
    reuse_slots_.resize(std::max(reuse_slots_.size(), slot + 1));
    reuse_slots_[slot].push_back({slotted->buffer, slotted->bytes, {}});
    ++slotted;
  }

  std::vector<Candidate>& candidates = found.packed;
  std::vector<size_t> order(candidates.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](size_t index) { return candidates[index].typical_bytes; });
  for (const size_t index : order) {
    candidates[index].typical_offset = first_fit(candidates[index], candidates);
  }

  std::ranges::stable_sort(order, {},
                           [&](size_t index) { return candidates[index].typical_offset; });
  std::vector<int> block_of(candidates.size(), -1);
  for (const size_t index : order) {
    Block block{candidates[index].buffer, candidates[index].bytes, {}};
    for (const size_t neighbour : candidates[index].neighbours) {
      if (block_of[neighbour] >= 0) block.above.push_back(block_of[neighbour]);
    }
    block_of[index] = static_cast<int>(blocks_.size());
    blocks_.push_back(std::move(block));
  }
}

MemoryPlan::Layout MemoryPlan::evaluate(std::span<const int64_t> symbols,
                                        std::span<const int64_t> room) const {
  const auto bytes_of = [&](const Block& block) {
    return aligned(std::max(block.bytes.evaluate(symbols), room.empty() ? 0 : room[block.buffer]));
  };
  Layout layout{std::vector<int64_t>(buffer_count_), 0};
  std::vector<int64_t> ends;
  ends.reserve(blocks_.size());
  for (const Block& block : blocks_) {
    int64_t offset = 0;
    for (const int below : block.above) offset = std::max(offset, ends[below]);
    layout.offsets[block.buffer] = offset;
    ends.push_back(checked_add(offset, bytes_of(block)));
    layout.bytes = std::max(layout.bytes, ends.back());
  }
  for (const std::vector<Block>& slot : reuse_slots_) {
    const int64_t offset = layout.bytes;
    for (const Block& block : slot) {
      layout.offsets[block.buffer] = offset;
      const int64_t end = checked_add(offset, bytes_of(block));
      layout.bytes = std::max(layout.bytes, end);
    }
  }
  for (const auto& [heir, owner] : heirs_) layout.offsets[heir] = layout.offsets[owner];
  return layout;
}

}  // namespace subito
