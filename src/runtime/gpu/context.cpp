#include "runtime/gpu/context.h"

#include <chrono>
#include <future>
#include <thread>

#include "support/global_lock.h"
#include "support/polling.h"

namespace kiln::gpu {
namespace {

using namespace std::chrono_literals;

/// The pool returns freed memory beyond this size to the driver, so that other libraries can use it.
constexpr std::uint64_t max_pooled_bytes = 256 << 20;

std::map<int, Context*>& get_context_table() {
  // The table is leaked because arrays and modules may outlive static objects.
  static auto& table = *new std::map<int, Context*>();
  return table;
}

/// Scope guard that permits driver calls on uncaptured streams while other streams are being captured.
class RelaxedCaptureScope {
 public:
  RelaxedCaptureScope() { get_driver().exchange_capture_mode(&mode_); }
  ~RelaxedCaptureScope() { get_driver().exchange_capture_mode.unchecked(&mode_); }
  RelaxedCaptureScope(const RelaxedCaptureScope&) = delete;
  RelaxedCaptureScope& operator=(const RelaxedCaptureScope&) = delete;

 private:
  CaptureMode mode_ = RelaxedCapture;
};

/// Returns false while a blocking stream is being captured: work on the default stream would invalidate the capture.
bool can_use_default_stream() {
  int status = 0;
  return get_driver().get_capture_status.unchecked(default_stream, &status) == Success;
}

}  // namespace

Context::Context(int device_ordinal) : ordinal(device_ordinal) {
  int device_count = 0;
  get_driver().get_device_count(&device_count);
  if (device_ordinal >= device_count)
    throw_error<LaunchError>({}, "unknown-device", R"(there is no "cuda:{}": the driver reports {})", device_ordinal,
                             format_count(device_count, "GPU", "GPUs"));
  int device = 0;
  get_driver().get_device(&device, device_ordinal);
  const auto query_attribute = [&](DeviceAttribute attribute_id) {
    int value = 0;
    get_driver().get_device_attribute(&value, attribute_id, device);
    return value;
  };
  architecture = {(10 * query_attribute(Major)) + query_attribute(Minor), query_attribute(MaxSharedBytes)};
  multiprocessor_count = query_attribute(MultiprocessorCount);
  get_driver().retain_context(&context_, device);
  if (query_attribute(HasPools) == 0) return;
  const Scope scope(*this);
  const PoolProperties properties{.device = device_ordinal};
  get_driver().create_pool(&pool_, &properties);
  std::uint64_t threshold = max_pooled_bytes;
  get_driver().set_pool_attribute(pool_, ReleaseThreshold, &threshold);
}

Context& Context::get_instance(int ordinal) {
  {
    const std::shared_lock lock(get_global_lock(GlobalLock::Caches));
    if (const auto it = get_context_table().find(ordinal); it != get_context_table().end()) return *it->second;
  }
  const std::unique_lock lock(get_global_lock(GlobalLock::Caches));
  if (!get_context_table().contains(ordinal)) get_context_table().emplace(ordinal, new Context(ordinal));
  return *get_context_table().at(ordinal);
}

std::vector<Context*> Context::get_instances() {
  const std::shared_lock lock(get_global_lock(GlobalLock::Caches));
  std::vector<Context*> instances;
  for (const auto& [ordinal, context] : get_context_table()) instances.push_back(context);
  return instances;
}

Context::Scope::Scope(const Context& context) {
  Handle current_handle = nullptr;
  get_driver().get_current_context(&current_handle);
  is_pushed_ = current_handle != context.context_;
  if (is_pushed_) get_driver().push_context(context.context_);
}

Context::Scope::~Scope() {
  Handle popped_context = nullptr;
  if (is_pushed_) get_driver().pop_context.unchecked(&popped_context);
}

void Context::run_cleanup(const std::function<void()>& action) const noexcept {
  try {
    const Scope scope(*this);
    const RelaxedCaptureScope capture_scope;
    action();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the context is lost or the process is ending.
  }
}

void* Context::try_allocate(std::int64_t bytes, Handle stream) const {
  const Scope scope(*this);
  const RelaxedCaptureScope capture_scope;
  const auto size = static_cast<std::size_t>(std::max<std::int64_t>(bytes, 1));
  void* memory = nullptr;
  const Result result = pool_ != nullptr ? get_driver().allocate.unchecked(&memory, size, pool_, stream)
                                         : get_driver().allocate_unpooled.unchecked(&memory, size);
  if (result == OutOfMemory) return nullptr;
  if (result != Success)
    throw_driver_error(result, pool_ != nullptr ? get_driver().allocate.name : get_driver().allocate_unpooled.name);
  return memory;
}

void* Context::allocate(std::int64_t bytes, Handle stream, Host& host) {
  void* memory = try_allocate(bytes, stream);
  if (memory == nullptr && !release_queue_.is_empty() && !is_capturing(stream)) {
    release_deferred(host);
    memory = try_allocate(bytes, stream);
  }
  if (memory == nullptr)
    throw_error<LaunchError>({}, "out-of-memory", R"("cuda:{}" is out of memory: cannot allocate {} bytes)", ordinal,
                             bytes);
  return memory;
}

void Context::defer_free(void* memory, std::int64_t bytes) {
  defer_release(bytes, [this, memory] {
    pool_ != nullptr ? get_driver().release(memory, default_stream) : get_driver().release_unpooled(memory);
  });
}

void* Context::allocate_array(std::int64_t bytes, Host& host) {
  limit_deferred_releases(host);
  return allocate(bytes, default_stream, host);
}

void Context::release_array(void* memory, std::int64_t bytes, bool is_exported) noexcept {
  // Without a pool, `cuMemFree` would synchronize the device.
  if (is_exported || pool_ == nullptr) return defer_free(memory, bytes);
  run_cleanup(
      [&] { can_use_default_stream() ? get_driver().release(memory, default_stream) : defer_free(memory, bytes); });
}

Context::Workspace Context::allocate_workspace(std::int64_t bytes, Handle stream, Host& host) {
  if (pool_ != nullptr) {
    return {allocate(bytes, stream, host),
            [this, stream](void* memory) { run_cleanup([&] { get_driver().release(memory, stream); }); }};
  }
  // A graph may be replayed at any later time, so its memory is never freed.
  if (is_capturing(stream)) return {allocate(bytes, stream, host), [](void* /*memory*/) {}};
  limit_deferred_releases(host);
  return {allocate(bytes, stream, host), [this, bytes](void* memory) { defer_free(memory, bytes); }};
}

void Context::limit_deferred_releases(Host& host) {
  if (release_queue_.is_large()) release_deferred(host);
}

void Context::release_deferred(Host& host) {
  const std::int64_t push_count = release_queue_.get_push_count();
  wait_until_idle(host);
  while (const ReleaseQueue::Release release = release_queue_.pop(push_count)) run_cleanup(release);
}

void Context::upload(void* destination, const void* source, std::int64_t bytes, Host& host) {
  const Scope scope(*this);
  poll_until_complete(get_driver().query_stream, default_stream, host);
  get_driver().upload(destination, source, bytes);
  // The copy may still be in flight when that call returns.
  wait_for_stream(default_stream, host);
}

void Context::download(void* destination, void* source, std::int64_t bytes, Host& host) {
  synchronize(host);
  const Scope scope(*this);
  get_driver().download(destination, source, bytes);
}

void Context::order_streams(Handle earlier_stream, Handle stream) const {
  if (earlier_stream == stream) return;
  const Scope scope(*this);
  Handle event = nullptr;
  get_driver().create_event(&event, event_disable_timing_flag);
  const std::unique_ptr<void, Result (*)(Handle)> owner(event, get_driver().destroy_event.unchecked);
  get_driver().record_event(event, earlier_stream);
  get_driver().wait_for_event(stream, event, 0);
}

bool Context::is_capturing(Handle stream) const {
  if (stream == default_stream) return false;
  const Scope scope(*this);
  int status = 0;
  get_driver().get_capture_status(stream, &status);
  return status != 0;
}

void Context::poll_until_complete(const DriverFunction<Handle>& query, Handle object, Host& host) const {
  const Scope scope(*this);
  const auto start = std::chrono::steady_clock::now();
  for (auto last_poll_time = start;;) {
    const Result result = query.unchecked(object);
    if (result == Success) break;
    if (result != NotReady) throw_driver_error(result, query.name);
    const auto now = std::chrono::steady_clock::now();
    if (now - start > 10ms) std::this_thread::sleep_for(50us);
    if (now - last_poll_time < host_poll_interval) continue;
    host.poll();
    last_poll_time = now;
  }
}

void Context::wait_until_idle(Host& host) const {
  poll_until_complete(get_driver().query_stream, default_stream, host);
  // No query covers other libraries' non-blocking streams, so another thread makes the blocking call. It is detached
  // because an interruption abandons it.
  std::packaged_task<void()> task([this] {
    const Scope scope(*this);
    get_driver().synchronize();
  });
  std::future<void> completion = task.get_future();
  std::thread(std::move(task)).detach();
  while (completion.wait_for(host_poll_interval) == std::future_status::timeout) host.poll();
  completion.get();
}

void Context::synchronize(Host& host) {
  release_deferred(host);
  const Scope scope(*this);
  // This second wait covers only the kernels that other threads have launched since the first.
  reports.deliver_reports(host, [] { get_driver().synchronize(); });
}

void Context::wait_for_stream(Handle stream, Host& host) {
  poll_until_complete(get_driver().query_stream, stream, host);
  if (reports.has_pending_reports()) synchronize(host);
}

void Context::wait_for_event(Handle event, Host& host) {
  poll_until_complete(get_driver().query_event, event, host);
  if (reports.has_pending_reports()) synchronize(host);
}

}  // namespace kiln::gpu
