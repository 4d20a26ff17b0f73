// A translation unit of CUDA C++, compiled to LLVM IR, with the metadata that linking and launching need.
#pragma once

#include <map>
#include <memory>

#include "kiln/cuda_source.h"
#include "runtime/native_arguments.h"
#include "runtime/site.h"
#include "support/linked_names.h"

namespace kiln::jit {

/// A function or a variable that a unit defines or uses.
struct UnitSymbol {
  enum class Kind : std::uint8_t { Function, Kernel, Variable };

  Kind kind = Kind::Function;
  std::string mangled_name;
  std::string name;              ///< The qualified C++ name: "image::scale<float>".
  std::string declaration_text;  ///< The name with its type: "float shade(float, int)".
  std::string abi_type;          ///< Equal for types that are interchangeable in a call.
  SourceLoc loc;
  bool is_defined = false;
  bool is_internal = false;
  bool is_requested = false;  ///< Whether it is the kernel that `instantiate_kernel` requested.
  bool is_weak = false;       ///< Inline or a template instance, so several units may define it.
  bool has_grid_barrier = false;
  bool is_managed = false;
  runtime::NativeType type;  ///< The type of a variable, or the return type of a function.
  std::vector<runtime::NativeParameter> parameters;
  std::optional<std::int64_t> max_threads;  ///< From `__launch_bounds__`.
};

/// The metadata of CUDA C++ that Kiln generated from the kernel language.
struct GeneratedSourceInfo {
  std::vector<SourceLoc> origins;  ///< The kernel-language location of each generated line.
  std::vector<runtime::Site> sites;
};

/// The files that a unit has read, keyed by their paths in the debug information.
using SourceFiles = std::map<std::string, std::shared_ptr<const SourceFile>>;

/// The installed headers that a unit is parsed with.
struct SystemHeaders {
  std::vector<std::string> cuda_directories;  ///< NVIDIA's headers. Empty if they are not installed.
  std::vector<std::string> host_directories;  ///< The C and C++ libraries.
  SourceFiles files;
};

struct Unit {
  CudaSource source;
  std::optional<GeneratedSourceInfo> generated_source_info;
  bool is_lto = true;
  std::string path;  ///< The key of the main file in `files`.
  std::string bitcode;
  std::optional<Diagnostic> cpu_error;          ///< Set if the unit can run only on a GPU.
  bool is_declarations_only = false;            ///< Clang could parse only its declarations.
  std::optional<SystemHeaders> system_headers;  ///< Set if Kiln's own headers are not sufficient.
  bool is_device_code_only = false;             ///< Clang could compile it only without its host declarations.
  bool is_whole_program = false;  ///< Its host code runs too, and may use any kernel or variable of a library.
  std::vector<std::string> skipped_headers;  ///< The optional headers that it includes and that are not installed.
  std::vector<UnitSymbol> symbols;
  std::vector<UnitSymbol> declarations;  ///< The device functions that it declares without defining, used or not.
  SourceFiles files;                     ///< The user's files.
  bool functions_use_threads = false;    ///< Whether a non-kernel function reads its thread index or synchronizes.
  bool functions_sync_grid = false;      ///< Whether a non-kernel function may synchronize the grid.

  /// Returns the location at `line` and `column` of `path`, or an empty location if it is not one of the user's files.
  [[nodiscard]] SourceLoc find_location(const std::string& path, int line, int column) const;
};

/// Compiles `source` to LLVM bitcode. Throws CompileError with Clang's message.
Unit compile_unit(CudaSource source, std::optional<GeneratedSourceInfo> generated_source_info = std::nullopt);

/// Compiles the device code of `source` with `headers`, including each template instance that its host code launches.
Unit compile_launched_kernels(CudaSource source, SystemHeaders headers);

/// Compiles a unit that NVRTC will validate. If Clang cannot compile `source`, parses only its declarations.
Unit compile_for_gpu(CudaSource source);

/// Compiles the source of a saved unit, with the `system_headers` that it had. It reads nothing from disk.
Unit restore_unit(CudaSource source, std::optional<SystemHeaders> system_headers, bool is_for_gpu);

/// Recompiles `unit` with the kernel that the expression `name` denotes, such as a template instance, as its first
/// symbol. A template's name without arguments denotes the instance that host code launches. Returns nullopt if there
/// is no such kernel, and throws CompileError if the instantiation fails.
std::optional<Unit> instantiate_kernel(const Unit& unit, const std::string& name);

}  // namespace kiln::jit
