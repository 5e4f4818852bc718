#pragma once

#include <nanobind/nanobind.h>

#include <optional>

#include "subito/session.h"

namespace subito::python {

namespace nb = nanobind;

/// A `Value` that Python holds as it is, unconverted.
struct HeldValue {
  Value value;
};

/// Views a dense, aligned array of a native NumPy type. Anything else gives nothing.
std::optional<Tensor> view_buffer(nb::handle array);

/// None, a NumPy array or a list of them. Arrays share the memory of host tensors.
nb::object to_numpy(const Value& value);

/// The function `name` of the package's `_convert` module, which handles the rarer conversions.
nb::object converter(const char* name);

void define_values(nb::module_& module);

}  // namespace subito::python
