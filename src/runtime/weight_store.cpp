#include "runtime/weight_store.h"

#include <fmt/core.h>

#include <mutex>
#include <unordered_map>

#include "base/os/mutex.h"
#include "base/snapshot.h"

namespace subito {
namespace {

struct Store {
  Mutex mutex;
  std::unordered_map<std::string, std::weak_ptr<const void>> weights;
  size_t sweep_at = 0;
};

Store& store() {
  static auto* const kStore = new Store;  // A static session may be closed at exit.
  return *kStore;
}

}  // namespace

std::string identity_of(const ir::Buffer& constant) {
  if (constant.deferred) return constant.deferred->identity;
  return fmt::format("{} {}", to_string(constant.dtype),
                     identity_of_bytes(constant.constant.data(), constant.constant.byte_size()));
}

Tensor contents_of(const ir::Buffer& constant) {
  return constant.constant.data() == nullptr && constant.deferred ? constant.deferred->compute()
                                                                  : constant.constant;
}

std::shared_ptr<const void> find_weight(const std::string& key) {
  Store& all = store();
  const std::scoped_lock lock(all.mutex);
  const auto found = all.weights.find(key);
  return found != all.weights.end() ? found->second.lock() : nullptr;
}

std::shared_ptr<const void> keep_weight(const std::string& key,
                                        std::shared_ptr<const void> weight) {
  Store& all = store();
  const std::scoped_lock lock(all.mutex);
  if (all.weights.size() >= all.sweep_at) {
    std::erase_if(all.weights, [](const auto& entry) { return entry.second.expired(); });
    all.sweep_at = 2 * all.weights.size();
  }
  std::weak_ptr<const void>& entry = all.weights[key];
  if (std::shared_ptr<const void> earlier = entry.lock()) return earlier;
  entry = weight;
  return weight;
}

}  // namespace subito
