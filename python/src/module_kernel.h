// Bindings for a kernel of a local or remote module.
#pragma once

#include <fmt/format.h>

#include "call.h"

namespace kiln::python {

template <class Kernel>
class ModuleKernel final : public Callee {
 public:
  explicit ModuleKernel(Kernel kernel)
      : kernel_(std::move(kernel)), parameters_(normalize_parameter_names(kernel_.parameters())) {}

  const std::string& name() override { return kernel_.name(); }
  const std::vector<Parameter>& parameters() override { return parameters_; }
  void launch(Call& call) override { call.run(kernel_); }
  bool accepts_struct_arrays() override { return kernel_.is_cuda(); }

 private:
  Kernel kernel_;
  std::vector<Parameter> parameters_;
};

template <class Kernel>
void bind_module_kernel(nb::module_& module, const char* name, const char* docstring) {
  static const PyType_Slot slots[] = {
      {Py_tp_call, reinterpret_cast<void*>(call_slot)}, {Py_mp_subscript, reinterpret_cast<void*>(subscript_slot)}, {}};
  nb::class_<ModuleKernel<Kernel>, Callee>(module, name, nb::type_slots(slots), docstring)
      .def("__repr__", [name](ModuleKernel<Kernel>& self) { return fmt::format("<kiln.{} {}>", name, self.name()); });
}

}  // namespace kiln::python
