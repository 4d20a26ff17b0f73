#include "runtime/gpu/queue.h"

#include <algorithm>
#include <ranges>

namespace kiln::gpu {

Queue::Queue(Context& owner) : context(owner), is_owned(true) {
  const Context::Scope scope(context);
  get_driver().create_stream(&handle, 0);
}

Queue::~Queue() {
  if (is_owned) context.run_cleanup([&] { get_driver().destroy_stream(handle); });
}

std::vector<std::shared_ptr<const Queue>>& get_queue_stack() {
  thread_local std::vector<std::shared_ptr<const Queue>> queue_stack;
  return queue_stack;
}

LaunchOrder::LaunchOrder(Context& context, Arguments arguments) : context_(context) {
  const auto innermost_first = get_queue_stack() | std::views::reverse;
  const auto current_queue =
      std::ranges::find(innermost_first, &context, [](const auto& queue) { return &queue->context; });
  auto streams = arguments |
                 std::views::transform([](const Argument& argument) { return std::get_if<ArrayView>(&argument); }) |
                 std::views::filter([](const ArrayView* view) { return view != nullptr && view->gpu_index; }) |
                 std::views::transform(&ArrayView::stream);
  if (current_queue != innermost_first.end()) {
    std::tie(stream_, is_owned_) = std::pair((*current_queue)->handle, (*current_queue)->is_owned);
  } else {
    for (Handle stream : streams) stream_ = stream_ == default_stream ? stream : stream_;
  }
  for (Handle stream : streams) {
    if (stream != stream_ && (!is_owned_ || stream != default_stream) &&
        std::ranges::count(other_streams_, stream) == 0)
      other_streams_.push_back(stream);
  }
  // A stream that is being captured must not wait for work outside its graph.
  if (!other_streams_.empty() && context.is_capturing(stream_)) other_streams_.clear();
  for (Handle other_stream : other_streams_) context.order_streams(other_stream, stream_);
}

void LaunchOrder::order_array_streams() const {
  for (Handle other_stream : is_owned_ ? std::vector<Handle>() : other_streams_)
    context_.order_streams(stream_, other_stream);
}

}  // namespace kiln::gpu
