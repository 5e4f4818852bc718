#include "engine/plan/variant_cache.h"

namespace subito::engine {

Block::Block() : variants(std::make_unique<VariantCache>()) {}
Block::~Block() = default;

VariantPtr VariantCache::find_or_build(Position position, const Fits& fits, const Build& build) {
  Entry& entry = entry_at(position);
  for (const VariantPtr& variant : snapshot(entry)) {
    if (fits(*variant)) return put_first(entry, variant);
  }
  const std::scoped_lock building(entry.building);
  // The thread that was building may have had the same need.
  const std::vector<VariantPtr> earlier = snapshot(entry);
  for (const VariantPtr& variant : earlier) {
    if (fits(*variant)) return put_first(entry, variant);
  }
  return put_first(entry, build(earlier));
}

bool VariantCache::drop_idle() {
  std::vector<VariantPtr> dropped;  // Freed after the lock is released.
  const std::scoped_lock lock(mutex_);
  for (auto& [position, entry] : entries_) {
    for (; entry.variants.size() > 1; entry.variants.pop_back()) {
      dropped.push_back(std::move(entry.variants.back()));
    }
  }
  return !dropped.empty();
}

VariantCache::Entry& VariantCache::entry_at(Position position) {
  const std::scoped_lock lock(mutex_);
  return entries_[position];
}

std::vector<VariantPtr> VariantCache::snapshot(const Entry& entry) {
  const std::scoped_lock lock(mutex_);
  return entry.variants;
}

VariantPtr VariantCache::put_first(Entry& entry, VariantPtr variant) {
  VariantPtr dropped;  // Freed after the lock is released.
  const std::scoped_lock lock(mutex_);
  std::erase(entry.variants, variant);
  if (entry.variants.size() == kMaxVariants) {
    dropped = std::move(entry.variants.back());
    entry.variants.pop_back();
  }
  entry.variants.insert(entry.variants.begin(), variant);
  return variant;
}

}  // namespace subito::engine
