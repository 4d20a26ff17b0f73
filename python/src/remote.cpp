// Bindings for `kiln.connect` and the remote modules, kernels and devices.
#include "remote.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "docstrings.h"
#include "kiln/remote.h"
#include "module_kernel.h"

namespace kiln::python {
namespace {

using namespace nb::literals;
using Path = std::filesystem::path;

Connection connect(const std::variant<Path, std::vector<Path>>& where, double timeout,
                   const std::vector<Path>& ssh_options) {
  const auto to_strings = [](const std::vector<Path>& paths) {
    return std::vector<std::string>(paths.begin(), paths.end());
  };
  return call_without_gil([&](Host* host) {
    const auto* url = std::get_if<Path>(&where);
    return url != nullptr ? Connection(url->string(), {timeout, to_strings(ssh_options)}, host)
                          : Connection::from_command(to_strings(std::get<1>(where)), timeout, host);
  });
}

void close(const Connection& self) {
  call_without_gil([&](Host*) { self.close(); });
}

}  // namespace

void bind_remote(nb::module_& module) {
  bind_module_kernel<RemoteKernel>(module, "RemoteKernel", docstrings::RemoteKernel);
  nb::class_<RemoteDevice>(module, "RemoteDevice", docstrings::RemoteDevice)
      .def_prop_ro("name", &RemoteDevice::name, docstrings::RemoteDevice_name)
      .def(
          "stats",
          [](const RemoteDevice& self) { return call_without_gil([&](Host* host) { return self.stats(host); }); },
          docstrings::RemoteDevice_stats)
      .def(
          "clear_stats",
          [](const RemoteDevice& self) { call_without_gil([&](Host* host) { self.clear_stats(host); }); },
          docstrings::RemoteDevice_clear_stats)
      .def(
          "save_trace",
          [](const RemoteDevice& self, const Path& path) {
            call_without_gil([&](Host* host) { self.save_trace(path, host); });
          },
          "path"_a, docstrings::RemoteDevice_save_trace)
      .def("synchronize", [](const RemoteDevice& /*self*/) {}, docstrings::RemoteDevice_synchronize);
  nb::class_<RemoteModule>(module, "RemoteModule", docstrings::RemoteModule)
      .def_prop_ro("device", &RemoteModule::device, docstrings::RemoteModule_device)
      .def_prop_ro("kernel_names", &RemoteModule::kernel_names, docstrings::RemoteModule_kernel_names)
      .def(
          "get_kernel",
          [](const RemoteModule& self, const std::string& name) {
            return ModuleKernel(call_without_gil([&](Host* host) { return self.get_kernel(name, host); }));
          },
          "name"_a, docstrings::RemoteModule_get_kernel);
  nb::class_<Connection>(module, "Connection", docstrings::Connection)
      .def(
          "load",
          [](const Connection& self, const Path& path, const std::optional<Connection::DeviceChoice>& device) {
            return call_without_gil([&](Host* host) { return self.load(path, device, host); });
          },
          "local_path"_a, "device"_a = nb::none(), docstrings::Connection_load)
      .def("close", close, docstrings::Connection_close)
      .def("__enter__", [](const Connection& self) { return self; })
      .def("__exit__", [](const Connection& self, const nb::args& /*exception*/) { close(self); });
  module.def("connect", connect, "where"_a, "timeout"_a = ConnectOptions().timeout, "ssh_options"_a = nb::tuple(),
             docstrings::connect);
}

}  // namespace kiln::python
