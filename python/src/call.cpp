#include "call.h"

#include <nanobind/stl/string.h>

#include <cmath>

#include <fmt/format.h>
#include "constants.h"
#include "errors.h"
#include "kiln/binding.h"
#include "kiln/error.h"
#include "kiln/format.h"

namespace kiln::python {
namespace {

std::int64_t to_integer(nb::handle extent, std::string_view description) {
  std::int64_t count = 0;
  if (PyIndex_Check(extent.ptr()) != 0 && nb::try_cast(extent, count)) return count;
  double float_value = 0;
  if (nb::try_cast(extent, float_value) && float_value == std::floor(float_value) && std::abs(float_value) < 0x1p63)
    return static_cast<std::int64_t>(float_value);
  throw LaunchError("bad-grid",
                    fmt::format("the {} must consist of integers, or be a function that returns them, but got {}",
                                description, nb::repr(extent).c_str()));
}

TensorMap* as_tensor_map(nb::handle object) {
  return nb::isinstance<TensorMap>(object) ? nb::inst_ptr<TensorMap>(object) : nullptr;
}

Callee& get_callee(PyObject* object) { return nb::cast<Callee&>(nb::handle(object)); }

/// `callee_and_grid` is the tuple that `subscript_slot` creates.
PyObject* launch_on_grid(PyObject* callee_and_grid, PyObject* const* values, Py_ssize_t count, PyObject* names) {
  return translate_exceptions([&] {
    Call::Keywords keywords;
    for (Py_ssize_t i = 0; names != nullptr && i < PyTuple_Size(names); ++i) {
      keywords.emplace_back(nb::cast<std::string>(nb::handle(PyTuple_GetItem(names, i))), values[count + i]);
    }
    Call(get_callee(PyTuple_GetItem(callee_and_grid, 0)), std::span(values, count), keywords)
        .launch(PyTuple_GetItem(callee_and_grid, 1));
    return nb::none();
  });
}

}  // namespace

void PythonHost::poll() {
  const GilAcquire gil;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

void PythonHost::write(std::string_view text) {
  if (is_print_suppressed) return;
  const GilAcquire gil;
  nb::print(nb::bytes(text.data(), text.size()).attr("decode")("utf-8", "replace"), nb::str(""));
}

std::vector<Parameter> normalize_parameter_names(std::vector<Parameter> parameters) {
  for (Parameter& parameter : parameters) parameter.name = normalize_identifier(parameter.name).c_str();
  return parameters;
}

Grid to_grid(nb::handle extents, std::string_view description) {
  if (!PyTuple_Check(extents.ptr()) && !PyList_Check(extents.ptr())) return to_integer(extents, description);
  Grid result;
  const std::size_t axis_count = nb::len(extents);
  if (axis_count == 0 || axis_count > result.blocks.size())
    throw LaunchError("bad-grid",
                      fmt::format("the {} must have one to three axes, but it has {}", description, axis_count));
  for (std::size_t axis = 0; axis < axis_count; ++axis) result.blocks[axis] = to_integer(extents[axis], description);
  return result;
}

void LanguageCallee::launch(Call& call) { call.run(prepare(call.arguments())); }

Call::Call(Callee& callee, std::span<PyObject* const> positional, const Keywords& keywords) : callee_(callee) {
  bind(positional, keywords);
}

Call::Call(Callee& callee, nb::handle positional, nb::handle keywords, Access access)
    : callee_(callee), access_(access), owned_objects_(PyTuple_Size(positional.ptr())) {
  for (Py_ssize_t i = 0; i < std::ssize(owned_objects_); ++i) owned_objects_[i] = PyTuple_GetItem(positional.ptr(), i);
  Keywords keyword_list;
  if (keywords.is_valid()) {
    for (const auto [name, value] : nb::borrow<nb::dict>(keywords))
      keyword_list.emplace_back(nb::cast<std::string>(name), value.ptr());
  }
  bind(owned_objects_, keyword_list);
}

void Call::bind(std::span<PyObject* const> positional, const Keywords& keywords) {
  const std::vector<Parameter>& parameters = callee_.parameters();
  objects_ = positional;
  if (!keywords.empty() || positional.size() != parameters.size() ||
      (!parameters.empty() && parameters.back().keyword_only)) {
    const auto bound_values = bind_parameters<PyObject*>(callee_.name(), parameters, positional, keywords);
    owned_objects_.clear();
    for (const auto& value : bound_values) owned_objects_.push_back(value.value_or(nullptr));
    objects_ = owned_objects_;
  }
  arguments_.reserve(parameters.size());
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    auto& array = std::get<ArrayView>(arguments_.emplace_back(std::in_place_type<ArrayView>));
    if (objects_[i] == nullptr) {
      arguments_.back() = callee_.get_default(i);
    } else if (!try_view_array(i, array)) {
      arguments_.back() = to_constant(objects_[i]);
    }
  }
}

bool Call::try_view_array(std::size_t index, ArrayView& array) {
  const std::string& name = callee_.parameters()[index].name;
  if (TensorMap* map = callee_.accepts_struct_arrays() ? as_tensor_map(objects_[index]) : nullptr) {
    array = map->view(name, exports_);
    return true;
  }
  try {
    return view_array(objects_[index], name, array, exports_, access_);
  } catch (const LaunchError&) {
    if (!callee_.accepts_struct_arrays()) throw;
    const auto scalars = std::make_shared<nb::object>(
        nb::module_::import_("kiln._values").attr("view_as_scalars")(nb::handle(objects_[index])));
    exports_.push_back(scalars);
    return view_array(*scalars, name, array, exports_, access_);
  }
}

void Call::mark_outputs(const std::vector<Parameter>& parameters) const {
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const auto* array = std::get_if<ArrayView>(&arguments_[i]);
    if (parameters[i].written && array != nullptr)
      mark_written(array->box ? as_tensor_map(objects_[i])->array.ptr() : objects_[i]);
  }
}

