// Translation units that are linked together, and the code compiled from them.
#pragma once

#include <mutex>

#include "codegen/cuda_printer.h"
#include "jit/library.h"
#include "runtime/gpu/architecture.h"
#include "runtime/gpu/loaded_module.h"
#include "spmd/compile_kernel.h"

namespace kiln {

struct Linkage;

bool is_mutable_variable(const jit::UnitSymbol& symbol);
bool contains_addresses(const runtime::NativeType& type);

/// The values of a linkage's `__device__` and `__constant__` variables. The CPU and each GPU module have their own
/// storage for them, and the values migrate to the one that is used next.
class DeviceVariables {
 public:
  struct Variable {
    const jit::UnitSymbol* symbol;
    std::size_t unit_index;
  };

  explicit DeviceVariables(Linkage& linkage) : linkage_(linkage) {}

  /// Migrates the values to `module`, or to the CPU if `module` is null.
  void migrate_to(const std::shared_ptr<gpu::LoadedModule>& module, Host& host);
  /// Returns false before the first launch or write, and for a `variable` that the host cannot access on a GPU.
  [[nodiscard]] bool may_have_changed(const Variable& variable);
  /// Returns whether `contents` is known to be the initial value of `variable`, which contains addresses.
  [[nodiscard]] bool has_initial_addresses(const Variable& variable, std::string_view contents);
  void read_variable(const Variable& variable, void* destination, Host& host);
  void write_variable(const Variable& variable, const void* source, std::int64_t byte_count, Host& host);

 private:
  void* get_address(const Variable& variable);
  void record_initial_addresses();

  Linkage& linkage_;
  std::recursive_mutex mutex_;
  std::shared_ptr<gpu::LoadedModule> current_module_;
  std::atomic<const void*> active_owner_ = this;  ///< `this` until the values may have changed; then `current_module_`.
  std::map<const jit::UnitSymbol*, std::string> initial_addresses_;  ///< Recorded only on the CPU.
};

/// A set of CUDA C++ units that are linked together, such as a user's source files and the device functions that they
/// call. It owns their CPU code, their loaded GPU modules and the values of their variables, so all kernels of a
/// linkage see the same `__device__` variables. Compiled code is never unloaded before the linkage is destroyed.
struct Linkage {
  using Units = std::vector<std::shared_ptr<const jit::Unit>>;

  /// Compiles and loads a kernel. Its code stays valid for the lifetime of this linkage.
  runtime::ThreadCode load_kernel(const spmd::Request& request);
  /// Returns the CPU address of the variable whose linked name is `variable`.
  void* get_variable_address(const std::string& variable);
  /// Makes `address` the storage of `variable`. No code may have been loaded yet.
  void bind_variable(const std::string& variable, void* address);

  Units units;
  DeviceVariables variables{*this};
  std::map<int, std::shared_ptr<gpu::LoadedModule>> gpu_modules;  ///< Keyed by device ordinal.

 private:
  void* add_object(const spmd::Object& object);

  std::mutex mutex_;  ///< Acquired only while holding the compiler lock, which `fork` waits for.
  jit::Library library_;
  std::map<std::string, void*> addresses_;
};

/// A CUDA C++ kernel in a linkage.
struct CudaEntry {
  std::shared_ptr<Linkage> linkage;
  Linkage::Units units;  ///< The linkage's units, except that the kernel's unit may have been recompiled.
  std::size_t unit_index;
  const jit::UnitSymbol* kernel;

  [[nodiscard]] const jit::UnitSymbol& symbol() const { return *kernel; }
  /// Returns the name expression to request from NVRTC, or "" if the unit already emits the kernel under a known
  /// symbol.
  [[nodiscard]] std::string get_name_expression() const {
    return kernel->is_requested || kernel->is_internal || kernel->is_weak ? kernel->name : "";
  }
};

jit::Units get_unit_pointers(const Linkage::Units& units);

/// Compiles `source` for the CPU, with the instructions of `gpu` if it is a real architecture.
std::shared_ptr<const jit::Unit> compile_generated_unit(const codegen::PrintedCuda& source,
                                                        const gpu::Architecture& gpu = {});

}  // namespace kiln
