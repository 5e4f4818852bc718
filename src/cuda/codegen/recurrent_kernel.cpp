// The kernel of kernels/recurrent.cuh.
#include <algorithm>
#include <array>

#include "base/checked.h"
#include "base/dtype.h"
#include "cuda/codegen/planner.h"

namespace subito::cuda {
namespace {

/// How many rows of the batch a group takes at once, by variant.
constexpr std::array kRows{1, 4, 8};

struct Layer {
  int64_t hidden;
  int64_t gates;

  int64_t weight_registers() const { return gates * round_up(hidden, 128) / 32; }
  /// Every block reads all the states, so a multiprocessor has just one. It is as large as leaves
  /// 64 registers beside the weights.
  int units() const { return weight_registers() <= 64 ? 16 : 8; }
  int threads() const { return 32 * units(); }
  int64_t blocks() const { return ceil_div(hidden, units()); }
  int64_t groups(int multiprocessors) const {
    return std::min<int64_t>(multiprocessors / blocks(), kArrivalCounters / 2);
  }
};

Layer layer_of(const ir::Step& step) {
  return {step.operands[1].shape[2].constant(),
          std::get<ir::Recurrent>(step.anchor).cells[0].gates()};
}

class RecurrentKernel : public Kernel {
 public:
  RecurrentKernel(Planner& planner, ir::Step& step)
      : cells_(std::get<ir::Recurrent>(step.anchor).cells),
        layer_(layer_of(step)),
        groups_(layer_.groups(planner.gpu().multiprocessors)),
        operands_(step.operands),
        result_(step.result.value()),
        mailboxes_(planner.add_scratch(DType::Int64, groups_ * 2 * kRows.back() * layer_.hidden)) {
    step.operands.push_back({mailboxes_});
  }

  std::string source(int variant) const override {
    return fmt::format(R"(#include "cuda/kernels/recurrent.cuh"
using namespace subito::cuda;
using subito::ir::Activation;
using subito::ir::Cell;
struct Config {{
static constexpr int kHidden = {}, kGates = {}, kUnits = {}, kRows = {};
static void with_cell(int direction, auto work) {{ direction == 0 ? work({}) : work({}); }}
}};
extern "C" __global__ void __launch_bounds__({}, 1)
run(const __grid_constant__ RecurrentProblem p) {{ recurrent<Config>(p); }}
)",
                       layer_.hidden, layer_.gates, layer_.units(), kRows.at(variant),
                       cell_text(cells_.front()), cell_text(cells_.back()), layer_.threads());
  }

  std::vector<int> generic_variants() const override {
    if (batch().is_constant()) return {choose({}).variant};
    return {0, 1, 2};
  }

  /// The fewest rows at once with which no group has to take a second turn.
  Choice choose(Symbols symbols) const override {
    int variant = 0;
    while (variant + 1 < std::ssize(kRows) && tasks(variant, symbols) > groups_) ++variant;
    return {variant};
  }

  std::vector<Choice> candidates(Symbols symbols) const override {
    if (batch().evaluate(symbols) == 1) return {};
    return {{0}, {1}, {2}};
  }

  std::string describe(Symbols symbols) const override {
    return fmt::format("recurrent {}", to_string(ir::evaluate(operands_[0].shape, symbols)));
  }

  std::string describe(const Choice& choice) const override {
    return fmt::format("rows {}", kRows.at(choice.variant));
  }

  Launch bind(const Choice& choice, const Bindings& bindings) const override {
    const auto floats = [&](const ir::Strided& x) {
      return static_cast<float*>(bindings.pointer(x.buffer, bindings(x.at.offset) * 4));
    };
    Launch launch{
        .blocks = std::min(groups_, tasks(choice.variant, bindings.symbols)) * layer_.blocks(),
        .cooperative = true,
        .width = layer_.threads()};
    launch.set_problem(RecurrentProblem{
        .gates = floats(operands_[0]),
        .weights = floats(operands_[1]),
        .extra = floats(operands_[2]),
        .initial = floats(operands_[3]),
        .lengths = reinterpret_cast<const int*>(floats(operands_[4])),
        .result = floats(result_),
        .mailboxes = static_cast<u64*>(bindings.pointer(mailboxes_)),
        .arrivals = reinterpret_cast<unsigned*>(bindings.arrivals),  // NOLINT(*-no-int-to-ptr)
        .steps = bindings(operands_[0].shape[0]),
        .directions = std::ssize(cells_),
        .batch = bindings(batch())});
    return launch;
  }

 private:
  const ir::Dim& batch() const { return operands_[0].shape[2]; }
  int64_t tasks(int variant, Symbols symbols) const {
    return std::ssize(cells_) * ceil_div(batch().evaluate(symbols), kRows.at(variant));
  }

  std::vector<ir::Cell> cells_;
  Layer layer_;
  int64_t groups_;
  std::vector<ir::Strided> operands_;
  ir::Strided result_;
  int mailboxes_;
};

}  // namespace

std::unique_ptr<const Kernel> make_recurrent_kernel(Planner& planner, ir::Step& step) {
  // Fewer weights than this stay in one block's cache, which is quicker than any swap.
  constexpr int64_t kFewestWeights = 16 << 10;
  constexpr int64_t kMostUnits = 1024;
  const Layer layer = layer_of(step);
  // The other GRU would need two swaps for each step.
  const bool suits = planner.dtype(step.operands[0]) == DType::Float32 &&
                     std::get<ir::Recurrent>(step.anchor).cells[0].kind != ir::Cell::Gru &&
                     layer.hidden <= kMostUnits &&
                     layer.gates * layer.hidden * layer.hidden > kFewestWeights &&
                     layer.groups(planner.gpu().multiprocessors) > 0;
  return suits ? std::make_unique<RecurrentKernel>(planner, step)
               : make_serial_kernel(planner, step);
}

}  // namespace subito::cuda
