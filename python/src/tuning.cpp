// The bindings that python/kiln/_autotune.py uses.
#include "tuning.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "docstrings.h"
#include "kernel_object.h"
#include "kiln/cache.h"
#include "kiln/files.h"
#include "kiln/staged_arguments.h"
#include "kiln/tuning.h"

namespace kiln::python {

void bind_tuning(nb::module_& module) {
  module.def("describe_call", [](KernelObject& kernel, const nb::tuple& positional, const nb::dict& keywords) {
    const Call call(kernel, positional, keywords);
    const auto [device, key] = describe_call(kernel.kernel(), call.arguments());
    return nb::make_tuple(call.get_named_arguments(), device, key);
  });
  module.def("describe_device", describe_device);
  module.def("get_parameter_names", [](KernelObject& kernel) {
    std::vector<std::string> names;
    for (const Parameter& parameter : kernel.parameters()) names.push_back(parameter.name);
    return names;
  });
  module.def("get_source_text", [](KernelObject& kernel) {
    const std::string text = get_source_text(kernel.kernel());
    return nb::bytes(text.data(), text.size());
  });
  module.def(
      "get_argument_accesses", [](const FuncObject& self) { return get_argument_accesses(self.func); },
      docstrings::get_argument_accesses);
  module.def(
      "replace_options",
      [](const FuncObject& self, std::optional<int> reuse_alloc, std::optional<int> auto_schedule,
         std::optional<int> num_warps) {
        const JitOptions current = self.func.options();
        return FuncObject(self.func.with_options({reuse_alloc.value_or(current.reuse_alloc) != 0,
                                                  auto_schedule.value_or(current.auto_schedule) != 0,
                                                  num_warps.value_or(current.num_warps)}));
      },
      nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg().none());
  module.def("allocate_like",
             [](const std::string& dtype, const std::vector<std::int64_t>& shape,
                const std::vector<std::int64_t>& strides, std::uintptr_t address, const Device& device) {
               ArrayView view(std::bit_cast<void*>(address), parse_dtype(dtype).value(), shape);
               for (int axis = 0; axis < view.rank; ++axis) view.strides[axis] = strides.at(axis);
               return ArrayObject{allocate_like(view, device)};
             });
  // The view has an unsigned dtype, because NumPy has no bfloat16.
  module.def("get_minimal_copy_view", [](const ArrayObject& self) {
    ArrayView view = get_minimal_copy_view(self.array.view());
    view.dtype = get_integer_dtype(get_dtype_size(view.dtype), false);
    return ArrayObject{self.array.with_view(view), self.source};
  });
  module.def("set_print_suppressed", [](bool is_suppressed) { PythonHost::is_print_suppressed = is_suppressed; });
  module.def("get_modelled_cycles", get_modelled_cycles);
  module.def("get_cache_directory", [] { return std::optional<std::filesystem::path>(get_cache_directory()); });
  module.def("write_file", [](const std::filesystem::path& path, std::string_view text) { write_file(path, {text}); });
}

}  // namespace kiln::python
