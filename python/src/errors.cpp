#include "errors.h"
#include "kiln/error.h"

namespace kiln::python {
namespace {

nb::object decode_utf8(const std::string& text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
}

void set_python_error(const Error& error) {
  const Diagnostic& diagnostic = error.diagnostic();
  const Remark& remark = diagnostic.error;
  const nb::object type = nb::module_::import_("kiln._errors").attr(get_error_class_name(error));
  const nb::object file = nb::steal(PyUnicode_DecodeFSDefaultAndSize(remark.file.data(), std::ssize(remark.file)));
  const nb::object exception =
      type(decode_utf8(diagnostic.format_text()), decode_utf8(diagnostic.kind), file, remark.line, remark.column);
  PyErr_SetObject(type.ptr(), exception.ptr());
}

}  // namespace

void translate_current_exception() noexcept {
  try {
    try {
      throw;
    } catch (const Error& error) {
      set_python_error(error);
    }
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
}

void bind_errors() {
  nb::register_exception_translator([](const std::exception_ptr& exception, void* /*payload*/) {
    try {
      std::rethrow_exception(exception);
    } catch (const Error&) {
      translate_current_exception();
    }
  });
}

}  // namespace kiln::python
