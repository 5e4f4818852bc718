#pragma once

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "base/os/pages.h"
#include "engine/plan/observer.h"
#include "engine/plan/plan.h"
#include "runtime/backend.h"

namespace subito::engine {

/// The values of one run, and the context that moves them. A host tensor in it is always complete.
class Frame {
 public:
  Frame(Backend& backend, Counters& counters)
      : context_(backend.make_context()),
        device_(backend.device()),
        counters_(counters),
        thread_pool_(backend.thread_pool()) {}
  Frame(std::unique_ptr<Context> context, Device device, Counters& counters)
      : context_(std::move(context)), device_(device), counters_(counters), thread_pool_(nullptr) {}

  Context& context() { return *context_; }
  Device device() const { return device_; }
  Counters& counters() { return counters_; }
  /// Null on a GPU.
  ThreadPool* thread_pool() const { return thread_pool_; }

  /// The plan must outlive the run, which ends with `clear`.
  void begin(const Plan& plan, Observer* observer);
  void clear();

  /// Null in an ordinary run.
  Observer* observer() const { return observer_; }
  /// Names what the next copies and waits are for, and returns what the last were for.
  const Command* work_for(const Command* command) { return std::exchange(command_, command); }
  void report(Observer::Movement kind, size_t bytes, Slot slot) const {
    if (observer_ != nullptr) observer_->on_movement(kind, bytes, {command_, slot});
  }

  /// A value of the run or a constant of the plan, else null.
  const SlotValue* find(Slot slot) const;
  const SlotValue& get(Slot slot) const;
  /// Throws if the value is no tensor.
  const Tensor& tensor(Slot slot) const;
  void set(Slot slot, SlotValue held);
  /// Empties the slot, unless it is a constant.
  SlotValue take(Slot slot);

  /// The tensor on the host. One that is on a GPU is waited for, once.
  const Tensor& read(Slot slot);
  /// Makes `read` ready for all these, with one wait.
  void read_together(std::span<const Slot> slots);
  /// Here and below, `slot` is the value's, for the observer.
  Tensor read(const Tensor& tensor, Slot slot = kOmitted);
  /// Moves a large host tensor to the GPU, so that several uses upload it once.
  void make_resident(Slot slot);

  /// On the device, except that strings are always on the host.
  Tensor allocate(DType dtype, std::vector<int64_t> shape);
  /// For a GPU's result. Fresh pages would take longer to fault in than to fill.
  Tensor allocate_on_host(DType dtype, std::vector<int64_t> shape);
  void trim();
  void copy(const Tensor& from, const Tensor& to, const RowCopy& rows, Slot slot = kOmitted);
  void copy(const Tensor& from, const Tensor& to, Slot slot = kOmitted) {
    copy(from, to, {.width = from.byte_size()}, slot);
  }
  Tensor clone(const Tensor& tensor, Slot slot = kOmitted);

 private:
  struct Cell {
    std::optional<SlotValue> held;
    std::optional<Tensor> host_copy;
    bool listed = false;
  };

  void wait(Slot slot);

  std::unique_ptr<Context> context_;
  Device device_;
  Counters& counters_;
  PageCache host_pages_;
  ThreadPool* thread_pool_;
  const Plan* plan_ = nullptr;
  Observer* observer_ = nullptr;
  const Command* command_ = nullptr;
  std::vector<Cell> cells_;
  /// The slots set in this run, so that clearing costs nothing for the others.
  std::vector<Slot> listed_;
};

inline bool on_host(const Tensor& tensor) { return tensor.device().kind == DeviceKind::Cpu; }

/// The value as a tensor or a sequence. These throw if it is something else.
const Tensor& as_tensor(const Value& value);
const Sequence& as_sequence(const Value& value);
/// The value of a host tensor that holds one bool.
bool as_condition(const Tensor& tensor);

}  // namespace subito::engine
