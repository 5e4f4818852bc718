#pragma once

#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "cuda/exec/staging.h"
#include "cuda/exec/step_timer.h"
#include "cuda/exec/submission_gate.h"
#include "cuda/exec/workspace.h"
#include "cuda/tune/tuner.h"
#include "subito/options.h"

namespace subito::cuda {

/// A shape goes through three states. New, its steps are bound and launched one by one. Seen again,
/// the same launches become a graph. Seen often, it is tuned, and the graph is made anew. Sizes
/// that are `FreeSizes` make no new shape.
class CudaContext : public Context {
 public:
  CudaContext(const Budget& budget, const CudaOptions& options, ModuleCache& modules, Tuner& tuner);
  ~CudaContext() override;
  CudaContext(const CudaContext&) = delete;
  CudaContext& operator=(const CudaContext&) = delete;

  Tensor allocate(DType dtype, std::vector<int64_t> shape) override;
  void run(const std::shared_ptr<const Program>& program, Symbols symbols,
           std::span<const Tensor> inputs, std::span<const Tensor> outputs) override;
  void copy(const Tensor& from, const Tensor& to, const RowCopy& rows) override;
  void enqueue(std::span<const Tensor> inputs, const std::function<void(void*)>& work) override;
  void synchronize() override;
  void detach() override;
  void tune(const Program& program, Symbols symbols, const TuningProgress& progress,
            const std::stop_token& stop) override;
  std::vector<std::string> describe(const Program& program, Symbols symbols) override;
  void record(std::vector<Interval>* intervals) override;
  void trim() override;

 private:
  struct ShapeState {
    Workspace::Placement placement;
    std::vector<int64_t> symbols{};  ///< Of the last run.
    std::vector<int64_t> room{};     ///< By buffer, the bytes of those that have a free size.
    int64_t runs = 0;
    std::shared_ptr<const Tuner::Result> tuning{};
    bool tuned = false;
    // Each is empty, or has every step.
    std::vector<Selection> selections{};
    std::vector<KernelCall> calls{};
    std::optional<CallGraph> graph{};
    size_t moved_steps = 0;  ///< How many calls the last run changed.
    int64_t launches = 0;
    int64_t cudnn_steps = 0;
    int64_t cublaslt_steps = 0;
  };

  ShapeState& state_for(const CudaProgram& program, Symbols symbols);
  /// Brings the state to these symbols, and returns the steps that they change.
  std::vector<size_t> follow_free_sizes(const CudaProgram& program, ShapeState& state,
                                        Symbols symbols);
  /// If `allocation` finds no room, frees what can be made again and tries once more.
  template <class Allocation>
  auto with_room(const Allocation& allocation);
  void reserve_arena(const CudaProgram& program, const ShapeState& state,
                     std::span<const Tensor> inputs, std::span<const Tensor> outputs);
  /// Gives each buffer its address, and adds the steps for which one has changed to `moved`.
  void place_boundaries(const CudaProgram& program, ShapeState& state,
                        std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                        std::vector<size_t>& moved);
  void select(const CudaProgram& program, ShapeState& state, Symbols symbols);
  void launch_first(const CudaProgram& program, ShapeState& state, const Bindings& bindings);
  /// Appends the step's call to `state`, if that succeeds.
  void launch_step(const CudaProgram& program, ShapeState& state, const Bindings& bindings);
  void launch_again(const CudaProgram& program, ShapeState& state, const Bindings& bindings,
                    std::span<const size_t> moved);
  /// Launches a call, unless the request is being timed. `earlier` has those of the steps before.
  void launch_call(const CudaProgram& program, const KernelCall& call,
                   std::span<const KernelCall> earlier);
  void launch_timed(const std::shared_ptr<const Program>& program, const ShapeState& state);
  /// As `copy`, but pinned memory may not have been read yet.
  void start_copy(const Tensor& from, const Tensor& to, const RowCopy& rows);
  void enqueue_copy(const Tensor& from, const Tensor& to, const RowCopy& rows);
  /// Keeps GPU memory that is not ours alive until the work on it is done.
  void hold(const Tensor& tensor);
  /// Whether the host program is capturing its stream into a graph.
  bool is_captured() const { return !own_stream_ && is_capturing(stream_); }
  /// Keeps all that a captured run uses, since that graph may be replayed at any time.
  void pin(const std::shared_ptr<const Program>& program, const ShapeState& state);

  std::optional<UseGpu> closing_;  ///< First, so that it covers the release of all the others.
  Budget budget_;
  const Gpu& gpu_;
  CudaOptions options_;
  ModuleCache& modules_;
  Tuner& tuner_;
  SubmissionGate& gate_;
  Stream own_stream_;
  CUstream stream_;
  Event finished_ = make_event();  ///< Recorded after each run that is not captured.
  Workspace workspace_;
  Staging staging_;
  std::shared_ptr<TensorPool> pool_;
  Lru<ShapeKey, ShapeState> states_;
  std::vector<std::shared_ptr<const Program>> held_programs_;
  std::vector<Tensor> held_tensors_;
  size_t held_bytes_ = 0;
  std::set<std::shared_ptr<const void>> pinned_;
  std::vector<Tensor> pinned_tensors_;
  std::vector<Interval>* intervals_ = nullptr;
  std::optional<StepTimer> timer_;
};

}  // namespace subito::cuda
