// The bindings that python/kiln/_modules.py wraps.
#include "program.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "docstrings.h"
#include "kernel_object.h"
#include "kiln/module.h"
#include "module_kernel.h"

namespace kiln::python {
namespace {

using namespace nb::literals;
using GilReleaseGuard = nb::call_guard<GilRelease>;

ObjectCode compile_cuda(const nb::bytes& text, const std::filesystem::path& file,
                        std::map<std::string, std::string> defines,
                        const std::vector<std::filesystem::path>& include_paths, bool lto,
                        const DeviceArgument& target) {
  const Program program(
      {{text.c_str(), text.size()}, file, std::move(defines), {include_paths.begin(), include_paths.end()}});
  const GilRelease released;
  return program.compile(lto, target ? to_device(target) : Device::get_selected());
}

std::vector<Linkable> to_linkables(const std::vector<nb::handle>& objects) {
  std::vector<Linkable> parts;
  for (const nb::handle object : objects)
    parts.push_back(nb::isinstance<ObjectCode>(object) ? Linkable(nb::cast<ObjectCode>(object))
                                                       : nb::cast<LanguageCallee&>(object).as_declared());
  return parts;
}

}  // namespace

void bind_programs(nb::module_& module) {
  bind_module_kernel<LinkedKernel>(module, "LinkedKernel", docstrings::LinkedKernel);
  const auto get_kernel = [](const Module& self, const std::string& name) {
    return ModuleKernel(call_without_gil([&](Host*) { return self.get_kernel(name); }));
  };
  nb::class_<TensorMap>(module, "TensorMap", docstrings::TensorMap)
      .def(
          "__init__",
          [](TensorMap* self, nb::object array, std::vector<std::int64_t> box, std::int64_t swizzle_bytes) {
            TensorMap map{std::move(array), std::move(box), swizzle_bytes};
            Exports exports;
            std::ignore = map.view("array", exports);
            new (self) TensorMap(std::move(map));
          },
          "array"_a, "box"_a, "swizzle"_a = 0, docstrings::TensorMap_init);
  nb::class_<ObjectCode>(module, "ObjectCode", docstrings::ObjectCode)
      .def(
          "get_kernel",
          [get_kernel](const ObjectCode& self, const std::string& name) {
            return get_kernel(call_without_gil([&](Host*) { return link({self}); }), name);
          },
          "name"_a, docstrings::ObjectCode_get_kernel);
  nb::class_<Module>(module, "Module")
      .def("get_kernel", get_kernel, "name"_a)
      .def("get_kernel_names", &Module::kernel_names)
      .def("get_device", &Module::device)
      .def(
          "save",
          [](const Module& self, const std::filesystem::path& path, bool saves_current_values) {
            self.save(path, saves_current_values ? VariableValues::Current : VariableValues::Initial);
          },
          GilReleaseGuard())
      .def("get_image",
           [](const Module& self) {
             const std::string image = self.image();
             return nb::bytes(image.data(), image.size());
           })
      .def("read_variable",
           [](const Module& self, const std::string& name) {
             PythonHost host;
             const Module::Variable variable = self.read_variable(name, &host);
             return nb::make_tuple(std::string(get_dtype_name(variable.dtype)),
                                   nb::bytes(variable.bytes.data(), variable.bytes.size()));
           })
      .def("write_variable", [](const Module& self, const std::string& name, nb::handle array) {
        Exports exports;
        const ArrayView view = require_array(array, name, exports);
        PythonHost host;
        self.write_variable(name, view, &host);
      });
  module.def("compile_cuda", compile_cuda, "text"_a, "file"_a, "defines"_a, "include_paths"_a, "lto"_a,
             "target"_a.none());
  module.def("link", [](const std::vector<nb::handle>& parts) {
    return call_without_gil([linkables = to_linkables(parts)](Host*) { return link(linkables); });
  });
  module.def("build", [](const std::vector<nb::handle>& parts, const Device& target) {
    return call_without_gil([&, linkables = to_linkables(parts)](Host*) { return build(linkables, target); });
  });
  module.def("load", load, "path"_a, "device"_a.none(), GilReleaseGuard());
}

}  // namespace kiln::python
