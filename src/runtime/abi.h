// The ABI between compiled kernels and the runtime. Kernels include this header, so it has no includes of its own.
// No exception crosses compiled code: returning `false` means that the launch failed and the runtime holds the error.
#pragma once

namespace kiln::abi {

using Word = __INT64_TYPE__;
struct Worker;

/// Runs iterations [first, last) of a parallel loop.
using Task = bool (*)(const void* closure, Word first, Word last, Worker* worker);

struct Services {
  /// Runs iterations [0, `count`) of `task` on the thread pool. `iteration_cycles` estimates the cost of one iteration.
  bool (*parallel_for)(Worker* worker, Task task, const void* closure, Word count, Word iteration_cycles);
  /// Returns this thread's scratch buffer `slot`, aligned to a cache line, or null if the allocation fails.
  void* (*scratch)(Worker* worker, int slot, Word count, int element_size);
  /// Formats the message of `site` with `values`, then prints it or records it as the launch's error.
  bool (*report)(Worker* worker, int site, const Word* values);
  /// Lets the host interrupt the launch. Returns false if the launch must stop.
  bool (*poll)(Worker* worker);
};

/// The per-thread state of a launch.
struct Worker {
  const Services* services;
};

/// The entry point of a kernel. `arguments` holds the grid's three extents, then for each parameter in order an
/// array's address, extents and strides, or a scalar's bytes.
using Entry = bool (*)(const Word* arguments, Worker* worker);

}  // namespace kiln::abi