nb::dict Call::get_named_arguments() const {
  nb::dict arguments;
  for (std::size_t i = 0; i < objects_.size(); ++i) {
    arguments[callee_.parameters()[i].name.c_str()] =
        objects_[i] != nullptr ? nb::borrow(objects_[i]) : to_python(std::get<Constant>(arguments_[i]));
  }
  return arguments;
}

nb::object Call::evaluate_grid_item(nb::handle item) const {
  return PyCallable_Check(item.ptr()) != 0 ? item(get_named_arguments()) : nb::borrow(item);
}

Grid Call::read_subscript(bool has_block) const {
  if (!subscript_.is_valid()) return {};
  const nb::object subscript = evaluate_grid_item(subscript_);
  if (!has_block || !PyTuple_Check(subscript.ptr())) return to_grid(subscript, "grid");
  const std::size_t item_count = nb::len(subscript);
  if (item_count != 2 && item_count != 3)
    throw LaunchError("bad-grid", fmt::format("`{}` takes `[grid, block]` or `[grid, block, shared_bytes]`, but got {}",
                                              callee_.name(), format_count(item_count, "item", "items")));
  return to_grid(evaluate_grid_item(subscript[0]), "grid")
      .of(to_grid(evaluate_grid_item(subscript[1]), "block"),
          item_count == 3 ? to_integer(evaluate_grid_item(subscript[2]), "shared memory size") : 0);
}

PyObject* call_slot(PyObject* callee, PyObject* positional, PyObject* keywords) {
  return translate_exceptions([&] {
    Call(get_callee(callee), positional, keywords).launch({});
    return nb::none();
  });
}

PyObject* subscript_slot(PyObject* callee, PyObject* grid) {
  static PyMethodDef launch{"launch", reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(launch_on_grid)),
                            METH_FASTCALL | METH_KEYWORDS,
                            "Launches the kernel on this grid with the given arguments."};
  const nb::object callee_and_grid = nb::steal(PyTuple_Pack(2, callee, grid));
  return callee_and_grid.is_valid() ? PyCFunction_New(&launch, callee_and_grid.ptr()) : nullptr;
}

}  // namespace kiln::python
