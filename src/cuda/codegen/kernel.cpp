#include "cuda/codegen/kernel.h"

#include <algorithm>
#include <bit>
#include <cctype>

#include "base/dtype.h"
#include "base/error.h"

namespace subito::cuda {

// With shift = ceil(log2(value)), magic = ceil(2^(63 + shift) / value) fits in 64 bits, and its
// error is too small to change the quotient of any number below 2^63.
Divisor divisor(int64_t value) {
  const auto by = static_cast<uint64_t>(std::max<int64_t>(value, 1));
  const auto shift = static_cast<u64>(std::bit_width(by - 1));
  if (std::has_single_bit(by)) return {static_cast<i64>(by), u64{1} << 63, shift};
  // Long division, as many bits at a time as the remainder has room for.
  uint64_t magic = 0;
  uint64_t rest = 1;
  for (u64 left = 63 + shift; left > 0;) {
    const u64 bits = std::min(left, 64 - shift);
    magic = magic << bits | (rest << bits) / by;
    rest = (rest << bits) % by;
    left -= bits;
  }
  return {static_cast<i64>(by), magic + 1, shift};
}

SmallDivisor small_divisor(int64_t value) {
  const auto by = static_cast<uint64_t>(std::max(checked_int(value), 1));
  const auto shift = static_cast<unsigned>(std::bit_width(by - 1));
  return {static_cast<int>(by),
          static_cast<unsigned>(((uint64_t{1} << (31 + shift)) + by - 1) / by), shift};
}

int checked_int(int64_t value) {
  if (value < INT32_MIN || value > INT32_MAX) {
    fail(ErrorCode::NotImplemented,
         "an axis or a grid of {} is past the GPU kernels' limit of 2^31", value);
  }
  return static_cast<int>(value);
}

std::string memory_type(DType dtype) {
  if (dtype == DType::Float16) return "Half";
  if (dtype == DType::BFloat16) return "BFloat";
  const std::optional<FloatFormat> format = float_format(dtype);
  if (!format) return register_name(dtype);
  return fmt::format("Mini<{}, {}, {}, {}>", format->exponent_bits, format->mantissa_bits,
                     format->bias, static_cast<int>(format->specials));
}

std::string register_name(DType dtype) {
  switch (register_type(dtype)) {
    case DType::Float32: return "float";
    case DType::Float64: return "double";
    case DType::Bool: return "bool";
    case DType::Int8: return "signed char";
    case DType::UInt8: return "unsigned char";
    case DType::Int16: return "short";
    case DType::UInt16: return "unsigned short";
    case DType::Int32: return "int";
    case DType::UInt32: return "unsigned";
    case DType::Int64: return "i64";
    case DType::UInt64: return "u64";
    default: fail(ErrorCode::Internal, "the GPU has no type for {}", to_string(dtype));
  }
}

std::string function_name(ir::Fn fn) {
  std::string name = "Fn::";
  bool starts_word = true;
  for (const char letter : ir::info(fn).name) {
    if (letter != '_') name += starts_word ? static_cast<char>(std::toupper(letter)) : letter;
    starts_word = letter == '_';
  }
  return name;
}

std::string cell_text(const ir::Cell& cell) {
  const auto number = [](float value) {
    return fmt::format("__uint_as_float({})", float_to_bits(value));
  };
  const auto activation = [&](const ir::Activation& a) {
    return fmt::format("{{Activation::Kind({}), {}, {}}}", static_cast<int>(a.kind),
                       number(a.alpha), number(a.beta));
  };
  return fmt::format("Cell{{Cell::Kind({}), {}, {}, {}, {}, {}, {}}}", static_cast<int>(cell.kind),
                     cell.reverse, cell.couple_input_and_forget, number(cell.clip),
                     activation(cell.f), activation(cell.g), activation(cell.h));
}

std::string anchor_module(std::string_view function, std::string_view problem,
                          std::string_view definitions, int threads, int resident_blocks) {
  return fmt::format(R"(#include "cuda/kernels/{}.cuh"
#include "cuda/kernels/region.cuh"
using namespace subito::cuda;
{}
extern "C" __global__ void __launch_bounds__({}, {})
run(const __grid_constant__ {} problem, const __grid_constant__ Argument argument) {{
  const Body& body = argument;
  {}<Config>(problem, body);
  publish_extremes(body);
}}
)",
                     function, definitions, threads, resident_blocks, problem, function);
}

}  // namespace subito::cuda
