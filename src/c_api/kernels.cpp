// The C API for kernels and modules.
#include "c_api/objects.h"

using namespace kiln;
using namespace kiln::c_api;

namespace {

template <class T>
const T* try_unwrap(const kiln_object* object) {
  return object != nullptr ? std::get_if<T>(&object->value) : nullptr;
}

Argument convert_argument(const kiln_argument& argument, const Kernel* kernel) {
  const auto* bytes = static_cast<const char*>(argument.pointer);
  switch (argument.kind) {
    case KILN_ARRAY: return runtime::from_c(static_cast<const kiln_array*>(argument.pointer));
    case KILN_INTEGER: return argument.integer;
    case KILN_REAL: return argument.real;
    case KILN_CONSTANT:
      return kernel != nullptr ? kernel->evaluate_expression(require_string(bytes))
                               : parse_constant(require_string(bytes));
    case KILN_STRUCT:
      return Opaque{"a struct", {bytes, make_checked_span(bytes, static_cast<int>(argument.integer)).size()}};
    default:
      throw_error<LaunchError>({}, "wrong-argument-type", "{} is not a valid `kiln_argument_kind`", argument.kind);
  }
}

std::vector<Argument> convert_arguments(const kiln_argument* arguments, int count, const kiln_object* callee) {
  std::vector<Argument> converted_arguments;
  converted_arguments.reserve(make_checked_span(arguments, count).size());
  for (const kiln_argument& argument : make_checked_span(arguments, count))
    converted_arguments.push_back(convert_argument(argument, try_unwrap<Kernel>(callee)));
  return converted_arguments;
}

Func unwrap_func(const kiln_object* object) {
  return try_unwrap<Kernel>(object) != nullptr ? try_unwrap<Kernel>(object)->specialize_as_declared()
                                               : unwrap_object<Func>(object, "a function");
}

std::vector<Linkable> unwrap_link_inputs(kiln_object* const* objects, int count) {
  std::vector<Linkable> inputs;
  for (const kiln_object* object : make_checked_span(objects, count))
    inputs.push_back(try_unwrap<ObjectCode>(object) != nullptr ? Linkable(*try_unwrap<ObjectCode>(object))
                                                               : unwrap_func(object));
  return inputs;
}

}  // namespace

void kiln_release(kiln_object* object) { delete object; }

kiln_object* kiln_parse(const char* text, const char* file, const char* name) {
  return create_handle([&] {
    return Kernel::parse({require_string(text), file != nullptr ? file : SourceText().file},
                         name != nullptr ? std::optional<std::string>(name) : std::nullopt);
  });
}

kiln_object* kiln_specialize(kiln_object* kernel, const kiln_argument* arguments, int count) {
  return create_handle([&] {
    return unwrap_object<Kernel>(kernel, "a kernel from `kiln_parse`")
        .specialize(convert_arguments(arguments, count, kernel));
  });
}

kiln_object* kiln_schedule(kiln_object* func, const char* steps, kiln_object* const* tensors, int count) {
  return create_handle([&] {
    Schedule schedule(unwrap_func(func));
    schedule.apply({require_string(steps), "<schedule>"}, unwrap_objects<TensorRef>(tensors, count, "a tensor"));
    return schedule.func();
  });
}

kiln_status kiln_launch(kiln_object* kernel, const kiln_grid* grid, const kiln_argument* arguments, int count) {
  return run_with_status([&] {
    const auto launch_callee = [&](const auto& callee) {
      callee.launch(runtime::from_c(grid), convert_arguments(arguments, count, kernel));
    };
    if (const auto* parsed_kernel = try_unwrap<Kernel>(kernel)) return launch_callee(*parsed_kernel);
    if (const auto* func = try_unwrap<Func>(kernel)) return launch_callee(*func);
    launch_callee(unwrap_object<LinkedKernel>(kernel, "a kernel"));
  });
}

const char* kiln_text(kiln_object* func, const char* target) {
  thread_local std::string text;
  const auto status =
      run_with_status([&] { text = target != nullptr ? unwrap_func(func).source(target) : unwrap_func(func).text(); });
  return status == KILN_OK ? text.c_str() : nullptr;
}

kiln_object* kiln_compile_cuda(const char* text, const char* file, int lto) {
  return create_handle(
      [&] { return Program({require_string(text), file != nullptr ? file : CudaSource().file}).compile(lto != 0); });
}

kiln_object* kiln_link(kiln_object* const* parts, int count) {
  return create_handle([&] { return link(unwrap_link_inputs(parts, count)); });
}

kiln_object* kiln_build(kiln_object* const* parts, int count, const char* target) {
  return create_handle(
      [&] { return build(unwrap_link_inputs(parts, count), target != nullptr ? Device(target) : Device::current()); });
}

kiln_status kiln_save(kiln_object* module, const char* path) {
  return run_with_status([&] { unwrap_object<Module>(module, "a module").save(require_string(path)); });
}

kiln_object* kiln_load(const char* path, kiln_object* device) {
  return create_handle([&] {
    return load(require_string(path),
                device != nullptr ? std::optional(unwrap_object<Device>(device, "a device")) : std::nullopt);
  });
}

kiln_object* kiln_get_kernel(kiln_object* module, const char* name) {
  return create_handle([&] { return unwrap_object<Module>(module, "a module").get_kernel(require_string(name)); });
}
