// The C API for devices and device memory.
#include "c_api/objects.h"
#include "support/text.h"

using namespace kiln;
using namespace kiln::c_api;

namespace {

const Device& unwrap_device(const kiln_object* object) { return unwrap_object<Device>(object, "a device"); }

}  // namespace

kiln_object* kiln_device(const char* name, int check) {
  return create_handle([&] { return Device(require_string(name), check != 0 ? std::optional(true) : std::nullopt); });
}

kiln_status kiln_enter(kiln_object* device) {
  return run_with_status([&] { unwrap_device(device).enter(); });
}

kiln_status kiln_exit() { return run_with_status(Device::exit); }

kiln_status kiln_synchronize(kiln_object* device) {
  return run_with_status([&] { unwrap_device(device).synchronize(); });
}

kiln_status kiln_statistic(kiln_object* device, const char* name, int64_t* value) {
  return run_with_status([&] {
    const auto stats = unwrap_device(device).stats();
    if (!stats.contains(require_string(name)) || value == nullptr)
      throw_error<LaunchError>({}, "wrong-arguments", "there is no statistic {}, or `value` is null; the device has {}",
                               quote_string(name),
                               stats.empty() ? "none" : join(stats, [](const auto& entry) { return entry.first; }));
    *value = stats.at(name);
  });
}

kiln_status kiln_save_trace(kiln_object* device, const char* path) {
  return run_with_status([&] { unwrap_device(device).save_trace(require_string(path)); });
}

kiln_object* kiln_allocate(kiln_object* device, kiln_array* array) {
  return create_handle([&] {
    const kiln_array& request = make_checked_span(array, 1)[0];
    const Array memory(make_checked_span(request.shape, request.rank), runtime::dtype_from_c(request.dtype),
                       unwrap_device(device));
    *array = {memory.view().data, request.dtype, request.rank,
              request.shape,      nullptr,       memory.view().gpu_index.value_or(-1) + 1};
    return memory;
  });
}

kiln_status kiln_copy(const kiln_array* to, const kiln_array* from) {
  return run_with_status([&] { Array(runtime::from_c(to), nullptr).copy_from(runtime::from_c(from)); });
}
