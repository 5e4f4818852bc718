#pragma once

#include <array>

#include "ort/c_api/abi.h"

namespace subito::ort {

/// The exception in flight, as a status for the client to release.
OrtStatus* current_status() noexcept;

/// Runs `work`, and returns what it throws as a status.
template <class Work>
OrtStatus* status_of(const Work& work) noexcept {
  try {
    work();
    return nullptr;
  } catch (...) {
    return current_status();
  }
}

/// A stateless lambda as a function that returns a status: null, or what the lambda throws.
template <class Lambda, class... Args>
auto returning_status(void (Lambda::* /*signature*/)(Args...) const) {
  return +[](Args... args) { return status_of([&] { Lambda{}(args...); }); };
}

const OrtApi* the_api();
/// ONNX Runtime's `OrtApiBase`.
const void* api_base();

/// ONNX Runtime's `OrtApi`. A slot that is never defined reports that it is not implemented.
class Table {
 public:
  Table();

  /// Defines a function that returns a status: null, or what the lambda throws.
  template <Slot slot, class Lambda>
  void define(Lambda /*stateless*/) {
    set<slot>(returning_status<Lambda>(&Lambda::operator()));
  }

  /// Defines a function that cannot fail, and returns what the lambda does.
  template <Slot slot, class Lambda>
  void define_plain(Lambda lambda) {
    set<slot>(+lambda);
  }

  template <Slot slot, class Object>
  void define_release() {
    define_plain<slot>([](Object* object) { delete object; });
  }

  /// Defines a setting that means nothing to Subito.
  template <Slot slot, class... Args>
  void ignore() {
    set<slot>(&succeed<Args...>);
  }

 private:
  template <class... Args>
  static OrtStatus* succeed(Args... /*unused*/) {
    return nullptr;
  }

  template <Slot slot, class Result, class... Args>
  void set(Result (*function)(Args...)) {
    static_assert(kSlotHasSignature<slot, Result(Args...)>);
    functions_[static_cast<size_t>(slot)] = reinterpret_cast<Function>(function);
  }

  using Function = void (*)();
  /// With room for the releases to come, since a client of any of them is answered.
  std::array<Function, 1024> functions_{};
};

void define_compile_api(Table& api);
void define_custom_operators(Table& api);
void define_devices(Table& api);
void define_environment(Table& api);
void define_kernels(Table& api);
void define_key_value_pairs(Table& api);
void define_memory(Table& api);
void define_options(Table& api);
void define_providers(Table& api);
void define_sessions(Table& api);
void define_statuses(Table& api);
void define_types(Table& api);
void define_values(Table& api);

}  // namespace subito::ort
