// Queries for the autotuner. Saved results are keyed by these strings, so their format must not change.
#pragma once

#include "kiln/kernel.h"

namespace kiln {

/// Returns the device that the call would run on, and a key of its array dtypes and shapes, scalar types and constants.
std::pair<Device, std::string> describe_call(const Kernel& kernel, Arguments arguments);

/// Returns a key that is equal for devices with the same performance.
std::string describe_device(const Device& device);

/// Returns whether `func` reads and whether it writes each array parameter, by name. A scalar parameter has nullopt,
/// and a compile-time parameter has no entry.
std::map<std::string, std::optional<std::pair<bool, bool>>> get_argument_accesses(const Func& func);

/// Returns the source of `kernel` from its `def`, or the entire file if it was parsed from one.
std::string get_source_text(const Kernel& kernel);

/// Returns the simulated cycles of the launches on `device` so far, or nullopt if it is not an accelerator.
std::optional<double> get_modelled_cycles(const Device& device);

}  // namespace kiln
