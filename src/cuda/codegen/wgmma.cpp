#include "cuda/codegen/wgmma.h"

#include <fmt/format.h>

#include <ranges>

#include "base/error.h"
#include "base/text.h"
#include "ir/ops.h"

namespace subito::cuda {
namespace {

std::string each(int first, int count, const char* pattern) {
  return join(std::views::iota(first, first + count), ", ",
              [&](int i) { return fmt::format(fmt::runtime(pattern), i); });
}

struct Form {
  const char* types;
  const char* options;  ///< The last operands: no negation, and no transposition.
};

Form form_of(DType dtype) {
  switch (dtype) {
    case DType::Float32: return {"k8.f32.tf32.tf32", ", 1, 1"};
    case DType::Float16: return {"k16.f32.f16.f16", ", 1, 1, 0, 0"};
    case DType::BFloat16: return {"k16.f32.bf16.bf16", ", 1, 1, 0, 0"};
    case DType::Float8E4M3FN: return {"k32.f32.e4m3.e4m3", ", 1, 1"};
    case DType::Int8: return {"k32.s32.s8.s8", ""};
    case DType::UInt8: return {"k32.s32.u8.s8", ""};
    default: fail(ErrorCode::Internal, "wgmma does not take {}", to_string(dtype));
  }
}

/// The instruction up to its first operand, the sums.
std::string instruction(DType dtype, int columns) {
  return fmt::format("wgmma.mma_async.sync.aligned.m64n{}{} {{{}}}", columns, form_of(dtype).types,
                     each(0, columns / 2, "%{}"));
}

}  // namespace

std::string wgmma_function(DType dtype, int columns) {
  const int sums = columns / 2;
  const bool of_integers = ir::is_byte_integer(dtype);
  return fmt::format(
      R"(static void wgmma({6} (&sums)[{0}], u64 a, u64 b, int adds = 1) {{
asm volatile("{{ .reg .pred p; setp.ne.b32 p, %{3}, 0; {1}, %{0}, %{2}, p{4}; }}"
: {5} : "l"(a), "l"(b), "r"(adds));
}})",
      sums, instruction(dtype, columns), sums + 1, sums + 2, form_of(dtype).options,
      each(0, sums, of_integers ? "\"+r\"(sums[{}])" : "\"+f\"(sums[{}])"),
      of_integers ? "int" : "float");
}

std::string wgmma_from_registers(DType dtype, int columns) {
  const int sums = columns / 2;
  return fmt::format(
      R"(static void wgmma(float (&sums)[{}], const unsigned (&a)[4], u64 b) {{
  asm volatile("{}, {{{}}}, %{}, 1, 1, 1{};"
               : {} : {}, "l"(b));
}})",
      sums, instruction(dtype, columns), each(sums, 4, "%{}"), sums + 4,
      dtype == DType::Float32 ? "" : ", 1", each(0, sums, "\"+f\"(sums[{}])"),
      each(0, 4, "\"r\"(a[{}])"));
}

}  // namespace subito::cuda
