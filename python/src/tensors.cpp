// Bindings for tensor expressions.
#include "tensors.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <fmt/format.h>
#include "constants.h"
#include "docstrings.h"
#include "kernel_object.h"
#include "kiln/error.h"
#include "kiln/kernel.h"
#include "kiln/tensor.h"

namespace kiln::python {
namespace {

using namespace nb::literals;

Term to_term(nb::handle object) {
  if (nb::isinstance<Term>(object)) return nb::cast<Term>(object);
  if (nb::isinstance<Tensor>(object))
    throw CompileError("wrong-type",
                       fmt::format("tensor `{}` needs its indices, because an expression computes a single element",
                                   nb::cast<Tensor>(object).name));
  const Constant value = to_constant(object);
  if (const auto* number = value.as<Number>()) return *number;
  throw CompileError(
      "wrong-type",
      fmt::format("an operand of a tensor expression must be a number, an index or a tensor element, but got {}",
                  describe_constant(value)));
}

/// Applies `convert` to each item of a list or tuple, or to `items` itself if it is neither.
template <class Convert>
auto convert_items(nb::handle items, const Convert& convert) {
  std::vector<decltype(convert(items))> converted;
  if (!nb::isinstance<nb::tuple>(items) && !nb::isinstance<nb::list>(items))
    return converted.push_back(convert(items)), converted;
  for (const nb::handle item : items) converted.push_back(convert(item));
  return converted;
}

Term to_extent(nb::handle extent) {
  return nb::isinstance<nb::str>(extent) ? Term(nb::cast<std::string>(extent)) : to_term(extent);
}

ReduceAxis to_axis(nb::handle axis) {
  if (!nb::isinstance<ReduceAxis>(axis))
    throw CompileError("wrong-type",
                       fmt::format("`axis` must come from `kiln.reduce_axis`, but it is {}", nb::repr(axis).c_str()));
  return nb::cast<ReduceAxis>(axis);
}

DType to_dtype(nb::handle object) {
  const Constant value = to_constant(object);
  if (const auto* dtype = value.as<DType>()) return *dtype;
  if (const auto dtype = value.as<std::string>() != nullptr ? parse_dtype(*value.as<std::string>()) : std::nullopt)
    return *dtype;
  throw CompileError("wrong-type", fmt::format("{} is not a dtype", nb::repr(object).c_str()));
}

bool is_comparison(std::string_view symbol) { return symbol == "<" || symbol == ">" || symbol.ends_with('='); }

void bind_operators(nb::class_<Term>& term) {
  static constexpr std::pair<const char*, const char*> binary_operators[] = {
      {"add", "+"},  {"sub", "-"},     {"mul", "*"},     {"truediv", "/"}, {"floordiv", "//"}, {"mod", "%"},
      {"pow", "**"}, {"lshift", "<<"}, {"rshift", ">>"}, {"and", "&"},     {"or", "|"},        {"xor", "^"},
      {"lt", "<"},   {"le", "<="},     {"gt", ">"},      {"ge", ">="},     {"eq", "=="},       {"ne", "!="}};
  for (const auto& [name, symbol] : binary_operators) {
    term.def(fmt::format("__{}__", name).c_str(),
             [symbol](const Term& self, nb::handle other) { return evaluate(symbol, {self, to_term(other)}); });
    // Python reflects a comparison by swapping its operands, so there are no `__r*__` methods for comparisons.
    if (is_comparison(symbol)) continue;
    term.def(fmt::format("__r{}__", name).c_str(),
             [symbol](const Term& self, nb::handle other) { return evaluate(symbol, {to_term(other), self}); });
  }
  for (const auto& [name, symbol] :
       {std::pair("__neg__", "-"), {"__pos__", "+"}, {"__invert__", "~"}, {"__abs__", "abs"}})
    term.def(name, [symbol](const Term& self) { return evaluate(symbol, {self}); });
}

}  // namespace

void bind_tensors(nb::module_& module) {
  nb::class_<Term> term(module, "Expr", docstrings::Expr);
  bind_operators(term);
  // Makes a NumPy scalar on the left of an operator defer to the reflected method of `Expr`.
  term.attr("__array_ufunc__") = nb::none();
  term.def_prop_ro(
          "dtype", [](const Term& self) { return std::string(get_dtype_name(self.dtype())); }, docstrings::Expr_dtype)
      .def(
          "astype", [](const Term& self, nb::handle dtype) { return self.astype(to_dtype(dtype)); }, "dtype"_a,
          docstrings::Expr_astype)
      .def("__hash__", [](const Term& self) { return std::hash<const void*>()(&self.state()); })
      .def("__bool__",
           [](const Term& self) -> bool {
             throw CompileError(
                 "wrong-type",
                 fmt::format(
                     "`{}` is symbolic and has no truth value; use `kiln.gather` with a mask, `kiln.where`, `&`, `|`, "
                     "`kiln.maximum` or `kiln.minimum`",
                     self.text()));
           })
      .def("__repr__", &Term::text);
  const nb::class_<ReduceAxis, Term> axis(module, "ReduceAxis", docstrings::ReduceAxis);

  nb::class_<Tensor, TensorRef>(module, "Tensor", docstrings::Tensor)
      .def_prop_ro(
          "dtype", [](const Tensor& self) { return std::string(get_dtype_name(self.dtype())); },
          docstrings::Tensor_dtype)
      .def_prop_ro(
          "ndim", [](const Tensor& self) { return self.shape().size(); }, docstrings::Tensor_ndim)
      .def_prop_ro(
          "shape",
          [](const Tensor& self) {
            nb::list shape;
            for (const Term& extent : self.shape())
              shape.append(extent.as_integer() ? nb::cast(*extent.as_integer())
                                               : nb::cast(extent, nb::rv_policy::copy));
            return nb::tuple(shape);
          },
          docstrings::Tensor_shape)
      .def(
          "__getitem__",
          [](const Tensor& self, nb::handle indices) { return self.at(convert_items(indices, to_term)); },
          docstrings::Tensor_getitem);

  module.def(
      "placeholder",
      [](nb::handle shape, nb::handle dtype, const std::string& name) {
        return placeholder(convert_items(shape, to_extent), to_dtype(dtype), name);
      },
      "shape"_a, "dtype"_a = "float32", "name"_a = "placeholder", docstrings::placeholder);
  module.def(
      "reduce_axis", [](nb::handle extent, const std::string& name) { return reduce_axis(to_extent(extent), name); },
      "extent"_a, "name"_a = "k", docstrings::reduce_axis);
  module.def("compute", [](nb::handle shape, const nb::callable& formula, const std::string& name,
                           std::vector<std::string> index_names, std::string text, const std::filesystem::path& file,
                           int line) {
    const auto compute_element = [&](const std::vector<Term>& indices) { return to_term(formula(*nb::cast(indices))); };
    return compute(convert_items(shape, to_extent), compute_element, name,
                   {std::move(index_names), SourceText{std::move(text), file, line}});
  });
  module.def(
      "pad",
      [](const Tensor& tensor, const std::vector<std::int64_t>& before,
         const std::optional<std::vector<std::int64_t>>& after, nb::handle value,
         const std::string& name) { return pad(tensor, before, after.value_or(before), to_term(value), name); },
      "tensor"_a, "before"_a, "after"_a = nb::none(), "pad_value"_a = 0, "name"_a = "padded", docstrings::pad);
  module.def(
      "func",
      [](const std::vector<Tensor>& tensors, const std::string& name) { return FuncObject(func(tensors, name)); },
      "tensors"_a, "name"_a = "func", docstrings::func);
  module.def("evaluate", [](const std::string& function, nb::handle operands) {
    return evaluate(function, convert_items(operands, to_term));
  });
  module.def("reduce", [](const std::string& reduction, nb::handle value, nb::handle axes) {
    return reduce(reduction, to_term(value), convert_items(axes, to_axis));
  });
  module.def(
      "gather",
      [](const Tensor& tensor, nb::handle indices, nb::handle mask, nb::handle other) {
        return tensor.gather(convert_items(indices, to_term), mask.is_none() ? true : to_term(mask), to_term(other));
      },
      "tensor"_a, "index"_a, "mask"_a = nb::none(), "other"_a = 0);
  module.def("number", [](nb::handle value, nb::handle dtype) { return to_term(value).astype(to_dtype(dtype)); });
}

}  // namespace kiln::python
