// CUDA C++ kernels on the CPU, either user-written or generated from the kernel language.
#pragma once

#include <atomic>

#include "targets/linkage.h"

namespace kiln::simulator {

/// One kernel, compiled on demand for each block shape that it is launched with.
class ThreadKernel {
 public:
  /// Compiled code is loaded into the linkage of `entry`.
  ThreadKernel(CudaEntry entry, const jit::Cpu& cpu) : entry_(std::move(entry)), symbol_(entry_.symbol()), cpu_(cpu) {}
  ~ThreadKernel();
  ThreadKernel(const ThreadKernel&) = delete;
  ThreadKernel& operator=(const ThreadKernel&) = delete;

  [[nodiscard]] const jit::UnitSymbol& symbol() const { return symbol_; }
  /// Returns the code for `block`, compiling it if needed. Throws LaunchError if `block` exceeds `__launch_bounds__`.
  const runtime::ThreadCode& get_code(const Extents& block, runtime::InstrumentationMode instrumentation);

 private:
  struct CodeNode;

  CudaEntry entry_;
  const jit::UnitSymbol& symbol_;
  const jit::Cpu& cpu_;
  std::atomic<const CodeNode*> list_head_;  ///< The list only grows, so a launch reads it without a lock.
};

}  // namespace kiln::simulator
