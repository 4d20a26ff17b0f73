// CUDA C++, compiled and linked at run time.
//
//   auto module = kiln::link({kiln::Program({library}).compile(), kiln::Program({user}).compile()});
//   module.get_kernel("render")[kiln::Grid(64, 32).of({16, 16})](kiln::ArrayView(pixels, {512, 1024, 4}));
#pragma once

#include "kiln/cuda_source.h"
#include "kiln/kernel.h"

namespace kiln {

namespace jit {
struct Unit;
}

/// A compiled translation unit, which is an input of `link` and `build`.
struct ObjectCode {
  std::shared_ptr<const jit::Unit> unit;
  std::optional<Device> target;
};

/// A CUDA C++ translation unit before compilation.
class Program {
 public:
  explicit Program(CudaSource source) : source_(std::move(source)) {}

  /// Compiles the source. Throws CompileError with NVRTC's message if `target` is a GPU or a GPU architecture, and with
  /// Clang's otherwise. The result can be launched on any device that supports its source. `lto` enables link-time
  /// optimization, which is always on for the CPU.
  [[nodiscard]] ObjectCode compile(bool lto = true, const std::optional<Device>& target = Device::get_selected()) const;

 private:
  CudaSource source_;
};

}  // namespace kiln
