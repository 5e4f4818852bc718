#include "flow/sites.h"

namespace subito::flow {

VariantPtr Sites::find_or_build(Position position, const Fits& fits, const Build& build) {
  Site& site = site_at(position);
  for (const VariantPtr& variant : snapshot(site)) {
    if (fits(*variant)) return put_first(site, variant);
  }
  const std::scoped_lock building(site.building);
  // The thread that was building may have had the same need.
  const std::vector<VariantPtr> earlier = snapshot(site);
  for (const VariantPtr& variant : earlier) {
    if (fits(*variant)) return put_first(site, variant);
  }
  return put_first(site, build(earlier));
}

Sites::Site& Sites::site_at(Position position) {
  const std::scoped_lock lock(mutex_);
  return sites_[position];
}

std::vector<VariantPtr> Sites::snapshot(const Site& site) {
  const std::scoped_lock lock(mutex_);
  return site.variants;
}

VariantPtr Sites::put_first(Site& site, VariantPtr variant) {
  VariantPtr dropped;  // Freed after the lock is released.
  const std::scoped_lock lock(mutex_);
  std::erase(site.variants, variant);
  if (site.variants.size() == kMaxVariants) {
    dropped = std::move(site.variants.back());
    site.variants.pop_back();
  }
  site.variants.insert(site.variants.begin(), variant);
  return variant;
}

}  // namespace subito::flow
