// What a plan has its steps do beside each other: share memory or a kernel, and keep L2 filled.
#include <algorithm>
#include <random>

#include "cuda/samples.h"
#include "runtime/memory_plan.h"

namespace subito::cuda {
namespace {

using ir::Dim;
using ir::Value;
using passes::Net;
using testing::ElementsAre;
using Sizes = std::array<int64_t, 2>;

/// `build` gets a temporary of 16 channels.
KernelPlan plan_of(const std::function<Value(Net&, Value)>& build) {
  const Sample sample{"", "", [&](Net& net, const Dim& n, const Dim& length) {
                        return build(net,
                                     net.conv(net.conv(net.input({n, 16, length, 8}), 32), 16));
                      }};
  return sample.plan(90);
}

int64_t count_overwrites(const KernelPlan& plan) {
  return std::ranges::count_if(plan.schedule.buffers,
                               [](const ir::Buffer& it) { return it.overwrites.has_value(); });
}

TEST(Overwrite, OnlyAResidualThatNothingElseNeeds) {
  EXPECT_EQ(count_overwrites(plan_of(
                [](Net& net, Value x) { return net.conv(net.conv(net.conv(x, 8), 16) + x, 4); })),
            1);
  EXPECT_EQ(
      count_overwrites(plan_of([](Net& net, Value x) { return net.conv(net.conv(x, 16) + x, 4); })),
      0);
  EXPECT_EQ(count_overwrites(plan_of([](Net& net, Value x) {
              return net.conv(net.conv(net.conv(x, 8), 16) + x, 16) * x;
            })),
            0);
}

/// Each value is a convolution of an earlier one, perhaps plus another.
Value random_branches(Net& net, Value x, std::mt19937& generator) {
  std::vector<Value> values{x};
  const auto earlier = [&] {
    return values[values.size() - 1 - generator() % std::min<size_t>(values.size(), 4)];
  };
  for (int i = 0; i < 14; ++i) {
    const Value y = net.conv(earlier(), 16, 1);
    values.push_back(generator() % 2 == 0 ? y + earlier() : y);
  }
  return values[14] + values[13] + values[12] + values[11];
}

/// Follows which buffer each piece of the arena holds.
class ArenaModel {
 public:
  ArenaModel(const ir::Schedule& schedule, const Sizes& sizes)
      : schedule_(schedule),
        sizes_(sizes),
        offsets_(MemoryPlan(schedule).evaluate(sizes).offsets),
        is_intact_(offsets_.size()) {}

  void run(size_t index) {
    const ir::Step& step = schedule_.steps[index];
    for (const int read : ir::buffers_read(step))
      EXPECT_TRUE(!is_temporary(read) || is_intact_[read]) << "step " << index;
    for (const int written : ir::buffers_written(step)) {
      for (int other = 0; other < std::ssize(offsets_); ++other) {
        if (meet(written, other)) is_intact_[other] = other == written;
      }
    }
  }

 private:
  bool is_temporary(int buffer) const {
    return schedule_.buffers[buffer].kind == ir::Buffer::Kind::Temporary;
  }
  bool meet(int a, int b) const {
    const auto end = [&](int it) {
      return offsets_[it] + schedule_.buffers[it].bytes().evaluate(sizes_);
    };
    return is_temporary(a) && is_temporary(b) && offsets_[a] < end(b) && offsets_[b] < end(a);
  }

  const ir::Schedule& schedule_;
  Sizes sizes_;
  std::vector<int64_t> offsets_;
  std::vector<bool> is_intact_;
};

TEST(Neighbours, NeverSpoilEachOthersBuffers) {
  int64_t overwrites = 0;
  for (unsigned seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 generator(seed);
    const KernelPlan plan =
        plan_of([&](Net& net, Value x) { return random_branches(net, x, generator); });
    ArenaModel arena(plan.schedule, {3, 50});
    for (size_t step = 0; step < plan.kernels.size(); ++step) arena.run(step);
    overwrites += count_overwrites(plan);
  }
  EXPECT_GT(overwrites, 10);
}

TEST(CacheUse, AChainTurnsRoundAtEachStepAndFetchesTheNextWeights) {
  const KernelPlan plan = plan_of([](Net& net, Value x) { return net.conv(x, 16); });
  const auto convolutions = std::span(plan.cache_uses).last(3);
  std::vector<bool> backward;
  for (const KernelPlan::CacheUse& use : convolutions) backward.push_back(use.runs_backward);
  EXPECT_THAT(backward, ElementsAre(true, false, true));
  EXPECT_EQ(convolutions[1].prefetched, plan.schedule.steps.back().operands[1].buffer);
  EXPECT_EQ(convolutions[2].prefetched, std::nullopt);
}

TEST(SqueezeExcitation, IsOneLaunchForAFewImages) {
  const KernelPlan plan = excitation_sample(DType::Float32).plan(90);
  const auto count_steps = [&](const Sizes& sizes) {
    return std::ranges::count_if(plan.schedule.steps,
                                 [&](const ir::Step& it) { return it.runs_at(sizes); });
  };
  EXPECT_EQ(count_steps({1, 1}), 4);
  EXPECT_GE(count_steps({100, 1}), 7);
}

}  // namespace
}  // namespace subito::cuda
