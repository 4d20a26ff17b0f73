#pragma once

#include <nanobind/nanobind.h>

namespace kiln::python {

void bind_vta(nanobind::module_& module);

}  // namespace kiln::python
