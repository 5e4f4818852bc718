#include "ort/c_api/table.h"

#include "ort/c_api/objects.h"
#include "subito/export.h"

namespace subito::ort {
namespace {

OrtStatus* not_implemented(const char* function) {
  return status_of([&] {
    throw Error(ErrorCode::NotImplemented, fmt::format("Subito does not implement {}", function));
  });
}

// These stand in for functions of any arguments, which the caller cleans up on every platform that
// we run on.
OrtStatus* newer_function() { return not_implemented("this function of a newer ONNX Runtime"); }
void* nothing() { return nullptr; }

struct ApiBase {
  const OrtApi* (*get_api)(uint32_t version);
  const char* (*get_version_string)();
};

}  // namespace

Table::Table() {
  functions_.fill(reinterpret_cast<Function>(&newer_function));
  Function* next = functions_.data();
#define STATUS(name) *next++ = reinterpret_cast<Function>(+[] { return not_implemented(#name); });
#define PLAIN(name) *next++ = reinterpret_cast<Function>(&nothing);
#include "ort/c_api/slots.def"
#undef STATUS
#undef PLAIN
  define_compile_api(*this);
  define_custom_operators(*this);
  define_devices(*this);
  define_environment(*this);
  define_kernels(*this);
  define_key_value_pairs(*this);
  define_memory(*this);
  define_options(*this);
  define_providers(*this);
  define_sessions(*this);
  define_statuses(*this);
  define_types(*this);
  define_values(*this);
}

const OrtApi* the_api() {
  static const Table table;
  return reinterpret_cast<const OrtApi*>(&table);
}

const void* api_base() {
  static constexpr ApiBase kBase{[](uint32_t /*version*/) { return the_api(); },
                                 [] { return kOrtVersion; }};
  return &kBase;
}

extern "C" SUBITO_API const void* OrtGetApiBase() noexcept { return api_base(); }

}  // namespace subito::ort
