// Conversions between Python objects and Kiln constants.
#pragma once

#include <nanobind/nanobind.h>

#include "kiln/constant.h"

namespace kiln::python {

namespace nb = nanobind;

/// Returns `Opaque` for an object that a kernel cannot use.
Constant to_constant(nb::handle object);

/// Returns None unless `constant` is a number, a string, a dtype or a list.
nb::object to_python(const Constant& constant);

/// Normalises an identifier from source text to Unicode NFKC, as Python does.
nb::str normalize_identifier(const std::string& name);

}  // namespace kiln::python
