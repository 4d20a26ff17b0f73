#pragma once

#include <nanobind/nanobind.h>

namespace kiln::python {

void bind_programs(nanobind::module_& module);

}  // namespace kiln::python
