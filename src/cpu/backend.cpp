#include "cpu/backend.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include <mutex>
#include "base/lru.h"
#include "base/os/mutex.h"
#include "base/os/pages.h"
#include "base/paged_tensor.h"
#include "cpu/compilation.h"
#include "cpu/passes/rewrites.h"
#include "cpu/widen.h"
#include "runtime/memory_plan.h"
#include "runtime/size_uses.h"

namespace subito::cpu {
namespace {

/// A program under one set of symbols.
struct Binding {
  std::vector<int64_t> symbols;
  MemoryPlan::Layout layout;
  std::vector<std::shared_ptr<const Launch>> launches;  ///< Null for a step with nothing to write.
  int64_t shared_bytes = 0;
  int64_t worker_bytes = 0;
};

bool writes_nothing(const ir::Step& step, Symbols symbols) {
  const ir::Shape& shape = step.result ? step.result->shape : step.region.shape;
  for (size_t a = 0; a < shape.size(); ++a) {
    const bool reduced = !step.result && (step.region.reduced >> a & 1) != 0;
    if (!reduced && shape[a].evaluate(symbols) == 0) return true;
  }
  return false;
}

ir::Schedule widened(ir::Schedule schedule) {
  widen_operands(schedule);
  return schedule;
}

class CpuProgram final : public Program {
 public:
  CpuProgram(ir::Schedule schedule, ThreadPool& pool)
      : schedule_(widened(std::move(schedule))), plan_(schedule_) {
    Compilation compilation(schedule_, pool);
    for (const ir::Step& step : schedule_.steps) kernels_.push_back(compilation.compile(step));
    compilation.finish();
  }

  /// Unlike an address, it is never reused.
  int64_t id() const { return id_; }
  const ir::Schedule& schedule() const override { return schedule_; }
  const MemoryPlan& memory() const override { return plan_; }

  /// The steps that are the same as in an `earlier` binding keep their launches.
  Binding bind(Symbols symbols, int threads, const Binding* earlier) const {
    Binding binding{{symbols.begin(), symbols.end()}, plan_.evaluate(symbols), {}};
    if (earlier != nullptr) {
      binding.launches = earlier->launches;
      for (const size_t step : uses().changed_steps(earlier->symbols, symbols)) {
        binding.launches[step].reset();
      }
    }
    binding.launches.resize(kernels_.size());
    for (size_t i = 0; i < kernels_.size(); ++i) {
      if (!binding.launches[i]) {
        if (writes_nothing(schedule_.steps[i], symbols)) continue;
        binding.launches[i] = kernels_[i]->bind(symbols, threads);
      }
      const Launch& launch = *binding.launches[i];
      binding.shared_bytes = std::max(binding.shared_bytes, launch.shared_bytes());
      binding.worker_bytes = std::max(binding.worker_bytes, launch.worker_bytes());
    }
    return binding;
  }

 private:
  static inline std::atomic<int64_t> next_id{0};

  /// A program that meets only one shape never needs them.
  const SizeUses& uses() const {
    const std::scoped_lock lock(mutex_);
    if (!uses_) uses_.emplace(schedule_, [](const ir::Dim&) { return true; });
    return *uses_;
  }

  int64_t id_ = next_id++;
  ir::Schedule schedule_;
  MemoryPlan plan_;
  std::vector<std::unique_ptr<Kernel>> kernels_;
  mutable Mutex mutex_;
  mutable std::optional<SizeUses> uses_;
};

class CpuContext final : public Context {
 public:
  CpuContext(ThreadPool& pool, Counters& counters) : pool_(pool), counters_(counters) {}
  CpuContext(const CpuContext&) = delete;
  CpuContext& operator=(const CpuContext&) = delete;
  ~CpuContext() override { free_arena(); }

  Tensor allocate(DType dtype, std::vector<int64_t> shape) override {
    return paged_tensor(dtype, std::move(shape), &tensors_);
  }

  void run(const std::shared_ptr<const Program>& erased, Symbols symbols,
           std::span<const Tensor> inputs, std::span<const Tensor> outputs) override {
    const auto& program = static_cast<const CpuProgram&>(*erased);
    const Binding& binding = bind(program, symbols);
    Workspace workspace = make_room(binding);
    const std::vector<Tensor> copies = locate(program.schedule(), binding, inputs, outputs);
    workspace.buffers = addresses_;
    workspace.stop = stop_;
    for (size_t i = 0; i < binding.launches.size(); ++i) {
      if (!binding.launches[i] || is_in_place(program.schedule().steps[i])) continue;
      const auto start = intervals_ != nullptr ? Clock::now() : Clock::time_point();
      workspace.check_stop();
      binding.launches[i]->run(workspace);
      if (intervals_ == nullptr) continue;
      intervals_->push_back(
          {.program = erased, .step = i, .start = start, .duration = Clock::now() - start});
    }
  }

  void copy(const Tensor& from, const Tensor& to, const RowCopy& rows) override {
    for (size_t r = 0; r < rows.rows && rows.width > 0; ++r) {
      std::memmove(static_cast<std::byte*>(to.data()) + rows.to_offset + r * rows.to_pitch,
                   static_cast<std::byte*>(from.data()) + rows.from_offset + r * rows.from_pitch,
                   rows.width);
    }
  }

