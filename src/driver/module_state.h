// The state behind a `Module` handle.
#pragma once

#include "driver/platform.h"
#include "jit/embedded_code_cache.h"
#include "kiln/module.h"
#include "targets/linkage.h"

namespace kiln {

/// The part of a module's state that its kernels share.
struct ModuleSettings {
  std::optional<Platform> platform;  ///< Set together with `default_device`. Both are unset if only linked.
  std::optional<Device> default_device;
  jit::EmbeddedCodeCache code_cache;
};

struct Module::State {
  /// Links `link_inputs`.
  State(std::vector<Linkable> link_inputs, std::shared_ptr<ModuleSettings> module_settings);

  [[nodiscard]] bool can_run_on_cpu() const;
  /// Must be called before the host accesses a variable. Code that cannot run on the CPU has variables only on a GPU.
  void prepare_variables(Host& host) const;

  const std::vector<Linkable> inputs;
  const std::shared_ptr<ModuleSettings> settings;
  const std::shared_ptr<Linkage> linkage = std::make_shared<Linkage>();
  std::optional<Device> target;  ///< The default device, or the target of the first input that NVRTC compiled.
  std::vector<Func> funcs;
  std::map<std::string, LinkedKernel> kernels;
};

}  // namespace kiln
