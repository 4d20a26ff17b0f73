// Compiles host code to object files, for whole programs.
#pragma once

#include "jit/cuda/unit.h"
#include "kiln/host_program.h"

namespace kiln::jit {

/// Compiles the host side of `unit`, which registers `device_code` and its kernels and variables when it is loaded.
/// Throws CompileError with Clang's message.
void compile_host_code(const Unit& unit, const std::string& device_code, const HostOptions& options,
                       const std::string& output_path);

/// Compiles the embedded file `path`, which is plain C++, against `headers`.
void compile_embedded_header(const std::string& path, const SystemHeaders& headers, const std::string& output_path);

}  // namespace kiln::jit
