#include "cuda/codegen/wgmma.h"

#include <fmt/format.h>

#include <ranges>

#include "base/text.h"

namespace subito::cuda {
namespace {

std::string each(int first, int count, const char* pattern) {
  return join(std::views::iota(first, first + count), ", ",
              [&](int i) { return fmt::format(fmt::runtime(pattern), i); });
}

/// The instruction up to its first operand, the sums.
std::string instruction(DType dtype, int columns) {
  const bool tf32 = dtype == DType::Float32;
  const char* narrow = dtype == DType::Float16 ? "f16" : "bf16";
  return fmt::format("wgmma.mma_async.sync.aligned.m64n{0}k{1}.f32.{2}.{2} {{{3}}}", columns,
                     tf32 ? 8 : 16, tf32 ? "tf32" : narrow, each(0, columns / 2, "%{}"));
}

}  // namespace

std::string wgmma_function(DType dtype, int columns) {
  const int sums = columns / 2;
  return fmt::format(
      R"(static void wgmma(float (&sums)[{0}], u64 a, u64 b, int adds = 1) {{
  asm volatile("{{ .reg .pred p; setp.ne.b32 p, %{3}, 0; {1}, %{0}, %{2}, p, 1, 1{4}; }}"
               : {5} : "l"(a), "l"(b), "r"(adds));
}})",
      sums, instruction(dtype, columns), sums + 1, sums + 2,
      dtype == DType::Float32 ? "" : ", 0, 0", each(0, sums, "\"+f\"(sums[{}])"));
}

std::string wgmma_from_registers(DType dtype, int columns) {
  const int sums = columns / 2;
  return fmt::format(
      R"(static void wgmma(float (&sums)[{}], const unsigned (&a)[4], u64 b) {{
  asm volatile("{}, {{{}}}, %{}, 1, 1, 1, 1;"
               : {} : {}, "l"(b));
}})",
      sums, instruction(dtype, columns), each(sums, 4, "%{}"), sums + 4,
      each(0, sums, "\"+f\"(sums[{}])"), each(0, 4, "\"r\"(a[{}])"));
}

}  // namespace subito::cuda
