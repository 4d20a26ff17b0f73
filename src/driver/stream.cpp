#include <chrono>

#include "kiln/device.h"
#include "runtime/gpu/queue.h"
#include "targets/target.h"

namespace kiln {

struct Stream::State {
  Device device;
  std::shared_ptr<const gpu::Queue> queue;  ///< Null unless the device is a GPU.
};

struct Event::State {
  gpu::Context* context = nullptr;
  std::shared_ptr<void> event;
  std::chrono::steady_clock::time_point time = std::chrono::steady_clock::now();
};

Stream Device::create_stream() const {
  gpu::Context* context = target_->get_gpu_context();
  return Stream(std::make_shared<Stream::State>(
      Stream::State{*this, context != nullptr ? std::make_shared<gpu::Queue>(*context) : nullptr}));
}

Stream Device::borrow_stream(void* handle) const {
  if (target_->kind() != TargetKind::Gpu)
    throw_error<LaunchError>({}, "wrong-device", "only a GPU can use another library's stream");
  return Stream(std::make_shared<Stream::State>(
      Stream::State{*this, std::make_shared<gpu::Queue>(*target_->get_gpu_context(), handle)}));
}

void Stream::enter() const {
  state_->device.enter();
  if (state_->queue) gpu::get_queue_stack().push_back(state_->queue);
}

void Stream::exit() const {
  Device::exit();
  if (state_->queue && !gpu::get_queue_stack().empty()) gpu::get_queue_stack().pop_back();
}

const Device& Stream::device() const { return state_->device; }
void* Stream::handle() const { return state_->queue ? state_->queue->handle : nullptr; }

void Stream::synchronize(Host* host) const {
  if (state_->queue) state_->queue->context.wait_for_stream(handle(), Host::get_or_default(host));
}

Event Stream::record() const {
  auto state = std::make_shared<Event::State>();
  if (!state_->queue) return Event(state);
  gpu::Context* context = state->context = &state_->queue->context;
  const gpu::Context::Scope scope(*context);
  gpu::Handle event = nullptr;
  gpu::get_driver().create_event(&event, 0);
  state->event.reset(event, [context](gpu::Handle event_handle) {
    context->run_cleanup([&] { gpu::get_driver().destroy_event(event_handle); });
  });
  gpu::get_driver().record_event(event, handle());
  return Event(state);
}

void Stream::wait(const Event& event) const {
  if (!event.state_->event) return;
  if (!state_->queue) return event.synchronize();
  const gpu::Context::Scope scope(state_->queue->context);
  gpu::get_driver().wait_for_event(handle(), event.state_->event.get(), 0);
}

void Event::synchronize(Host* host) const {
  if (state_->event) state_->context->wait_for_event(state_->event.get(), Host::get_or_default(host));
}

double Event::seconds_since(const Event& start_event, Host* host) const {
  if (state_->context != start_event.state_->context)
    throw_error<LaunchError>({}, "wrong-device", "the two events are on different devices");
  if (!state_->event) return std::chrono::duration<double>(state_->time - start_event.state_->time).count();
  start_event.synchronize(host);
  synchronize(host);
  const gpu::Context::Scope scope(*state_->context);
  float milliseconds = 0;
  gpu::get_driver().get_elapsed_time(&milliseconds, start_event.state_->event.get(), state_->event.get());
  return milliseconds / 1e3;
}

}  // namespace kiln
