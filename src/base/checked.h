#pragma once

#include <cstdint>
#include <span>

#include "base/error.h"

namespace subito {

[[noreturn]] inline void fail_overflow() {
  fail(ErrorCode::InvalidArgument, "a size does not fit in 64 bits");
}

/// Sets `sum` to the result modulo 2^64.
constexpr bool add_overflows(int64_t a, int64_t b, int64_t& sum) {
  sum = static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
  return ((a ^ sum) & (b ^ sum)) < 0;
}

/// Likewise.
constexpr bool mul_overflows(int64_t a, int64_t b, int64_t& product) {
#ifdef __GNUC__
  return __builtin_mul_overflow(a, b, &product);  // Spares a division on each request's path.
#else
  product = static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
  return a == -1 ? b == INT64_MIN : a != 0 && product / a != b;
#endif
}

inline int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (add_overflows(a, b, sum)) fail_overflow();
  return sum;
}

inline int64_t checked_mul(int64_t a, int64_t b) {
  int64_t product = 0;
  if (mul_overflows(a, b, product)) fail_overflow();
  return product;
}

inline int64_t checked_product(std::span<const int64_t> factors) {
  int64_t product = 1;
  for (const int64_t factor : factors) product = checked_mul(product, factor);
  return product;
}

/// Rounds towards minus infinity. `b` is not 0.
constexpr int64_t floor_div(int64_t a, int64_t b) {
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

/// For `a >= 0` and `b > 0`.
constexpr int64_t ceil_div(int64_t a, int64_t b) { return a / b + (a % b != 0 ? 1 : 0); }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

}  // namespace subito
