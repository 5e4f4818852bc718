#include "base/dtype.h"
#include "cpu/harness.h"

namespace subito::cpu {
namespace {

using enum DType;

TEST(CpuBackend, TheArenaGrowsOnlyForALargerSize) {
  const ir::Dim length = ir::Dim::symbol(0);
  Harness h;
  h.schedule.examples = {10};
  const int x = h.input(Float32, Numbers(9000, 3));
  const int y = h.output(Float32, 9000);
  const int temporary = static_cast<int>(h.schedule.buffers.size());
  h.schedule.buffers.push_back({.elements = length});
  for (const auto& [from, to] : {std::pair{x, temporary}, std::pair{temporary, y}}) {
    h.schedule.steps.push_back(
        {.region = {{length},
                    0,
                    {{dense(from, {1}), Float32}, {ir::Fn::Mul, Float32, {0, 0}}},
                    {{1, dense(to, {1})}}}});
  }

  const auto counters = std::make_shared<Counters>();
  const auto backend = make_backend(2, counters);
  const auto program = backend->compile(h.schedule);
  const auto context = backend->make_context();
  const auto growths_after = [&](int64_t size) {
    context->run(program, Sizes{size}, h.inputs, h.outputs);
    EXPECT_EQ(h.outputs[0].values<float>()[size - 1], 81);
    return counters->arena_growths.load();
  };
  EXPECT_EQ(growths_after(3000), 1);
  for (int64_t size = 1; size < 3000; size += 97) EXPECT_EQ(growths_after(size), 1);
  EXPECT_EQ(growths_after(9000), 2);
  EXPECT_EQ(counters->allocations, 0);
}

TEST(CpuBackend, DropsWeightsOncePackedUnlessAnotherStepReadsThem) {
  for (const bool read_again : {false, true}) {
    Harness h;
    auto weights = std::make_shared<std::vector<float>>(6, 2.F);
    const std::weak_ptr<std::vector<float>> watch = weights;
    h.schedule.buffers.push_back({ir::Buffer::Kind::Constant, Float32, 6, 0,
                                  Tensor::wrap(Float32, {6}, weights->data(), {}, weights)});
    weights.reset();
    const ir::Strided a = h.strided(h.input(Float32, {1, 2}), {1, 2});
    h.add_anchor(ir::MatMul{}, {a, h.strided(0, {2, 3})}, Float32, {1, 3});
    h.add_anchor(ir::MatMul{}, {a, h.strided(0, {2, 3})}, Float32, {1, 3});
    if (read_again) {
      h.schedule.steps.push_back(
          {.region = {
               {3}, 0, {{dense(0, {3}), Float32}}, {{0, dense(h.output(Float32, 3), {3})}}}});
    }

    const auto backend = make_backend(1, std::make_shared<Counters>());
    const auto program = backend->compile(std::move(h.schedule));
    EXPECT_EQ(watch.expired(), !read_again);
    backend->make_context()->run(program, {}, h.inputs, h.outputs);
    EXPECT_EQ(to_doubles(h.outputs.back()), (read_again ? Numbers{2, 2, 2} : Numbers{6, 7, 8}));
  }
}

}  // namespace
}  // namespace subito::cpu
