// Bindings for `kiln.Device`, `kiln.Stream`, `kiln.Event` and the base class of `kiln.Array`.
#pragma once

#include <nanobind/nanobind.h>

namespace kiln::python {

void bind_devices(nanobind::module_& module);

}  // namespace kiln::python
