#include <algorithm>
#include <cctype>

#include "onnx/ops/families.h"
#include "onnx/ops/layers.h"

namespace subito::onnx {
namespace {

using ir::Activation;
using ir::Cell;

struct KnownActivation {
  std::string_view name;
  Activation defaults;
  int parameters = 0;
};

constexpr KnownActivation kActivations[] = {
    {"relu", {Activation::Relu}},
    {"tanh", {Activation::Tanh}},
    {"sigmoid", {Activation::Sigmoid}},
    {"softsign", {Activation::Softsign}},
    {"softplus", {Activation::Softplus}},
    {"leakyrelu", {Activation::LeakyRelu, 0.01F}, 1},
    {"thresholdedrelu", {Activation::ThresholdedRelu, 1}, 1},
    {"elu", {Activation::Elu, 1}, 1},
    {"affine", {Activation::Affine, 1, 0}, 2},
    {"scaledtanh", {Activation::ScaledTanh, 1, 1}, 2},
    {"hardsigmoid", {Activation::HardSigmoid, 0.2F, 0.5F}, 2},
};

// Each activation takes the next alpha and beta only if it has a use for them.
std::vector<Activation> named_activations(const NodeImporter& node) {
  const auto alphas = node.attribute("activation_alpha", std::vector<float>{});
  const auto betas = node.attribute("activation_beta", std::vector<float>{});
  auto alpha = alphas.begin();
  auto beta = betas.begin();
  std::vector<Activation> activations;
  for (const std::string& name : node.attribute("activations", std::vector<std::string>{})) {
    const auto* known = std::ranges::find_if(kActivations, [&](const KnownActivation& candidate) {
      return std::ranges::equal(name, candidate.name,
                                [](unsigned char a, char b) { return std::tolower(a) == b; });
    });
    expect(known != std::end(kActivations), "\"{}\" is not a known activation", name);
    Activation& activation = activations.emplace_back(known->defaults);
    if (known->parameters >= 1 && alpha != alphas.end()) activation.alpha = *alpha++;
    if (known->parameters >= 2 && beta != betas.end()) activation.beta = *beta++;
  }
  return activations;
}

std::vector<Cell> read_cells(const NodeImporter& node, Cell::Kind kind) {
  const auto reversed = choice<std::vector<bool>>(
      node, "direction",
      {{"forward", {false}}, {"reverse", {true}}, {"bidirectional", {false, true}}});
  const std::vector<Activation> activations = named_activations(node);
  const size_t each = kind == Cell::Rnn ? 1 : kind == Cell::Lstm ? 3 : 2;
  expect(activations.empty() || activations.size() >= each * reversed.size(),
         "activations must have {} names, not {}", each * reversed.size(), activations.size());

  std::vector<Cell> cells;
  auto next = activations.begin();
  for (const bool reverse : reversed) {
    Cell cell{kind, reverse, node.flag("input_forget"), node.real("clip", 0)};
    if (kind != Cell::Rnn) cell.f = {Activation::Sigmoid};
    if (!activations.empty()) {
      cell.f = *next++;
      if (each > 1) cell.g = *next++;
      if (each > 2) cell.h = *next++;
    }
    cells.push_back(cell);
  }
  return cells;
}

// What is added to the input's projection, and the `extra` operand of `ir::Recurrent`.
std::pair<Value, Value> split_biases(Cell::Kind kind, Value biases, Value peepholes) {
  const Dim hidden = peepholes.dim(2);
  const Value of_input = pick(biases, 1, 0);
  const Value of_state = pick(biases, 1, 1);
  if (kind != Cell::GruResetAfter) return {of_input + of_state, peepholes};
  const Value before_reset = pad(slice(of_state, 1, 0, 2 * hidden), {0, 0}, {0, hidden});
  const Value after_reset = unsqueeze(slice(of_state, 1, 2 * hidden, hidden), 1);
  return {of_input + before_reset, broadcast_to(after_reset, peepholes.shape())};
}

Results run_cells(NodeImporter& node, Cell::Kind kind, Value input_weights, Value state_weights) {
  ir::Graph& graph = node.graph();
  const bool batch_first = node.flag("layout");
  const auto swap_if_batch_first = [&](Value v) { return batch_first ? move_axis(v, 0, 1) : v; };
  const Value x = swap_if_batch_first(expect_rank(expect_float(node.input(0), "X"), 3, "X"));
  const DType dtype = working_dtype(x.dtype());
  const std::vector<Cell> cells = read_cells(node, kind);
  const Dim& steps = x.dim(0);
  const Dim& batch = x.dim(1);
  const Dim directions = std::ssize(cells);
  const Dim hidden = node.integer("hidden_size", node.assume().fix(state_weights.dim(-1)));
  const Dim width = hidden * cells.front().gates();
  const Dim features = node.assume().fix(x.dim(2));
  const Value w =
      expect_shape(expect_dtype(input_weights, x.dtype(), "W"), {directions, width, features}, "W");
  const Value r = expect_shape(cast(state_weights, dtype), {directions, width, hidden}, "R");

  const auto or_zeros = [&](size_t input, const Shape& shape, std::string_view what) {
    return node.has_input(input) ? expect_shape(cast(node.input(input), dtype), shape, what)
                                 : full(graph, dtype, shape, 0);
  };
  const auto initial = [&](size_t input, std::string_view what) {
    const Shape shape =
        batch_first ? Shape{batch, directions, hidden} : Shape{directions, batch, hidden};
    return unsqueeze(swap_if_batch_first(or_zeros(input, shape, what)), 0);
  };
  const auto [bias, extra] =
      split_biases(kind, reshape(or_zeros(3, {directions, 2 * width}, "B"), {directions, 2, width}),
                   reshape(or_zeros(7, {directions, 3 * hidden}, "P"), {directions, 3, hidden}));
  const Value lengths =
      node.has_input(4)
          ? expect_shape(expect_integer(node.input(4), "sequence_lens"), {batch}, "sequence_lens")
          : broadcast_to(size_value(graph, steps), {batch});

  const Value projection = matmul(x, move_axis(reshape(w, {directions * width, features}), 0, 1));
  const Value gates = cast(projection, dtype) + reshape(bias, {directions * width});
  const Value states =
      graph.add(ir::Recurrent{cells},
                {move_axis(reshape(gates, {steps, batch, directions, width}), 2, 1), r, extra,
                 ir::concat({initial(5, "initial_h"), initial(6, "initial_c")}, 0),
                 cast(lengths, DType::Int32)});

  const Value result = cast(states, x.dtype());
  const Value y = slice(result, 0, 0, steps);
  return {batch_first ? move_axis(y, 2, 0) : y, swap_if_batch_first(pick(result, 0, steps)),
          swap_if_batch_first(pick(result, 0, steps + 1))};
}

Results rnn(NodeImporter& node) { return run_cells(node, Cell::Rnn, node.input(1), node.input(2)); }

Results gru(NodeImporter& node) {
  return run_cells(node, node.flag("linear_before_reset") ? Cell::GruResetAfter : Cell::Gru,
                   node.input(1), node.input(2));
}

Results lstm(NodeImporter& node) {
  return run_cells(node, Cell::Lstm, node.input(1), node.input(2));
}

// Only the weights are quantised here. ONNX Runtime also rounds the input and each step's hidden
// state to 8 bits, which is a way to be fast and no part of the operator's meaning.
Results dynamic_quantize_lstm(NodeImporter& node) {
  const auto weights = [&](size_t input, size_t scale, std::string_view what) {
    const Value stored =
        move_axis(cast(expect_rank(node.input(input), 3, what), DType::Float32), 1, 2);
    const auto per_row = [&](size_t parameter) {
      const Value given = cast(node.input(parameter), stored.dtype());
      return unsqueeze(given.rank() == 1 ? unsqueeze(given, 1) : given, -1);
    };
    return (stored - per_row(scale + 1)) * per_row(scale);
  };
  return run_cells(node, Cell::Lstm, weights(1, 8, "W"), weights(2, 10, "R"));
}

constexpr Operator kOperators[] = {
    {"GRU", gru},
    {"LSTM", lstm},
    {"RNN", rnn},
    {"DynamicQuantizeLSTM", dynamic_quantize_lstm, kMicrosoftDomain},
};

}  // namespace

std::span<const Operator> recurrent_operators() { return kOperators; }

}  // namespace subito::onnx
