// Bindings for `kiln.Schedule` and its handles.
#include "schedule.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "docstrings.h"
#include "kernel_object.h"
#include "kiln/tensor.h"

namespace kiln::python {

using namespace nb::literals;

void bind_schedule(nb::module_& module) {
  nb::class_<LoopRef>(module, "Loop", docstrings::Loop)
      .def(nb::init_implicit<std::string>(), "name"_a)
      .def(nb::init_implicit<ReduceAxis>(), "axis"_a)
      .def_ro("name", &LoopRef::name, docstrings::Loop_name)
      .def("__repr__", [](const LoopRef& self) { return "<kiln.Loop " + self.name + ">"; });
  nb::class_<TensorRef>(module, "TensorHandle", docstrings::TensorHandle)
      .def(nb::init_implicit<std::string>(), "name"_a)
      .def_ro("name", &TensorRef::name, docstrings::TensorHandle_name)
      .def_ro("axis", &TensorRef::axis, nb::rv_policy::copy, docstrings::TensorHandle_axis)
      .def("__repr__", [](const TensorRef& self) { return "<kiln tensor " + self.name + ">"; });

  nb::class_<Schedule>(module, "Schedule", docstrings::Schedule)
      .def(
          "__init__", [](Schedule* self, LanguageCallee& func) { new (self) Schedule(func.as_declared()); }, "func"_a,
          docstrings::Schedule_init)
      .def("__copy__", [](const Schedule& self) { return self; })
      .def("__str__", &Schedule::text)
      .def("split", &Schedule::split, "loop"_a, "factor"_a, docstrings::Schedule_split)
      .def("reorder", &Schedule::reorder, "loops"_a, docstrings::Schedule_reorder)
      .def("merge", &Schedule::merge, "outer"_a, "inner"_a, docstrings::Schedule_merge)
      .def("fission", &Schedule::fission, "loop"_a, "after"_a, docstrings::Schedule_fission)
      .def("fuse", &Schedule::fuse, "first"_a, "second"_a, docstrings::Schedule_fuse)
      .def("unroll", &Schedule::unroll, "loop"_a, docstrings::Schedule_unroll)
      .def("vectorize", &Schedule::vectorize, "loop"_a, docstrings::Schedule_vectorize)
      .def("separate_tail", &Schedule::separate_tail, "loop"_a, docstrings::Schedule_separate_tail)
      .def("pipeline", &Schedule::pipeline, "loop"_a, "stages"_a, docstrings::Schedule_pipeline)
      .def("parallelize", &Schedule::parallelize, "loop"_a, "where"_a = "cpu", docstrings::Schedule_parallelize)
      .def("group_by", &Schedule::group_by, "loop"_a, "key"_a, docstrings::Schedule_group_by)
      .def("as_matmul", &Schedule::as_matmul, "loop"_a, docstrings::Schedule_as_matmul)
      .def("pragma", &Schedule::pragma, "loop"_a, "name"_a, docstrings::Schedule_pragma)
      .def("cache", &Schedule::cache, "tensor"_a, "loop"_a, "scope"_a = "local", docstrings::Schedule_cache)
      .def("cache_reduction", &Schedule::cache_reduction, "tensor"_a, "loop"_a, "scope"_a = "local",
           docstrings::Schedule_cache_reduction)
      .def("compute_at", &Schedule::compute_at, "tensor"_a, "loop"_a, docstrings::Schedule_compute_at)
      .def("inline", &Schedule::inline_tensor, "tensor"_a, docstrings::Schedule_inline)
      .def("set_scope", &Schedule::set_scope, "tensor"_a, "scope"_a, docstrings::Schedule_set_scope)
      .def("var_split", &Schedule::var_split, "tensor"_a, "axis"_a, "factor"_a, docstrings::Schedule_var_split)
      .def("var_reorder", &Schedule::var_reorder, "tensor"_a, "axes"_a, docstrings::Schedule_var_reorder)
      .def(
          "auto_schedule", [](Schedule& self, const DeviceArgument& target) { self.auto_schedule(to_device(target)); },
          "target"_a = nb::none(), docstrings::Schedule_auto_schedule)
      .def("func", [](const Schedule& self) { return FuncObject(self.func()); }, docstrings::Schedule_func);
}

}  // namespace kiln::python
