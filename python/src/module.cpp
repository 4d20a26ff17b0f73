// The entry point of the extension module `kiln._core`.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "devices.h"
#include "docstrings.h"
#include "errors.h"
#include "kernel_object.h"
#include "kiln/kernel.h"
#include "kiln/kiln.h"
#include "ops.h"
#include "program.h"
#include "remote.h"
#include "schedule.h"
#include "tensors.h"
#include "tuning.h"
#include "vta.h"

namespace kiln::python {
namespace {

using namespace nb::literals;

void bind_benchmark(nb::module_& module) {
  nb::class_<Timing>(module, "Timing", docstrings::Timing)
      .def_ro("median", &Timing::median, docstrings::Timing_median)
      .def_ro("min", &Timing::min, docstrings::Timing_min)
      .def_ro("max", &Timing::max, docstrings::Timing_max)
      .def_ro("calls", &Timing::calls, docstrings::Timing_calls)
      .def("__float__", [](const Timing& self) { return self.median; })
      .def("__repr__", [](const Timing& self) {
        return fmt::format("<{:.4g} ms per call: median of {} calls, min {:.4g}, max {:.4g}>", 1e3 * self.median,
                           self.calls, 1e3 * self.min, 1e3 * self.max);
      });
  module.def(
      "benchmark",
      [](const nb::callable& function, double seconds, const std::optional<nb::callable>& reset) {
        return benchmark(
            [&] {
              function();
              if (PyErr_CheckSignals() != 0) throw nb::python_error();
            },
            seconds, reset ? std::function<void()>([&] { (*reset)(); }) : nullptr);
      },
      "function"_a, "seconds"_a = 0.2, "reset"_a = nb::none(), docstrings::benchmark);
}

nb::dict get_language_docstrings() {
  nb::dict result;
  for (const auto& [name, docstring] : docstrings::language) result[name] = docstring;
  return result;
}

}  // namespace
}  // namespace kiln::python

NB_MODULE(_core, module) {
  using namespace kiln::python;
  // Objects of other libraries may still reference kernels at exit, which nanobind would report as leaks.
  nb::set_leak_warnings(false);
  bind_errors();
  bind_devices(module);
  bind_benchmark(module);
  bind_kernels(module);
  bind_ops(module);
  bind_programs(module);
  bind_remote(module);
  bind_schedule(module);
  bind_tensors(module);
  bind_tuning(module);
  bind_vta(module);
  module.def("thread_count", &kiln::thread_count, docstrings::thread_count);
  module.def("get_language_names", &kiln::get_language_names);
  module.def("get_language_docstrings", get_language_docstrings);
}
