// What the kernels of regions that stand alone have in common.
#pragma once

#include "base/dtype.h"
#include "base/text.h"
#include "cuda/codegen/region_writer.h"
#include "cuda/driver/gpu_info.h"

namespace subito::cuda {

inline constexpr int kMapThreads = 256;

class RegionKernel : public Kernel {
 public:
  std::string source(int variant) const override {
    return fmt::format(R"(#include "cuda/kernels/region.cuh"
using namespace subito::cuda;
{}
extern "C" __global__ void __launch_bounds__({}) run(const __grid_constant__ Argument argument) {{
const Body& body = argument;
body.run();
publish_extremes(body);
}}
)",
                       bodies_[variant].source, variant == 0 ? most_threads_ : kMapThreads);
  }

  std::string describe(Symbols symbols) const override {
    return fmt::format("{} {}", name_, to_string(ir::evaluate(shape_, symbols)));
  }

 protected:
  RegionKernel(const char* name, ir::Shape shape, int most_threads)
      : name_(name), shape_(std::move(shape)), most_threads_(most_threads) {}

  void add_variant(Body body) { bodies_.push_back(std::move(body)); }
  const Body& body(int variant = 0) const { return bodies_[variant]; }
  int variants() const { return static_cast<int>(bodies_.size()); }

 private:
  const char* name_;
  ir::Shape shape_;
  int most_threads_;
  std::vector<Body> bodies_;
};

std::unique_ptr<const Kernel> make_reduction_kernel(const RegionSpec& spec, const GpuInfo& gpu);

}  // namespace subito::cuda
