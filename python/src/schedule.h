#pragma once

#include <nanobind/nanobind.h>

namespace kiln::python {

void bind_schedule(nanobind::module_& module);

}  // namespace kiln::python
