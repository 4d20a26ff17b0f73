// The Clang invocation that parses CUDA C++ against Kiln's own headers or the system's.
#pragma once

#include "jit/cuda/unit.h"
#include "jit/run_clang.h"

namespace kiln::jit {

inline constexpr const char* device_triple = "nvptx64-nvidia-cuda";

/// Runs `action` on `unit`, with `edited_files` in place of the files at those paths. Returns false if Clang reports an
/// error. Throws CompileError for an invalid macro definition or include path. The caller holds the compiler lock.
/// With `host_arguments`, which select the host's target, it compiles the host side instead of the device side.
bool run_cuda_job(const Unit& unit, const std::map<std::string, std::string>& edited_files,
                  clang::FrontendAction& action, clang::DiagnosticConsumer& diagnostics,
                  const std::vector<std::string>& host_arguments = {});

/// Returns "-Dname=value". Throws CompileError if `name` is not a macro name or `value` is not a single line.
std::string make_define_argument(const std::string& name, const std::string& value);

/// Returns the space-separated names of the standard library headers that a unit may include.
std::string list_standard_headers();

}  // namespace kiln::jit
