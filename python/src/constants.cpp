#include "constants.h"

#include <fmt/format.h>
#include <nanobind/stl/string.h>

#include <algorithm>

#include "kernel_object.h"

namespace kiln::python {
namespace {

Constant convert_integer(nb::handle object) {
  int overflow = 0;
  const std::int64_t value = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
  if (overflow == 0) return value;
  std::uint64_t unsigned_value = 0;
  return nb::try_cast(object, unsigned_value) ? Constant(unsigned_value)
                                              : Constant(Opaque{"an int of more than 64 bits"});
}

class ConstantConverter {
 public:
  Constant convert(nb::handle object, int depth) {
    PyObject* raw = object.ptr();
    if (PyLong_CheckExact(raw)) return convert_integer(object);
    if (PyFloat_CheckExact(raw)) return PyFloat_AsDouble(raw);
    if (PyBool_Check(raw)) return raw == Py_True;
    if (object.is_none()) return None();
    if (PyList_Check(raw) || PyTuple_Check(raw)) return convert_items(object, depth);
    if (std::string text; PyUnicode_CheckExact(raw) && nb::try_cast(object, text)) return text;
    if (nb::isinstance<KernelObject>(object)) return nb::cast<KernelObject&>(object).kernel().as_constant();
    return convert_other(object, depth);
  }

 private:
  Constant convert_items(nb::handle object, int depth) {
    if (depth > limits::max_nesting_depth)
      return Opaque{fmt::format("a list that is nested more than {} levels deep", limits::max_nesting_depth)};
    Constant::List items;
    const Py_ssize_t count = PySequence_Size(object.ptr());
    remaining_items_ -= count;
    if (remaining_items_ < 0) return Opaque{fmt::format("a list with more than {} items", limits::max_sequence_items)};
    items.reserve(count);
    for (Py_ssize_t i = 0; i < count; ++i) items.push_back(convert(object[i], depth + 1));
    return items;
  }

  Constant convert_other(nb::handle object, int depth) {
    static const nb::handle classify =
        nb::object(nb::module_::import_("kiln._values").attr("classify_value")).release();
    const nb::object classification = classify(object);
    const auto kind = nb::cast<std::string>(classification[0]);
    if (kind == "builtin") return convert(classification[1], depth + 1);
    if (const auto dtype = parse_dtype(kind)) return convert(classification[1], depth).as<Number>()->cast_to(*dtype);
    auto text = nb::cast<std::string>(classification[1]);
    if (kind == "bytes") {
      const nb::bytes bytes(classification[2]);
      return Opaque{std::move(text), {bytes.c_str(), bytes.size()}};
    }
    if (kind == "symbol") return Symbol{std::move(text)};
    const auto dtype = kind == "dtype" ? parse_dtype(text) : std::nullopt;
    return dtype ? Constant(*dtype) : Constant(Opaque{std::move(text)});
  }

  std::int64_t remaining_items_ = limits::max_sequence_items;
};

}  // namespace

Constant to_constant(nb::handle object) { return ConstantConverter().convert(object, 0); }

nb::object to_python(const Constant& constant) {
  if (const auto* number = constant.as<Number>()) {
    if (is_float(number->dtype)) return nb::float_(number->to_double());
    if (number->dtype == DType::Bool) return nb::bool_(number->bits != 0);
    return number->dtype == DType::UInt64 ? nb::int_(static_cast<std::uint64_t>(number->bits)) : nb::int_(number->bits);
  }
  if (const auto* text = constant.as<std::string>()) return nb::cast(*text);
  if (const auto* dtype = constant.as<DType>()) return nb::cast(std::string(get_dtype_name(*dtype)));
  if (const auto* items = constant.as<Constant::List>()) {
    nb::list list;
    for (const Constant& item : *items) list.append(to_python(item));
    return list;
  }
  return nb::none();
}

nb::str normalize_identifier(const std::string& name) {
  const nb::str source_name(name.c_str());
  if (std::ranges::all_of(name, [](unsigned char byte) { return byte < 0x80; })) return source_name;
  return nb::str(nb::module_::import_("unicodedata").attr("normalize")("NFKC", source_name));
}

}  // namespace kiln::python