  void synchronize() override {}
  void cancel_on(std::stop_token stop) override { stop_ = std::move(stop); }
  void record(std::vector<Interval>* intervals) override { intervals_ = intervals; }

  void trim() override {
    free_arena();
    tensors_ = {};
    bindings_.clear();
  }

 private:
  using Clock = Interval::Clock;
  static constexpr size_t kPrograms = 256;
  static constexpr size_t kShapes = 8;

  const Binding& bind(const CpuProgram& program, Symbols symbols) {
    auto* shapes = bindings_.find(program.id());
    if (shapes == nullptr) shapes = &bindings_.insert(program.id(), Shapes(kShapes));
    key_.assign(symbols.begin(), symbols.end());
    if (const Binding* known = shapes->find(key_)) return *known;
    return shapes->insert(key_, program.bind(symbols, pool_.threads(), shapes->newest()));
  }

  bool is_in_place(const ir::Step& step) const {
    return step.copies_input &&
           addresses_[*step.copies_input] == addresses_[step.region.stores[0].to.buffer];
  }

  void free_arena() {
    arena_.reset();
    counters_.host_bytes -= std::exchange(arena_bytes_, 0);
  }

  /// The arena holds the temporaries, then the scratch memory.
  Workspace make_room(const Binding& binding) {
    ScratchLayout layout;
    layout.reserve(binding.layout.bytes);
    const int64_t shared = layout.reserve(binding.shared_bytes);
    const int64_t workers = layout.reserve(checked_mul(binding.worker_bytes, pool_.threads()));
    if (layout.bytes() > arena_bytes_) {
      free_arena();
      // Room to spare is never touched, and keeps slowly rising sizes from growing it every time.
      const int64_t bytes = checked_add(layout.bytes(), layout.bytes() / 4);
      arena_ = allocate_pages(bytes);
      arena_bytes_ = bytes;
      counters_.host_bytes += bytes;
      ++counters_.arena_growths;
    }
    return {{}, arena_.get() + shared, arena_.get() + workers, binding.worker_bytes, &pool_};
  }

  /// Sets the buffers' addresses. Returns the copies that stand in for unaligned inputs.
  std::vector<Tensor> locate(const ir::Schedule& schedule, const Binding& binding,
                             std::span<const Tensor> inputs, std::span<const Tensor> outputs) {
    std::vector<Tensor> copies;
    addresses_.resize(schedule.buffers.size());
    for (size_t i = 0; i < schedule.buffers.size(); ++i) {
      const ir::Buffer& buffer = schedule.buffers[i];
      void* address = nullptr;
      switch (buffer.kind) {
        case ir::Buffer::Kind::Input:
          address = inputs[buffer.index].data();
          if (reinterpret_cast<uintptr_t>(address) % element_size(buffer.dtype) != 0) {
            address = copies.emplace_back(aligned(inputs[buffer.index])).data();
            ++counters_.allocations;
          }
          break;
        case ir::Buffer::Kind::Output: address = outputs[buffer.index].data(); break;
        case ir::Buffer::Kind::Constant: address = buffer.constant.data(); break;
        case ir::Buffer::Kind::Temporary: address = arena_.get() + binding.layout.offsets[i]; break;
      }
      addresses_[i] = static_cast<std::byte*>(address);
    }
    return copies;
  }

  using Shapes = Lru<std::vector<int64_t>, Binding>;

  ThreadPool& pool_;
  Counters& counters_;
  /// They do not keep their programs alive, and are not looked at once those are gone.
  Lru<int64_t, Shapes> bindings_{kPrograms};
  std::vector<int64_t> key_;
  PageCache tensors_;
  std::shared_ptr<std::byte> arena_;
  int64_t arena_bytes_ = 0;
  std::vector<std::byte*> addresses_;
  std::vector<Interval>* intervals_ = nullptr;
  std::stop_token stop_;
};

class CpuBackend final : public Backend {
 public:
  CpuBackend(int threads, std::shared_ptr<Counters> counters)
      : pool_(threads), counters_(std::move(counters)) {}

  Device device() const override { return Device::cpu(); }
  ThreadPool* thread_pool() override { return &pool_; }

  bool has_attention(DType dtype, int64_t /*head_size*/, int64_t /*value_size*/) const override {
    return ir::in_float32_family(dtype);
  }

  ir::ByteSupport byte_support() const override {
    return {.integers = true, .fewest_channels = 8, .channel_unit = 4, .sums_activations = true};
  }

  void adapt(ir::Graph& graph) const override {
    graph.rewrite([](ir::Value value) -> std::optional<ir::Value> {
      for (const auto rule : {with_phases_as_channels, with_float32_scales}) {
        if (const std::optional<ir::Value> better = rule(value)) return better;
      }
      return std::nullopt;
    });
  }

  std::shared_ptr<const Program> compile(ir::Schedule schedule) override {
    return std::make_shared<CpuProgram>(std::move(schedule), pool_);
  }

  std::unique_ptr<Context> make_context() override {
    return std::make_unique<CpuContext>(pool_, *counters_);
  }

 private:
  ThreadPool pool_;
  std::shared_ptr<Counters> counters_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(int threads, std::shared_ptr<Counters> counters) {
  return std::make_unique<CpuBackend>(
      threads, counters ? std::move(counters) : std::make_shared<Counters>());
}

}  // namespace subito::cpu
