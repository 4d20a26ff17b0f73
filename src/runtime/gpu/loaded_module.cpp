#include "runtime/gpu/loaded_module.h"

#include <algorithm>

#include "runtime/launch_limits.h"
#include "support/global_lock.h"

namespace kiln::gpu {

LoadedModule::LoadedModule(Context& owner, const std::string& image, ReportReader::Source reports, Host& host)
    : context(owner), image_bytes_(std::ssize(image)) {
  if (!reports.traps && std::ranges::count(reports.sites, runtime::Site::Action::Fail, &runtime::Site::action) > 0) {
    trapping_image_ = image;
    trapping_source_ = reports;
    trapping_source_.traps = true;
  }
  context.limit_deferred_releases(host);
  const Context::Scope scope(context);
  get_driver().load_module(&module_, image.data());
  try {
    void* reporter = reports.sites.empty() ? nullptr : find_variable("kiln_reporter");
    if (reporter == nullptr) return;
    const abi::Reporter value = context.reports.register_module(std::move(reports));
    reporter_id_ = value.module;
    context.upload(reporter, &value, sizeof(value), host);
  } catch (...) {
    defer_unload();
    throw;
  }
}

LoadedModule::~LoadedModule() {
  // A captured module is never unloaded, because the driver does not report when a graph is destroyed.
  if (!is_captured_) defer_unload();
}

void LoadedModule::defer_unload() {
  context.defer_release(image_bytes_, [&reports = context.reports, module = module_, reporter = reporter_id_] {
    if (reporter != 0) reports.unregister_module(reporter);
    get_driver().unload_module(module);
  });
}

std::shared_ptr<LoadedModule> LoadedModule::get_trapping_copy(Host& host) {
  if (const std::shared_lock lock(get_global_lock(GlobalLock::Caches)); trapping_copy_) return trapping_copy_;
  const auto copy = std::make_shared<LoadedModule>(context, trapping_image_, trapping_source_, host);
  const std::unique_lock lock(get_global_lock(GlobalLock::Caches));
  if (!trapping_copy_) trapping_copy_ = copy;
  return trapping_copy_;
}

void* LoadedModule::find_variable(const std::string& symbol) const {
  const Context::Scope scope(context);
  void* address = nullptr;
  const Result result = get_driver().find_variable.unchecked(&address, nullptr, module_, symbol.c_str());
  if (result != Success && result != NotFound) throw_driver_error(result, get_driver().find_variable.name);
  return result == Success ? address : nullptr;
}

LoadedFunction::LoadedFunction(const LoadedModule& module, const std::string& symbol, std::string name)
    : module_(module), name_(std::move(name)) {
  const Context::Scope scope(module.context);
  get_driver().find_function(&function_, module.module_, symbol.c_str());
  get_driver().get_function_attribute(&max_threads_, MaxThreads, function_);
  get_driver().get_function_attribute(&static_shared_bytes_, StaticSharedBytes, function_);
  // This only raises the limit: each launch allocates the dynamic shared memory that it requests.
  get_driver().set_function_attribute(
      function_, MaxDynamicSharedBytes,
      static_cast<int>(module.context.architecture.shared_bytes) - static_shared_bytes_);
}

void LoadedFunction::check_limits(const Grid& grid) const {
  runtime::check_shared_bytes(static_shared_bytes_, grid.shared_bytes, module_.context.architecture.shared_bytes);
  if (runtime::compute_volume(*grid.threads) <= max_threads_) return;
  throw_error<LaunchError>({}, "launch-limit",
                           "`{}` can have {} threads in a block, as limited by its registers or its "
                           "`__launch_bounds__`, but the block has {}",
                           name_, max_threads_, runtime::compute_volume(*grid.threads));
}

std::int64_t LoadedFunction::compute_max_resident_blocks(const Grid& grid) const {
  check_limits(grid);
  const Context::Scope scope(module_.context);
  int blocks_per_multiprocessor = 0;
  get_driver().get_occupancy(&blocks_per_multiprocessor, function_,
                             static_cast<int>(runtime::compute_volume(*grid.threads)), grid.shared_bytes);
  return std::int64_t{blocks_per_multiprocessor} * module_.context.multiprocessor_count;
}

void LoadedFunction::launch(const Grid& grid, void** parameters, Handle stream, bool is_cooperative, Host& host) const {
  check_limits(grid);
  if (is_cooperative) runtime::check_resident_blocks(grid, compute_max_resident_blocks(grid));
  Context& context = module_.context;
  const Context::Scope scope(context);
  if (context.is_capturing(stream)) {
    module_.is_captured_ = true;
  } else if (context.reports.has_pending_reports()) {
    context.synchronize(host);
  }
  const std::shared_lock lock(context.reports.launch_mutex);
  const auto& [x, y, z] = grid.blocks;
  const auto& [width, height, depth] = *grid.threads;
  if (is_cooperative) {
    get_driver().launch_cooperative(function_, x, y, z, width, height, depth, grid.shared_bytes, stream, parameters);
  } else {
    get_driver().launch(function_, x, y, z, width, height, depth, grid.shared_bytes, stream, parameters, nullptr);
  }
}

}  // namespace kiln::gpu
