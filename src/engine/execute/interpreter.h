#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <stop_token>
#include <utility>
#include <vector>

#include "base/lru.h"
#include "engine/compile/graph_compiler.h"
#include "engine/compile/input_binder.h"
#include "engine/execute/dry_run.h"
#include "engine/execute/output_binding.h"
#include "engine/execute/random_state.h"
#include "engine/host_ops/host_node.h"

namespace subito::engine {

/// What the interpreters of one session share.
struct Shared {
  const onnx::Model& model;
  Backend& backend;
  Counters& counters;
  GraphCompiler compiler;
  RandomState seeds{};
};

struct Binding {
  Slot slot;
  SlotValue held;
};

/// Runs a plan for one caller at a time: compiled segments, and the host steps between them.
class Interpreter final : private BodyRunner {
 public:
  explicit Interpreter(Shared& shared) : shared_(shared), frame_(shared.backend, shared.counters) {}
  /// For `rehearse` alone.
  Interpreter(Shared& shared, std::unique_ptr<DryRun> dry_run, Counters& unseen)
      : shared_(shared),
        dry_run_(dry_run.get()),
        frame_(std::move(dry_run), DryRun::device(), unseen) {}

  /// The requests are for the plan's outputs.
  std::vector<Value> run(const Plan& plan, std::span<const Binding> inputs,
                         std::span<const OutputRequest> requests, const RunOptions& options,
                         Observer* observer);
  /// Whether the last run got as far as memory of the caller's.
  bool may_have_written() const { return may_have_written_; }
  /// Frees the working memory. Returns whether a run may have left any.
  bool trim();
  /// Builds the first segment for such inputs, and runs nothing.
  void prepare(const Plan& plan, std::span<const Binding> inputs, bool& took_branch,
               Observer* observer);

  /// Builds every segment that a dry run with inputs of these types reaches.
  void rehearse(const Plan& plan, std::span<const Binding> inputs);

 private:
  /// What ran last at a position. If the next request has the same symbols, the guards are known to
  /// hold and the shapes are ready.
  struct Recent {
    std::weak_ptr<const Variant> variant;
    std::vector<int64_t> symbols;
    std::vector<std::vector<int64_t>> shapes;  ///< Of the computed results.
  };
  class Activation;
  static constexpr size_t kMaxRecent = 4096;
  /// A body that needs more at one position is specialised to each iteration.
  static constexpr size_t kMostRehearsedVariants = 3;

  std::vector<SlotValue> call(const Block& body, std::vector<SlotValue> arguments) override;
  std::optional<std::vector<TensorType>> infer(const Block& body,
                                               std::vector<SlotValue> arguments) override;
  void pass(const Block& body, std::vector<SlotValue> arguments);
  void execute(const Block& block);
  bool needs_segment(const Command& command) const;
  size_t interpret(const Block& block, size_t index);
  Position run_segment(const Block& block, Position position);
  VariantPtr choose(const Block& block, Position position, Recent& recent);
  VariantPtr find_variant(const Block& block, Position position, bool* took_branch);
  Equalities equal_names() const;
  std::vector<Tensor> launch(const Block& block, const Variant& variant, const Recent& recent);
  std::vector<Tensor> placeholder_results(const Variant& variant, const Recent& recent);
  void report_transfers(const Variant& variant, std::span<const Tensor> inputs,
                        std::span<const Tensor> outputs);
  Tensor fetch(const Block& block, const Feed& feed, size_t next);
  void store(const Block& block, const Variant& variant, std::span<const int64_t> symbols,
             std::vector<Tensor> computed);
  void release(const Block& block, Slot slot, size_t next);
  void check_stop() const;

  Shared& shared_;
  DryRun* dry_run_ = nullptr;
  Frame frame_;
  Lru<std::pair<const Block*, Position>, Recent> recent_{kMaxRecent};
  std::vector<int64_t> symbols_;
  bool has_run_since_trim_ = false;
  bool may_have_written_ = false;

  // Of the run in progress.
  const Plan* plan_ = nullptr;
  OutputBinding* outputs_ = nullptr;
  std::stop_token stop_;
  const TuningProgress* tuning_ = nullptr;  ///< Set in a run that tunes.
};

}  // namespace subito::engine
