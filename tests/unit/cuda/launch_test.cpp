// Every choice that a kernel matches, at sizes from nothing to large, against the card's limits.
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <random>

#include "cuda/codegen/attention_masks.h"
#include "cuda/samples.h"
#include "subito/error.h"

namespace subito::cuda {
namespace {

using Sizes = std::array<int64_t, 2>;

std::vector<Sizes> sweep() {
  std::vector<Sizes> all;
  for (const int64_t batch : {0, 1, 3, 32, 700}) {
    for (const int64_t length : {0, 1, 2, 7, 16, 33, 128, 197, 1025, 2500}) {
      if (batch * length < 200000) all.push_back({batch, length});
    }
  }
  return all;
}

int launch_bounds(const std::string& source) {
  const std::string_view marker = "__launch_bounds__(";
  return std::stoi(source.substr(source.rfind(marker) + marker.size()));
}

void expect_fits(const Launch& launch, int most_threads, const GpuInfo& gpu) {
  const int threads = launch.width * launch.height;
  EXPECT_GT(threads, 0);
  EXPECT_EQ(threads % 32, 0) << "shuffles need whole warps";
  EXPECT_LE(threads, std::min(most_threads, 1024));
  EXPECT_GE(launch.shared_bytes, 0);
  EXPECT_LE(launch.shared_bytes, gpu.shared_per_block);
  EXPECT_LE(launch.blocks, INT32_MAX);
  EXPECT_LE((launch.problem.size() + launch.body.size()) * 8, 4096) << "the arguments' bytes";
  EXPECT_TRUE(!launch.clustered || (gpu.has_wgmma() && launch.split_k <= 8));
}

void expect_splits_cover_the_product(const Launch& launch) {
  GemmProblem problem;
  std::memcpy(&problem, launch.problem.data(), sizeof problem);
  EXPECT_GE(problem.k_tiles_per_split * launch.split_k, problem.k_tiles);
  if (launch.split_k == 1) return;
  EXPECT_LT(problem.k_tiles_per_split * (launch.split_k - 1), problem.k_tiles) << "an idle split";
  if (launch.clustered) return;
  EXPECT_NE(problem.partials, nullptr);
  EXPECT_LE(launch.blocks, kArrivalCounters);
}

using Addresses = std::vector<uint64_t>;

bool has_blocks(const Kernel& kernel, const Sizes& sizes, const Addresses& addresses) {
  return kernel.bind(kernel.choose(sizes), {sizes, addresses}).blocks > 0;
}

// The passes of a sort, a scan or an FFT share a description, and short rows need only one of them.
void expect_all_work_is_launched(const KernelPlan& plan, const Addresses& addresses) {
  for (const Sizes& sizes : sweep()) {
    if (sizes[0] * sizes[1] == 0) continue;
    std::map<std::string, bool> launched;
    for (const auto& kernel : plan.kernels)
      launched[kernel->describe(sizes)] |= has_blocks(*kernel, sizes, addresses);
    for (const auto& [work, is_launched] : launched) {
      const bool is_needed =
          !work.starts_with("visible_keys") || skips_hidden_keys(sizes[1], sizes[1]);
      EXPECT_EQ(is_launched, is_needed) << work;
    }
  }
}

void check_every_choice(const Kernel& kernel, const Addresses& addresses, const GpuInfo& gpu) {
  std::map<int, int> most_threads;
  for (const Sizes& sizes : sweep()) {
    const std::string work = kernel.describe(sizes);
    std::vector<Choice> choices = kernel.candidates(sizes);
    choices.push_back(kernel.choose(sizes));
    ASSERT_THAT(kernel.generic_variants(), testing::Contains(choices.back().variant)) << work;
    for (const Choice& choice : choices) {
      SCOPED_TRACE(fmt::format("{}: {} as {}", gpu.name, work, kernel.describe(choice)));
      const auto [bounds, is_new] = most_threads.try_emplace(choice.variant);
      if (is_new) bounds->second = launch_bounds(kernel.source(choice.variant));
      const Launch launch = kernel.bind(choice, {sizes, addresses});
      ASSERT_EQ(launch.blocks > 0, has_blocks(kernel, sizes, addresses));

      if (launch.blocks == 0) continue;
      expect_fits(launch, bounds->second, gpu);
      if (work.starts_with("gemm")) expect_splits_cover_the_product(launch);
      if (testing::Test::HasFailure()) return;
    }
  }
}

class Launches : public testing::TestWithParam<Sample> {};

TEST_P(Launches, FitEveryCardAtEverySize) {
  for (const int arch : kArchs) {
    const KernelPlan plan = GetParam().plan(arch);
    const Addresses addresses(plan.schedule.buffers.size(), uint64_t{1} << 40);
    expect_all_work_is_launched(plan, addresses);
    for (const auto& kernel : plan.kernels) {
      check_every_choice(*kernel, addresses, typical_gpu(arch));
      if (HasFailure()) return;
    }
  }
}

const testing::PrintToStringParamName kByName;
INSTANTIATE_TEST_SUITE_P(Portable, Launches, testing::ValuesIn(portable_samples()), kByName);
INSTANTIATE_TEST_SUITE_P(Products, Launches, testing::ValuesIn(gemm_samples()), kByName);
INSTANTIATE_TEST_SUITE_P(Attention, Launches, testing::ValuesIn(attention_samples()), kByName);

TEST(Choices, OnlyAProductThatLeavesTheCardIdleIsSplit) {
  const Sample linear = sample_named("linear");
  for (const int arch : kArchs) {
    const KernelPlan plan = linear.plan(arch);
    const Kernel& kernel = *linear.find(plan);
    const auto is_split = [](const Choice& choice) { return choice.split_k > 1; };
    EXPECT_TRUE(std::ranges::any_of(kernel.candidates(Sizes{1, 8}), is_split)) << arch;
    EXPECT_FALSE(std::ranges::any_of(kernel.candidates(Sizes{64, 1024}), is_split)) << arch;
  }
}

TEST(Choices, AWideProductOfFewRowsTakesSmallTilesRatherThanASplit) {
  const Sample wide{"wide", "gemm", [](passes::Net& net, const ir::Dim& n, const ir::Dim& length) {
                      return net.linear(net.input({n, length, 768}, DType::Float16), 2304);
                    }};
  const KernelPlan plan = wide.plan(90);
  EXPECT_EQ(wide.find(plan)->choose(Sizes{1, 128}).split_k, 1);
}

TEST(Choices, ALargeConvolutionLoadsPatchesWithoutTuning) {
  const Sample conv = sample_named("deep_conv");
  const KernelPlan plan = conv.plan(90);
  const Kernel& kernel = *conv.find(plan);
  EXPECT_LE(kernel.generic_variants().size(), 4);
  EXPECT_THAT(kernel.describe(kernel.choose(Sizes{4, 256})), testing::HasSubstr("halo"));
  EXPECT_THAT(kernel.describe(kernel.choose(Sizes{1, 8})), testing::HasSubstr("split"));
}

TEST(Choices, AttentionNeedsTensorCoresAndPermissionToRound) {
  EXPECT_TRUE(has_attention_kernel({typical_gpu(80)}, DType::Float32, 64, 64));
  EXPECT_FALSE(has_attention_kernel({typical_gpu(80), false}, DType::Float32, 64, 64));
  EXPECT_TRUE(has_attention_kernel({typical_gpu(70)}, DType::Float16, 64, 64));
  EXPECT_TRUE(has_attention_kernel({typical_gpu(75)}, DType::Float16, 64, 64));
  EXPECT_FALSE(has_attention_kernel({typical_gpu(75)}, DType::BFloat16, 64, 64));
  EXPECT_FALSE(has_attention_kernel({typical_gpu(90)}, DType::Float64, 64, 64));
  EXPECT_FALSE(has_attention_kernel({typical_gpu(90)}, DType::Float16, 512, 64));
}

/// Powers of two, their neighbours and random numbers of every width, from 1 to `largest`.
std::vector<int64_t> awkward_numbers(int64_t largest) {
  std::mt19937_64 generator(1);
  std::vector<int64_t> numbers;
  for (int64_t ones = largest; ones > 0; ones /= 2) {
    numbers.insert(numbers.end(), {ones, ones / 2 + 1, std::min(ones / 2 + 2, largest)});
    numbers.push_back(1 + static_cast<int64_t>(generator() % ones));
  }
  return numbers;
}

/// A quotient is most easily wrong on either side of a multiple.
void for_each_division(int64_t largest, const std::function<void(int64_t, int64_t)>& check) {
  const std::vector<int64_t> numbers = awkward_numbers(largest);
  for (const int64_t by : numbers) {
    for (const int64_t n : numbers) {
      for (const int64_t near : {n, n / by * by, std::max<int64_t>(n / by * by - 1, 0)}) {
        ASSERT_NO_FATAL_FAILURE(check(near, by)) << near << " / " << by;
      }
    }
  }
}

// These two multiply as `peel` in kernels/common.cuh does.
TEST(Divisor, AgreesWithDivision) {
  for_each_division(INT64_MAX, [](int64_t n, int64_t value) {
    const Divisor by = divisor(value);
    ASSERT_EQ(static_cast<int64_t>(__uint128_t{2} * n * by.magic >> 64 >> by.shift), n / value);
  });
  EXPECT_EQ(divisor(0).value, 1);
}

TEST(Divisor, TheSmallOneAgreesWithDivision) {
  for_each_division(INT32_MAX, [](int64_t n, int64_t value) {
    const SmallDivisor by = small_divisor(value);
    ASSERT_EQ(static_cast<int64_t>(uint64_t{2} * n * by.magic >> 32 >> by.shift), n / value);
  });
  EXPECT_EQ(small_divisor(0).value, 1);
  EXPECT_THROW(small_divisor(int64_t{INT32_MAX} + 1), Error);
}

}  // namespace
}  // namespace subito::cuda
