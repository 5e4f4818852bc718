#include "compare.h"

#include <algorithm>
#include <cmath>

#include "report.h"
#include "report/placeholder_inputs.h"
#include "subito/cast.h"

namespace subito::cli {
namespace {

constexpr double kOnnxRelativeLimit = 1e-3;
constexpr double kOnnxAbsoluteLimit = 1e-7;

double default_tolerance(DType dtype, Precision precision) {
  if (dtype == DType::BFloat16 || precision == Precision::Bf16) return 5e-2;
  if (dtype == DType::Float16 || precision == Precision::Fp16) return 1e-2;
  return 1e-4;
}

template <class T, class Match>
std::optional<std::string> first_mismatch(const Tensor& actual, const Tensor& expected,
                                          Match match) {
  const std::span<const T> got = actual.values<T>();
  const std::span<const T> wanted = expected.values<T>();
  std::optional<size_t> first;
  size_t count = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    if (!match(got[i], wanted[i]) && count++ == 0) first = i;
  }
  if (!first) return std::nullopt;
  return fmt::format("differs in {} of {} elements; element {} is {}, not {}", count, got.size(),
                     *first, got[*first], wanted[*first]);
}

std::optional<std::string> float_difference(const Tensor& actual, const Tensor& expected,
                                            double tolerance) {
  double largest = 0;
  for (const double value : expected.values<double>()) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  return first_mismatch<double>(actual, expected, [&](double got, double wanted) {
    if (!std::isfinite(wanted)) return got == wanted || (std::isnan(got) && std::isnan(wanted));
    const double onnx_limit = kOnnxAbsoluteLimit + kOnnxRelativeLimit * std::abs(wanted);
    return std::abs(got - wanted) <= std::max(onnx_limit, tolerance * largest);
  });
}

}  // namespace

std::optional<std::string> difference(const Value& actual, const Value& expected,
                                      Precision precision, std::optional<double> tolerance) {
  if (describe(actual) != describe(expected)) {
    return fmt::format("is {}, not {}", describe(actual), describe(expected));
  }
  if (const auto* sequence = std::get_if<Sequence>(&actual)) {
    for (size_t i = 0; i < sequence->size(); ++i) {
      const auto found =
          difference((*sequence)[i], std::get<Sequence>(expected)[i], precision, tolerance);
      if (found) return fmt::format("has a tensor at {} that {}", i, *found);
    }
  }
  const auto* got = std::get_if<Tensor>(&actual);
  if (!got) return std::nullopt;
  const auto& wanted = std::get<Tensor>(expected);
  const DType dtype = wanted.dtype();
  if (dtype == DType::String) return first_mismatch<std::string>(*got, wanted, std::equal_to());
  if (!report::holds_floats(dtype)) {
    return first_mismatch<int64_t>(cast(*got, DType::Int64), cast(wanted, DType::Int64),
                                   std::equal_to());
  }
  return float_difference(cast(*got, DType::Float64), cast(wanted, DType::Float64),
                          tolerance.value_or(default_tolerance(dtype, precision)));
}

}  // namespace subito::cli
