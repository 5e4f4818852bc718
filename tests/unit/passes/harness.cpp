#include "passes/harness.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "base/dtype.h"
#include "base/overloaded.h"
#include "base/text.h"
#include "cpu/backend.h"
#include "passes/schedule/scheduler.h"

namespace subito::passes {
namespace {

Tensor random_tensor(DType dtype, const std::vector<int64_t>& shape, size_t seed) {
  std::mt19937 generator(seed);
  std::vector<double> elements(Tensor(dtype, shape).size());
  for (double& element : elements) {
    element = is_float(dtype) ? generator() % 2001 / 1000.0 - 1 : generator() % 2;
  }
  return make_tensor(dtype, shape, elements);
}

std::vector<Tensor> run(const Schedule& schedule, const std::vector<int64_t>& symbols) {
  static const auto backend = cpu::make_backend(1, std::make_shared<Counters>());
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  for (const Type& type : schedule.inputs) {
    inputs.push_back(random_tensor(type.dtype, evaluate(type.shape, symbols), inputs.size()));
  }
  for (const Type& type : schedule.outputs) {
    outputs.emplace_back(type.dtype, evaluate(type.shape, symbols));
  }
  const std::unique_ptr<Context> context = backend->make_context();
  context->run(backend->compile(schedule), symbols, inputs, outputs);
  context->synchronize();
  return outputs;
}

Compiled build_and_compile(const Build& build, const Settings& settings) {
  Net net;
  for (const Value output : build(net)) net.graph.add_output(output);
  const size_t guards = net.graph.assumptions().guards().size();
  Schedule schedule = compile(net.graph, settings);
  verify(net.graph);
  verify(schedule);
  EXPECT_EQ(net.graph.assumptions().guards().size(), guards);
  return {to_string(net.graph), std::move(schedule)};
}

void expect_close(const Tensor& actual, const Tensor& expected, double tolerance) {
  const std::vector<double> got = to_doubles(actual);
  const std::vector<double> wanted = to_doubles(expected);
  double error = 0;
  double norm = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (std::isfinite(wanted[i])) {
      error += (got[i] - wanted[i]) * (got[i] - wanted[i]);
      norm += wanted[i] * wanted[i];
    } else {
      ASSERT_THAT(got[i], testing::NanSensitiveDoubleEq(wanted[i])) << "at " << i;
    }
  }
  EXPECT_LE(std::sqrt(error), tolerance * std::sqrt(norm));
}

double tolerance_for(Precision precision, DType dtype) {
  if (precision == Precision::Bf16) return 4e-2;
  return precision == Precision::Fp16 || dtype == DType::Float16 ? 5e-3 : 1e-5;
}

}  // namespace

Value Net::weights(const std::vector<int64_t>& shape, DType dtype) {
  return constant(graph, random_tensor(dtype, shape, 1000 + graph.values().size()));
}

Value Net::linear(Value x, int64_t columns) {
  const Value product = matmul(x, weights({x.dim(-1).constant(), columns}, x.dtype()));
  return product + weights({columns}, x.dtype());
}

Value Net::conv(Value x, int64_t channels, int64_t taps) {
  std::vector<int64_t> shape{1, channels, x.dim(1).constant()};
  Conv op;
  for (int axis = 2; axis < x.rank(); ++axis) {
    shape.push_back(taps);
    op.window.push_back({.taps = taps, .pad_before = taps / 2, .output = x.dim(axis)});
  }
  return graph.add(op, {x, weights(shape, x.dtype())});
}

Value Net::per_channel(Value x) {
  std::vector<int64_t> shape(x.rank() - 1, 1);
  shape[0] = x.dim(1).constant();
  return weights(shape, x.dtype());
}

int Compiled::count(std::string_view op) const {
  int found = 0;
  for (size_t at = graph.find(" = "); at != std::string::npos; at = graph.find(" = ", at + 1)) {
    found += graph.substr(at + 3, graph.find_first_of("({", at) - at - 3) == op ? 1 : 0;
  }
  return found;
}

std::string Compiled::steps() const {
  return join(schedule.steps, " ", [](const Step& step) {
    const Overloaded name{
        [&](std::monostate) { return std::string(step.region.reduced != 0 ? "fold" : "map"); },
        [](const auto& anchor) { return std::string(name_of(anchor)); }};
    return std::visit(name, step.anchor);
  });
}

int Compiled::temporaries() const {
  return static_cast<int>(
      std::ranges::count(schedule.buffers, Buffer::Kind::Temporary, &Buffer::kind));
}

Compiled check(const Build& build, Settings settings) {
  settings.evaluate = [](Graph& graph) { return run(make_schedule(graph, Fusion::All), {}); };
  const Compiled plain = build_and_compile(build, {.level = Optimization::None});
  Compiled compiled = build_and_compile(build, settings);
  EXPECT_TRUE(compiled.schedule.outputs == plain.schedule.outputs);
  std::vector<int64_t> symbols = plain.schedule.examples;
  for (int round = 0; round < 2; ++round) {
    const std::vector<Tensor> expected = run(plain.schedule, symbols);
    const std::vector<Tensor> actual = run(compiled.schedule, symbols);
    for (size_t i = 0; i < expected.size(); ++i) {
      expect_close(actual[i], expected[i], tolerance_for(settings.precision, actual[i].dtype()));
    }
    for (int64_t& symbol : symbols) symbol += 3;
  }
  return compiled;
}

}  // namespace subito::passes
