// Launches one kernel of a loaded module, and ensures that a failed check is always reported.
#pragma once

#include "runtime/gpu/loaded_module.h"
#include "targets/linkage.h"

namespace kiln::cuda {

class GpuLauncher {
 public:
  struct Launch {
    const Grid& grid;
    Arguments arguments;
    void** parameters;  ///< The address of each kernel parameter.
    bool is_cooperative;
    std::function<void(gpu::Handle stream)> prepare;  ///< Optional. Queues work that must precede the kernel.
  };

  /// `is_written` has one flag per parameter. `variables` may be null, and must outlive the launcher.
  /// With `is_blocking`, each launch waits for the kernel and throws KernelError if it has failed.
  GpuLauncher(const std::shared_ptr<gpu::LoadedModule>& module, std::string symbol, std::string name,
              std::vector<bool> is_written, DeviceVariables* variables, bool is_blocking);

  [[nodiscard]] gpu::Context& get_context() const { return default_entry_.module->context; }
  [[nodiscard]] std::int64_t get_resident_blocks(const Grid& grid) const {
    return default_entry_.function.compute_max_resident_blocks(grid);
  }

  void launch(const Launch& launch, Host& host) const;

 private:
  struct Entry {
    std::shared_ptr<gpu::LoadedModule> module;
    gpu::LoadedFunction function;
  };

  [[nodiscard]] bool writes_foreign_array(Arguments arguments) const;
  const Entry& get_trapping_entry(Host& host) const;

  std::string symbol_, name_;
  std::vector<bool> is_written_;
  DeviceVariables* variables_;
  bool is_blocking_;
  Entry default_entry_;
  mutable std::optional<Entry> trapping_entry_;
};

}  // namespace kiln::cuda
