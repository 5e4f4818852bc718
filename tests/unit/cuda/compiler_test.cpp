// NVRTC is slow, so each sample meets only some of the architectures.
#include "cuda/jit/nvrtc.h"

#include <set>

#include "cuda/samples.h"
#include "subito/error.h"

namespace subito::cuda {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

constexpr int kDriverVersion = 13000;
/// It gets NVRTC 12, as Volta does with any driver.
constexpr int kOldDriverVersion = 12040;

struct Target {
  Sample sample;
  int arch;
  bool tuned = false;  ///< Whether to compile the variants that only the tuner asks for.
  int driver_version = kDriverVersion;
};

void PrintTo(const Target& target, std::ostream* out) {
  *out << target.sample.name << "_sm" << target.arch << (target.tuned ? "_tuned" : "")
       << (target.driver_version == kDriverVersion ? "" : "_nvrtc12");
}

std::vector<Target> targets() {
  constexpr std::array kMmaArchs{80, 86, 87, 89, 100, 120};
  std::vector<Target> all;
  size_t turn = 0;
  for (const Sample& sample : portable_samples()) {
    all.push_back({sample, kArchs[turn++ % kArchs.size()]});
  }
  for (const Sample& sample : gemm_samples()) {
    for (const int arch : {70, 75, kMmaArchs[turn++ % kMmaArchs.size()], 90}) {
      all.push_back({sample, arch});
    }
  }
  for (const Sample& sample : attention_samples()) {
    all.push_back({sample, kMmaArchs[turn++ % kMmaArchs.size()]});
  }
  for (const int arch : {75, 89, 90}) all.push_back({sample_named("byte_matmul"), arch});
  for (const int arch : {89, 90}) all.push_back({sample_named("fp8_matmul"), arch});
  for (const int arch : {70, 75}) all.push_back({sample_named("masked_attention"), arch});
  all.push_back({excitation_sample(DType::Float16), 90});
  for (const Sample& sample : decoding_samples()) {
    for (const int arch : {70, 75, kMmaArchs[turn++ % kMmaArchs.size()]})
      all.push_back({sample, arch});
  }
  for (const char* name : {"linear", "conv", "dilated_conv", "deep_conv", "depthwise",
                           "masked_attention", "short_row_fold"}) {
    all.push_back({sample_named(name), 90, true});
    all.push_back({sample_named(name), 90, false, kOldDriverVersion});
  }
  return all;
}

std::set<int> tuning_variants(const Kernel& kernel) {
  std::set<int> variants;
  for (const std::array<int64_t, 2> sizes : {std::array<int64_t, 2>{1, 50}, {64, 500}}) {
    for (const Choice& choice : kernel.candidates(sizes)) variants.insert(choice.variant);
  }
  for (const int generic : kernel.generic_variants()) variants.erase(generic);
  return variants;
}

bool lacks_nvrtc_12(int arch, int driver_version) {
  return (arch < 75 || driver_version < kDriverVersion) &&
         inspect_nvrtc(arch, driver_version).state != Finding::State::Usable;
}

class Compiles : public testing::TestWithParam<Target> {};

TEST_P(Compiles, ToMachineCode) {
  const auto& [sample, arch, tuned, driver_version] = GetParam();
  if (lacks_nvrtc_12(arch, driver_version)) GTEST_SKIP() << "it needs NVRTC 12";
  const KernelPlan plan = sample.plan(arch);
  const Kernel* kernel = sample.find(plan);
  ASSERT_NE(kernel, nullptr);
  const std::set<int> variants =
      tuned ? tuning_variants(*kernel) : std::set{kernel->choose(plan.schedule.examples).variant};
  ASSERT_FALSE(variants.empty());
  for (const int variant : variants) {
    const std::string image = Nvrtc(arch, driver_version).compile(kernel->source(variant));
    EXPECT_THAT(image, testing::AllOf(StartsWith("\177ELF"), HasSubstr(".text.run")));
  }
}

INSTANTIATE_TEST_SUITE_P(, Compiles, testing::ValuesIn(targets()),
                         testing::PrintToStringParamName());

TEST(Nvrtc, EachCardMultipliesWithItsOwnInstructions) {
  const Sample linear = sample_named("linear");
  const std::pair<int, const char*> cases[] = {{80, "mma.sync"}, {90, "wgmma.mma_async"}};
  for (const auto& [arch, instruction] : cases) {
    const KernelPlan plan = linear.plan(arch);
    const Kernel& kernel = *linear.find(plan);
    const Nvrtc portable(arch, kDriverVersion, /*portable=*/true);
    EXPECT_THAT(portable.compile(kernel.source(kernel.generic_variants()[0])),
                HasSubstr(instruction));
  }
}

TEST(Nvrtc, VoltaMultipliesFloat16OnTensorCores) {
  if (lacks_nvrtc_12(70, kDriverVersion)) GTEST_SKIP() << "it needs NVRTC 12";
  for (const char* name : {"linear", "conv", "masked_attention"}) {
    const Sample sample = sample_named(name);
    const KernelPlan plan = sample.plan(70);
    const Kernel& kernel = *sample.find(plan);
    const Nvrtc portable(70, kDriverVersion, /*portable=*/true);
    EXPECT_THAT(portable.compile(kernel.source(kernel.generic_variants()[0])),
                HasSubstr("mma.sync.aligned.m8n8k4"))
        << name;
  }
}

TEST(Nvrtc, ACardNewerThanNvrtcGetsPtx) {
  const KernelPlan plan = sample_named("lookup").plan(120);
  EXPECT_THAT(Nvrtc(990, kDriverVersion).compile(plan.kernels[0]->source(0)),
              HasSubstr(".entry run("));
}

TEST(Nvrtc, ItsIdentityTellsImagesApart) {
  const std::string identity = Nvrtc(80, kDriverVersion).identity();
  EXPECT_EQ(identity, Nvrtc(80, kDriverVersion).identity());
  EXPECT_NE(identity, Nvrtc(86, kDriverVersion).identity());
  EXPECT_NE(identity, Nvrtc(80, kDriverVersion, /*portable=*/true).identity());
}

TEST(Nvrtc, AFailureCarriesTheLog) {
  EXPECT_THAT([] { Nvrtc(80, kDriverVersion).compile("int x = missing;"); },
              testing::ThrowsMessage<Error>(HasSubstr("\"missing\" is undefined")));
}

}  // namespace
}  // namespace subito::cuda
