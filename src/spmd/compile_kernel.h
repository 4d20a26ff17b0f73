// The SPMD compiler, which turns a kernel written for one thread into code that runs a whole block in SIMD lanes.
#pragma once

#include "jit/cuda/link.h"
#include "jit/host_cpu.h"
#include "runtime/thread_code.h"

namespace kiln::spmd {

struct Request {
  jit::Units units;
  std::string symbol;  ///< The linked name of a kernel, or of a variable to compile by itself.
  std::span<const runtime::NativeParameter> parameters;
  Extents block{1, 1, 1};  ///< Zero along an axis whose extent is read at run time.
  runtime::InstrumentationMode instrumentation = runtime::InstrumentationMode::None;
  const jit::Cpu* cpu = &jit::get_host_cpu();

  [[nodiscard]] bool is_checked() const { return instrumentation != runtime::InstrumentationMode::None; }
};

inline std::string get_variable_symbol(const std::string& linked_name) { return "variable." + linked_name; }

struct Object {
  std::string file;
  std::string symbol;  ///< The name of the `abi::BlockEntry`, or of the variable.
  runtime::ThreadCode code;
};

/// Compiles `request` to an object file. Each object defines the `__device__` variables that it uses as weak symbols,
/// so the objects in one library share them. The caller holds the compiler lock.
Object compile_kernel(const Request& request);

}  // namespace kiln::spmd
