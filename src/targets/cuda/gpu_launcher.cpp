#include "targets/cuda/gpu_launcher.h"

#include "runtime/gpu/queue.h"
#include "support/global_lock.h"

namespace kiln::cuda {

GpuLauncher::GpuLauncher(const std::shared_ptr<gpu::LoadedModule>& module, std::string symbol, std::string name,
                         std::vector<bool> is_written, DeviceVariables* variables, bool is_blocking)
    : symbol_(std::move(symbol)),
      name_(std::move(name)),
      is_written_(std::move(is_written)),
      variables_(variables),
      is_blocking_(is_blocking),
      default_entry_{module, {*module, symbol_, name_}} {}

void GpuLauncher::launch(const Launch& launch, Host& host) const {
  gpu::Context& context = get_context();
  const gpu::Context::Scope scope(context);
  // Another library synchronizes without calling Kiln, so only a trap can report the error to it.
  const bool should_trap =
      !is_blocking_ && default_entry_.module->has_trapping_copy() && writes_foreign_array(launch.arguments);
  const Entry& entry = should_trap ? get_trapping_entry(host) : default_entry_;
  if (variables_ != nullptr) variables_->migrate_to(entry.module, host);
  const gpu::LaunchOrder order(context, launch.arguments);
  if (is_blocking_ && context.is_capturing(order.stream()))
    throw_error<LaunchError>({}, "wrong-device",
                             "a graph cannot capture `{}` on a device with `check=True`, where each launch waits",
                             name_);
  if (launch.prepare) launch.prepare(order.stream());
  entry.function.launch(launch.grid, launch.parameters, order.stream(), launch.is_cooperative, host);
  order.order_array_streams();
  if (is_blocking_) context.wait_for_stream(order.stream(), host);
}

bool GpuLauncher::writes_foreign_array(Arguments arguments) const {
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const auto* view = std::get_if<ArrayView>(&arguments[i]);
    if (view != nullptr && view->is_foreign && is_written_[i]) return true;
  }
  return false;
}

const GpuLauncher::Entry& GpuLauncher::get_trapping_entry(Host& host) const {
  if (const std::shared_lock lock(get_global_lock(GlobalLock::Caches)); trapping_entry_) return *trapping_entry_;
  const auto module = default_entry_.module->get_trapping_copy(host);
  Entry entry{module, {*module, symbol_, name_}};
  const std::unique_lock lock(get_global_lock(GlobalLock::Caches));
  return trapping_entry_ ? *trapping_entry_ : trapping_entry_.emplace(std::move(entry));
}

}  // namespace kiln::cuda
