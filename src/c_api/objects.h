// The objects behind the C API's handles, and the conversion of exceptions to status codes.
#pragma once

#include "kiln/c_api.h"
#include "kiln/kiln.h"
#include "runtime/c_values.h"
#include "support/diagnostic.h"

// NOLINTNEXTLINE(readability-identifier-naming)
struct kiln_object {
  std::variant<kiln::Kernel, kiln::Func, kiln::LinkedKernel, kiln::ObjectCode, kiln::Module, kiln::Device, kiln::Array,
               kiln::Term, kiln::ReduceAxis, kiln::Tensor>
      value;
};

namespace kiln::c_api {

/// Thrown for a null handle that an earlier failed call returned, so that its error message is preserved.
struct PropagatedError {};

/// Returns the `T` in `object`. Throws LaunchError otherwise, naming the expected type by `description`.
template <class T>
const T& unwrap_object(const kiln_object* object, std::string_view description) {
  if (object == nullptr && runtime::get_last_status() != KILN_OK) throw PropagatedError();
  const T* result = nullptr;
  if (object != nullptr) {
    std::visit(
        [&]<class Alternative>(const Alternative& alternative) {
          if constexpr (std::is_base_of_v<T, Alternative>) result = &alternative;
        },
        object->value);
  }
  if (result == nullptr) throw_error<LaunchError>({}, "wrong-type", "the object is not {}", description);
  return *result;
}

template <class T>
std::span<const T> make_checked_span(const T* items, int count) {
  if (count < 0 || (count > 0 && items == nullptr))
    throw_error<LaunchError>({}, "wrong-arguments", "a list is null or its `count` is negative (`count` is {})", count);
  return {items, static_cast<std::size_t>(count)};
}

template <class T>
std::vector<T> unwrap_objects(kiln_object* const* objects, int count, std::string_view description) {
  std::vector<T> values;
  for (const kiln_object* object : make_checked_span(objects, count))
    values.push_back(unwrap_object<T>(object, description));
  return values;
}

inline std::string require_string(const char* text) {
  if (text == nullptr) throw_error<LaunchError>({}, "wrong-arguments", "a required string argument is null");
  return text;
}

template <class Action>
kiln_status run_with_status(const Action& action) noexcept {
  try {
    action();
    return KILN_OK;
  } catch (const PropagatedError&) {
    return runtime::get_last_status();
  } catch (...) {
    return kiln_record_current_exception();
  }
}

/// Returns a new handle to the result of `factory`, or null if it throws.
template <class Factory>
kiln_object* create_handle(const Factory& factory) noexcept {
  kiln_object* object = nullptr;
  run_with_status([&] { object = std::make_unique<kiln_object>(kiln_object{factory()}).release(); });
  return object;
}

}  // namespace kiln::c_api
