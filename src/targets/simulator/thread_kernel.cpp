#include "targets/simulator/thread_kernel.h"

#include <utility>

#include "runtime/launch_limits.h"

namespace kiln::simulator {
namespace {

/// Block shapes beyond this count use generic code that reads the block's extents at run time.
constexpr int max_specialized_shapes = 8;

}  // namespace

struct ThreadKernel::CodeNode {
  Extents block;
  runtime::ThreadCode code;
  const CodeNode* next = nullptr;
};

ThreadKernel::~ThreadKernel() {
  for (const CodeNode* entry = list_head_; entry != nullptr;) delete std::exchange(entry, entry->next);
}

const runtime::ThreadCode& ThreadKernel::get_code(const Extents& block, runtime::InstrumentationMode instrumentation) {
  if (runtime::compute_volume(block) > symbol_.max_threads.value_or(INT64_MAX)) {
    throw_error<LaunchError>(symbol_.loc, "launch-limit",
                             "`{}` has `__launch_bounds__({})`, but the block has {} threads", symbol_.name,
                             *symbol_.max_threads, runtime::compute_volume(block));
  }
  const Extents generic_shape = block[1] == 1 && block[2] == 1 ? Extents{0, 1, 1} : Extents{};
  const CodeNode* fallback = nullptr;
  int shape_count = 0;
  for (const CodeNode* entry = list_head_.load(std::memory_order_acquire); entry != nullptr; entry = entry->next) {
    if (entry->code.instrumentation != instrumentation) continue;
    if (entry->block == block) return entry->code;
    if (entry->block == generic_shape) fallback = entry;
    ++shape_count;
  }
  if (fallback != nullptr) return fallback->code;
  const Extents shape = shape_count < max_specialized_shapes ? block : generic_shape;
  auto* new_node = new CodeNode{
      shape,
      entry_.linkage->load_kernel({get_unit_pointers(entry_.units), jit::get_linked_name(symbol_, entry_.unit_index),
                                   symbol_.parameters, shape, instrumentation, &cpu_})};
  while (!list_head_.compare_exchange_weak(new_node->next, new_node)) {
  }
  return new_node->code;
}

}  // namespace kiln::simulator
