#include "ops/operation.h"

#include <algorithm>

#include "driver/launch_device.h"
#include "ops/axes.h"
#include "runtime/overlap.h"
#include "support/embedded.h"
#include "support/number.h"
#include "targets/target.h"

namespace kiln::ops {

const Kernel& load_library_kernel(const char* name) {
  constexpr const char* path = "stdlib/ops.py";
  // Never destroyed, since the GPU driver may be unloaded before static destructors run.
  static const Kernel& library = *new Kernel(Kernel::parse({std::string(get_embedded_files().at(path)), path}));
  return *new Kernel(std::get<Constant::Function>(library.evaluate_expression(name).value));
}

Operation::Operation(const char* name, std::initializer_list<Input> inputs, const CallOptions& options)
    : name_(name), options_(options) {
  std::vector<Parameter> parameters;
  std::vector<Argument> arguments;
  const auto add_input = [&](const Input& input) {
    if (input.view == nullptr) return;
    parameters.push_back({input.name});
    arguments.emplace_back(*input.view);
  };
  // If all arrays are in host memory, the launch itself reports a device mismatch.
  if (std::ranges::any_of(inputs, [](const Input& input) { return input.view != nullptr && input.view->gpu_index; })) {
    std::ranges::for_each(inputs, add_input);
    add_input({"out", options.out ? &*options.out : nullptr});
  }
  device_ = &select_launch_device(parameters, arguments);
}

void Operation::require_floats(const ArrayView& view) const {
  if (!is_float(view.dtype)) reject_call("wrong-dtype", "takes floats, but got an array of {}", view.dtype);
}

int Operation::normalize_axis(const ArrayView& view, int axis) const {
  if (axis < -view.rank || axis >= view.rank)
    reject_call("wrong-rank", "got `axis` {}, which is out of range for the shape {}", axis, format_array_shape(view));
  return axis < 0 ? axis + view.rank : axis;
}

void Operation::require_vector(const char* name, const OptionalArray& vector, std::int64_t length) const {
  if (vector && (vector->rank != 1 || vector->shape[0] != length))
    reject_call("wrong-shape", "needs a `{}` of shape ({},), but got {}", name, length, format_array_shape(*vector));
}

Array Operation::make_result(const ArrayView& prototype) const {
  if (const OptionalArray& out = options_.out) {
    if (out->rank != prototype.rank || out->shape != prototype.shape)
      reject_call("wrong-shape", "needs an `out` of shape {}, but got {}", format_array_shape(prototype),
                  format_array_shape(*out));
    return {*out, nullptr};
  }
  const auto shape = std::span(prototype.shape).first(prototype.rank);
  if (options_.allocate)
    return options_.allocate(
        match_axis_order(make_dense_view(nullptr, shape, prototype.dtype, Order::RowMajor), prototype));
  const Array array(shape, prototype.dtype, *device_);
  return array.with_view(match_axis_order(array.view(), prototype));
}

void Operation::forbid_in_place(std::initializer_list<const ArrayView*> inputs) const {
  for (const ArrayView* input : inputs) {
    if (options_.out && runtime::may_overlap(*options_.out, *input))
      reject_call("overlap", "needs an `out` that shares no memory with its inputs");
  }
}

bool Operation::is_on_gpu() const { return device_->target().runs_gpu_code(); }

}  // namespace kiln::ops
