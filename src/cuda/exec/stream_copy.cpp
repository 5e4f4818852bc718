#include "cuda/exec/stream_copy.h"

#include <cstring>

#if defined(__x86_64__) || defined(_M_X64)
#include <emmintrin.h>
#endif

namespace subito::cuda {

void stream_copy(std::byte* to, const std::byte* from, size_t bytes) {
  size_t at = 0;
#if defined(__x86_64__) || defined(_M_X64)
  constexpr size_t kLine = 64;
  // The processor's own prefetching stops at the end of each page.
  constexpr size_t kLead = 2048;
  for (; at + kLine <= bytes; at += kLine) {
    if (at + kLead < bytes)
      _mm_prefetch(reinterpret_cast<const char*>(from + at + kLead), _MM_HINT_T1);
    for (size_t i = at; i < at + kLine; i += sizeof(__m128i)) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(to + i),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + i)));
    }
  }
  _mm_sfence();
#endif
  std::memcpy(to + at, from + at, bytes - at);
}

}  // namespace subito::cuda
