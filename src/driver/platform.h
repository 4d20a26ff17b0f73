// The platform that a module was built for.
#pragma once

#include "kiln/device.h"

namespace kiln {

struct Platform {
  std::string name;       ///< The device name, or the architecture name for a GPU.
  std::string processor;  ///< For the CPU: its highest x86-64 level, or the name of another architecture.
  std::string machine;    ///< For an NPU: its JSON machine description.

  static Platform from_device(const Device& device);

  /// Returns whether `device` matches this platform's hardware. Accelerator simulators match any platform.
  [[nodiscard]] bool is_compatible_with(const Device& device) const;
  /// Both throw LaunchError if this machine cannot run the module. Error messages refer to it by `description`.
  void check_compatible(std::string_view description, const Device& device) const;
  [[nodiscard]] Device find_device(std::string_view description) const;
};

}  // namespace kiln
