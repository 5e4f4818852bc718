// Takes the place of src/ort/c_api/abi.h, so that the compiler checks the position and the
// signature of each of our functions against ONNX Runtime's own header.
#pragma once

#include <onnxruntime_c_api.h>

#include <cstddef>
#include <type_traits>

#include "ort/c_api/slots.h"

namespace subito::ort {

template <class Pointer>
struct Plain;
template <class Result, class... Args, bool kNoexcept>
struct Plain<Result (*)(Args...) noexcept(kNoexcept)> {
  using Signature = Result(Args...);
  using Returns = Result;
};

template <Slot, class Signature>
inline constexpr bool kSlotHasSignature = true;

// A slot that is newer than the header is not a member of its OrtApi, and goes unchecked.
#define CHECK_SLOT(name, returns_status)                                                        \
  template <class Api>                                                                          \
  constexpr bool is_in_place_##name() {                                                         \
    if constexpr (requires { &Api::name; }) {                                                   \
      return offsetof(Api, name) == sizeof(void*) * size_t(Slot::name) &&                       \
             (Slot::name == Slot::CreateStatus ||                                               \
              std::is_same_v<typename Plain<decltype(Api::name)>::Returns, OrtStatus*> ==       \
                  returns_status);                                                              \
    }                                                                                           \
    return sizeof(Api) <= sizeof(void*) * size_t(Slot::name);                                   \
  }                                                                                             \
  static_assert(is_in_place_##name<OrtApi>());                                                  \
  template <class Signature>                                                                    \
    requires(sizeof(OrtApi) > sizeof(void*) * size_t(Slot::name) && !std::is_void_v<Signature>) \
  inline constexpr bool kSlotHasSignature<Slot::name, Signature> = std::is_same_v<              \
      Signature,                                                                                \
      typename Plain<decltype(std::conditional_t<true, OrtApi, Signature>::name)>::Signature>;
#define STATUS(name) CHECK_SLOT(name, true)
#define PLAIN(name) CHECK_SLOT(name, false)
#include "ort/c_api/slots.def"
#undef STATUS
#undef PLAIN

}  // namespace subito::ort
