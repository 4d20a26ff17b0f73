// The CPU pipeline, which lowers the front end's IR to C++.
#pragma once

#include "codegen/cpp_printer.h"
#include "jit/host_cpu.h"
#include "kiln/launch.h"
#include "runtime/signature.h"

namespace kiln::cpu {

/// Lowers `function` to C++. If `has_preconditions` is set, the code has fewer bounds checks but may reject a launch.
codegen::CppSource generate_cpp(const ir::Function& function, const runtime::Variant& variant, const jit::Cpu& cpu,
                                bool has_preconditions, int max_threads = thread_count());

/// Lowers `function` to scalar, single-threaded C++ that reports accesses to arguments to the checker.
codegen::CppSource generate_for_checker(const ir::Function& function, const runtime::Variant& variant);

}  // namespace kiln::cpu
