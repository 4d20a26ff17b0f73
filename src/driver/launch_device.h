// Device selection and validation for launches.
#pragma once

#include "kiln/device.h"
#include "kiln/source.h"

namespace kiln {

/// Returns the selected device, or else the one that holds the arrays. Throws LaunchError unless it holds all of them.
/// `module_device`, if set, replaces KILN_DEVICE and "cpu". The result is valid until the thread calls `Device::exit`.
const Device& select_launch_device(const std::vector<Parameter>& parameters, Arguments arguments,
                                   const Device* module_device = nullptr);

/// Returns the current GPU, else the one that holds the arrays, else the first. Returns "cuda-sim" if there is none.
Device find_cuda_device(Arguments arguments);

/// Returns the device of this thread's innermost `Device::enter`, or null.
const Device* get_entered_device();

// Both throw LaunchError if the code needs a higher x86-64 level than this processor has, or than KILN_CPU names.
void check_cpu_level(std::string_view description, int level);
void check_can_run(const Target& target);

void fill_array(const ArrayView& view, const Number& value, Host* host);

}  // namespace kiln
