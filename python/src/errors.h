// Translates C++ exceptions to Python exceptions.
#pragma once

#include <nanobind/nanobind.h>

namespace kiln::python {

namespace nb = nanobind;

void bind_errors();

/// Sets the Python error indicator from the exception that is being handled.
void translate_current_exception() noexcept;

/// Calls `body` and translates its exceptions, for functions that Python calls without going through nanobind.
template <class Body>
PyObject* translate_exceptions(const Body& body) noexcept {
  try {
    return body().release().ptr();
  } catch (...) {
    translate_current_exception();
    return nullptr;
  }
}

}  // namespace kiln::python
