// Compiles and links CUDA C++ to GPU machine code with NVRTC and nvJitLink.
#pragma once

#include <map>

#include "jit/cuda/unit.h"
#include "runtime/gpu/architecture.h"

namespace kiln::jit::nvidia {

struct Cubin {
  std::string image;
  std::string log;  ///< The output of `ptxas -v`.

  /// Returns the maximum number of registers per thread over all kernels.
  [[nodiscard]] std::int64_t get_register_count() const;
  /// Returns the local memory per thread, which holds register spills and dynamically indexed arrays.
  [[nodiscard]] std::int64_t get_spilled_bytes() const;
};

/// Relocatable PTX, or LTO-IR.
struct Object {
  std::string code;
  bool is_lto = false;
  std::string symbol;  ///< The mangled name of the requested name expression.
};

/// Compiles generated source `text`, which calls no other unit, directly to a cubin.
Cubin compile_standalone(const std::string& text, const gpu::Architecture& gpu);
/// Compiles generated source `text` to LTO-IR. Exactly one unit of a module defines KILN_DEFINES_REPORTER as 1.
Object compile_generated(const std::string& text, const std::map<std::string, std::string>& defines,
                         const gpu::Architecture& gpu);
/// Compiles a user's `unit`. `name` is an expression for a kernel or for the address of a variable, whose mangled name
/// is returned in `Object::symbol`. Throws CompileError with NVRTC's message.
Object compile_object(const Unit& unit, const gpu::Architecture& gpu, const std::string& name = "");

/// Links `objects` into a cubin. Throws CompileError with the linker's message.
Cubin link_objects(const std::vector<Object>& objects, const gpu::Architecture& gpu);

}  // namespace kiln::jit::nvidia
