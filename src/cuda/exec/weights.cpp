#include "cuda/exec/weights.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/checked.h"
#include "base/fingerprint.h"
#include "base/snapshot.h"
#include "base/text.h"
#include "cuda/exec/program.h"
#include "cuda/exec/staging.h"
#include "runtime/weight_store.h"

namespace subito::cuda {

class Slab {
 public:
  Slab(const Budget& budget, size_t size) : gpu(budget.gpu()), bytes(std::max<size_t>(size, 1)) {
    budget.take(bytes, [&] { return driver().cuMemAlloc(&address, bytes); });
  }
  ~Slab() {
    const UseGpu use(gpu);
    driver().cuMemFree(address);
  }
  Slab(const Slab&) = delete;
  Slab& operator=(const Slab&) = delete;

  const Gpu& gpu;
  size_t bytes;
  CUdeviceptr address = 0;
};

namespace {

constexpr size_t kSlabBytes = size_t{64} << 20;
/// Unrelated models have small constants in common, and must not keep each other's slabs for those.
constexpr size_t kLargestUnshared = size_t{16} << 10;
/// Less than this is not worth pinned memory and threads.
constexpr size_t kLeastStaged = size_t{4} << 20;

size_t bytes_of(const ir::Buffer& constant) {
  return static_cast<size_t>(constant.bytes().constant());
}

size_t slot_bytes(const ir::Buffer& constant) {
  return round_up(static_cast<int64_t>(bytes_of(constant)), MemoryPlan::kAlignment);
}

int source_of(const ir::Step& setup) { return ir::buffers_read(setup).at(0); }

}  // namespace

std::shared_ptr<const void> WeightAccount::enter(const std::shared_ptr<const Slab>& slab) {
  std::erase_if(bookings_, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<const void> booking(slab.get(),
                                      [budget = budget_, held = slab](const void*) mutable {
                                        budget.release(held->bytes);
                                        held.reset();
                                      });
  bookings_[slab.get()] = booking;
  return booking;
}

std::shared_ptr<const void> WeightAccount::book(const std::shared_ptr<const Slab>& slab) {
  const std::scoped_lock lock(mutex_);
  if (std::shared_ptr<const void> earlier = bookings_[slab.get()].lock()) return earlier;
  budget_.take(slab->bytes, [] { return CUDA_SUCCESS; });
  return enter(slab);
}

std::pair<std::shared_ptr<const Slab>, std::shared_ptr<const void>> WeightAccount::allocate(
    size_t bytes) {
  const auto slab = std::make_shared<const Slab>(budget_, bytes);
  const std::scoped_lock lock(mutex_);
  return {slab, enter(slab)};
}

WeightLoader::WeightLoader(const KernelPlan& plan, WeightAccount& account)
    : plan_(plan),
      account_(account),
      weights_{std::vector<uint64_t>(plan.schedule.buffers.size()), {}} {
  std::map<int, size_t> setups;
  for (size_t setup = 0; setup < plan.setup_steps.size(); ++setup) {
    setups[plan.setup_steps[setup].region.stores[0].to.buffer] = setup;
  }
  std::set<int> seen;
  for (const ir::Step& step : plan.schedule.steps) {
    for (const int buffer : ir::buffers_read(step)) {
      const bool is_constant = plan.schedule.buffers[buffer].kind == ir::Buffer::Kind::Constant;
      if (!is_constant || !seen.insert(buffer).second) continue;
      const auto setup = setups.contains(buffer) ? std::optional(setups[buffer]) : std::nullopt;
      std::string key = key_of(buffer, setup);
      if (const auto held = std::static_pointer_cast<const Weight>(find_weight(key))) {
        weights_.addresses[buffer] = held->address;
        weights_.holds.insert(weights_.holds.end(), {held, account.book(held->slab)});
      } else {
        missing_.push_back({buffer, setup, std::move(key)});
      }
    }
  }
  std::ranges::stable_partition(missing_, [](const Missing& it) { return it.key.empty(); });
}

std::string WeightLoader::key_of(int buffer, std::optional<size_t> setup) const {
  const std::vector<ir::Buffer>& buffers = plan_.schedule.buffers;
  if (bytes_of(buffers[buffer]) <= kLargestUnshared) return {};
  const std::string place = fmt::format("cuda {} {} bytes of ", account_.budget().gpu().index(),
                                        bytes_of(buffers[buffer]));
  if (!setup) return place + identity_of(buffers[buffer]);
  const Kernel& kernel = *plan_.setup_kernels[*setup];
  const std::vector<uint64_t> nowhere(buffers.size());
  return fmt::format("{}{} packed by {} with {}", place,
                     identity_of(buffers[source_of(plan_.setup_steps[*setup])]),
                     fingerprint(kernel.source(0)), join(kernel.bind({}, {{}, nowhere}).body, " "));
}

std::vector<std::string> WeightLoader::setup_sources() const {
  std::vector<std::string> sources;
  for (const Missing& it : missing_) {
    if (it.setup) sources.push_back(plan_.setup_kernels[*it.setup]->source(0));
  }
  return sources;
}

void WeightLoader::allocate(std::span<Missing> together) {
  const std::vector<ir::Buffer>& buffers = plan_.schedule.buffers;
  // A `cp.async` names all 16 bytes, even if it reads fewer.
  size_t bytes = round_up(static_cast<int64_t>(bytes_of(buffers[together.back().buffer])), 16);
  for (const Missing& it : together.first(together.size() - 1))
    bytes += slot_bytes(buffers[it.buffer]);
  const auto [slab, booking] = account_.allocate(bytes);
  weights_.holds.push_back(booking);
  CUdeviceptr address = slab->address;
  for (Missing& it : together) {
    weights_.addresses[it.buffer] = address;
    weights_.holds.push_back(it.weight = std::make_shared<const Weight>(Weight{slab, address}));
    address += slot_bytes(buffers[it.buffer]);
  }
}

void WeightLoader::fill(std::span<const std::shared_ptr<const Module>> modules) {
  const std::vector<ir::Buffer>& buffers = plan_.schedule.buffers;
  const auto source = [&](const Missing& it) {
    return it.setup ? source_of(plan_.setup_steps[*it.setup]) : it.buffer;
  };
  size_t total = 0;
  size_t largest_unpacked = 0;
  for (const Missing& it : missing_) {
    total += bytes_of(buffers[source(it)]);
    if (it.setup) largest_unpacked = std::max(largest_unpacked, bytes_of(buffers[source(it)]));
  }
  const Stream stream = make_stream();
  std::optional<Staging> staging;
  if (total >= kLeastStaged) staging.emplace(stream.get(), account_.budget().counters());
  std::optional<DeviceMemory> unpacked;
  if (!modules.empty()) unpacked.emplace(account_.budget(), largest_unpacked);

  auto module = modules.begin();
  std::vector<uint64_t> addresses = weights_.addresses;
  for (const Missing& it : missing_) {
    const Tensor contents = contents_of(buffers[source(it)]);
    const CUdeviceptr to = it.setup ? unpacked->address() : it.weight->address;
    const auto* const from = static_cast<const std::byte*>(contents.data());
    if (staging) {
      staging->upload(to, from, contents.byte_size());
    } else if (contents.size() > 0) {
      SUBITO_CUDA(cuMemcpyHtoDAsync, to, from, contents.byte_size(), stream.get());
    }
    evict_if_mapped(from, contents.byte_size());
    if (!it.setup) continue;
    addresses[source(it)] = to;
    // Its "constant" has only just arrived, so this kernel may not start early.
    launch({(*module++)->function(), plan_.setup_kernels[*it.setup]->bind({}, {{}, addresses})},
           GpuInfo{}, stream.get());
  }
  SUBITO_CUDA(cuStreamSynchronize, stream.get());
}

Weights WeightLoader::load(std::span<const std::shared_ptr<const Module>> modules) && {
  const UseGpu use(account_.budget().gpu());
  size_t bytes = 0;
  for (auto first = missing_.begin(), it = first; it != missing_.end();) {
    bytes += slot_bytes(plan_.schedule.buffers[it->buffer]);
    if (++it == missing_.end() || bytes >= kSlabBytes || it->key.empty() != first->key.empty() ||
        isolates_buffers()) {
      allocate({std::exchange(first, it), it});
      bytes = 0;
    }
  }
  if (!missing_.empty()) fill(modules);
  for (const Missing& it : missing_) {
    if (!it.key.empty()) keep_weight(it.key, it.weight);
  }
  return std::move(weights_);
}

}  // namespace subito::cuda
