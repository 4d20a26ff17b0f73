#include "kernel_object.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>

#include <fmt/format.h>
#include "constants.h"
#include "docstrings.h"

namespace kiln::python {
namespace {

using namespace nb::literals;

int traverse_slot(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  return nb::inst_ready(self) ? nb::inst_ptr<KernelObject>(self)->traverse(visit, arg) : 0;
}

int clear_slot(PyObject* self) {
  if (nb::inst_ready(self)) nb::inst_ptr<KernelObject>(self)->clear();
  return 0;
}

template <class Function>
PyType_Slot make_slot(int id, Function* function) {
  return {id, reinterpret_cast<void*>(function)};
}

}  // namespace

FuncObject::FuncObject(Func specialized)
    : func(std::move(specialized)), parameters_(normalize_parameter_names(func.parameters())) {}

KernelObject::KernelObject(nb::handle function, SourceText source, JitOptions options)
    : scope_(std::make_shared<FunctionScope>(function)), source_(std::move(source)), options_(options) {}

const Kernel& KernelObject::kernel() {
  if (kernel_) return *kernel_;
  Kernel parsed(source_, scope_, options_);
  // Parsing runs Python code, during which another thread may have initialised `kernel_`.
  return kernel_ ? *kernel_ : kernel_.emplace(std::move(parsed));
}

const std::vector<Parameter>& KernelObject::parameters() {
  if (!parameters_.empty()) return parameters_;
  std::vector<Parameter> normalized = normalize_parameter_names(kernel().parameters());
  if (parameters_.empty()) parameters_ = std::move(normalized);
  return parameters_;
}

Constant KernelObject::get_default(std::size_t index) {
  const Parameter& parameter = kernel().parameters()[index];
  // Only a list can have been mutated since the function was parsed.
  if (scope_ && parameter.default_value->as<Constant::List>() != nullptr) {
    if (auto current = scope_->get_default_value(parameter.name)) return *std::move(current);
  }
  return *parameter.default_value;
}

void KernelObject::clear() {
  if (scope_) scope_->clear();
}

Device to_device(const DeviceArgument& choice) {
  return choice ? std::visit([](const auto& device) { return Device(device); }, *choice) : Device::current();
}

void bind_kernels(nb::module_& module) {
  static const PyType_Slot func_slots[] = {
      make_slot(Py_tp_call, call_slot), make_slot(Py_mp_subscript, subscript_slot), {}};
  static const PyType_Slot kernel_slots[] = {
      func_slots[0], func_slots[1], make_slot(Py_tp_traverse, traverse_slot), make_slot(Py_tp_clear, clear_slot), {}};

  nb::class_<Callee>(module, "Callee", docstrings::Callee)
      .def_prop_ro("name", &Callee::name, docstrings::Callee_name)
      .def(
          "max_resident_blocks",
          [](Callee& /*self*/, nb::handle block) { return max_resident_blocks(to_grid(block, "block")); }, "block"_a,
          docstrings::Callee_max_resident_blocks);
  const nb::class_<LanguageCallee, Callee> language_callee(module, "LanguageCallee");

  nb::class_<FuncObject, LanguageCallee>(module, "Func", nb::type_slots(func_slots), docstrings::Func)
      .def(
          "__init__",
          [](FuncObject* self, std::string text, const std::optional<std::string>& unscheduled) {
            new (self) FuncObject(Func::parse(std::move(text), unscheduled));
          },
          "text"_a, "unscheduled"_a = nb::none(), docstrings::Func_init)
      .def("__str__", [](const FuncObject& self) { return self.func.text(); })
      .def("__repr__", [](const FuncObject& self) { return fmt::format("<kiln.Func {}>", self.func.name()); })
      .def(
          "__eq__",
          [](const FuncObject& self, const FuncObject& other) { return &self.func.state() == &other.func.state(); },
          nb::is_operator())
      .def("__hash__", [](const FuncObject& self) { return std::bit_cast<std::intptr_t>(&self.func.state()); })
      .def("__reduce__",
           [](nb::pointer_and_handle<FuncObject> self) {
             return nb::make_tuple(self.h.type(), nb::make_tuple(self.p->func.text(), self.p->func.unscheduled_text()));
           })
      .def(
          "source",
          [](const FuncObject& self, const DeviceArgument& target) {
            const auto* name = target ? std::get_if<std::string>(&*target) : nullptr;
            return name != nullptr ? self.func.source(*name) : self.func.source(to_device(target));
          },
          "target"_a = nb::none(), docstrings::Func_source)
      .def(
          "stages",
          [](const FuncObject& self, const DeviceArgument& target) {
            const nb::dict stages;
            for (const auto& [name, text] : self.func.stages(to_device(target))) stages[name.c_str()] = text;
            return stages;
          },
          "target"_a = nb::none(), docstrings::Func_stages);

  nb::class_<KernelObject, LanguageCallee>(module, "Kernel", nb::type_slots(kernel_slots), docstrings::Kernel)
      .def(
          "__init__",
          [](KernelObject* self, nb::handle function, std::string text, const std::filesystem::path& file, int line,
             bool reuse_alloc, bool auto_schedule, int num_warps) {
            new (self) KernelObject(function, {std::move(text), file, line}, {reuse_alloc, auto_schedule, num_warps});
          },
          "function"_a, "text"_a, "file"_a, "line"_a, "reuse_alloc"_a, "auto_schedule"_a, "num_warps"_a)
      .def(
          "specialize",
          [](KernelObject& self, const nb::args& positional, const nb::kwargs& keywords) {
            return FuncObject(
                self.kernel().specialize(Call(self, positional, keywords, Access::MetadataOnly).arguments()));
          },
          docstrings::Kernel_specialize);

  module.def(
      "parse",
      [](std::string text, const std::optional<std::string>& name, const std::filesystem::path& file) {
        return new KernelObject(Kernel::parse({std::move(text), file}, name));
      },
      "text"_a, "name"_a = nb::none(), "file"_a = "<kernel>", docstrings::parse);
}

}  // namespace kiln::python
