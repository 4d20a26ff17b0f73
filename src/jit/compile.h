// Compiles generated C++ with Clang and LLVM.
#pragma once

#include <memory>
#include <string>

#include "jit/host_cpu.h"

namespace llvm {
class LLVMContext;
class Module;
}  // namespace llvm

namespace kiln::jit {

class Backend;

/// Compiles `source` to an optimized LLVM module, with the prelude inlined.
std::unique_ptr<llvm::Module> compile_to_llvm(const std::string& source, const Backend& backend,
                                              llvm::LLVMContext& context);

/// Compiles `source` to an object file for `cpu`. If `exported_symbol` is not empty, all other symbols are internal.
std::string compile_to_object(const std::string& source, const Cpu& cpu, std::string_view exported_symbol = {});

}  // namespace kiln::jit
