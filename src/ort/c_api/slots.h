#pragma once

#include <cstddef>

namespace subito::ort {

/// A position in the table of functions that ONNX Runtime's clients call through.
enum class Slot : size_t {
#define STATUS(name) name,
#define PLAIN(name) name,
#include "ort/c_api/slots.def"
#undef STATUS
#undef PLAIN
};

}  // namespace subito::ort
