// Staging of arguments, for callers whose arrays are not on the device that runs the launch.
#pragma once

#include <map>
#include <vector>

#include "kiln/memory.h"
#include "kiln/source.h"

namespace kiln {

/// Allocates an uninitialized array on `device` with the dtype, shape, strides and alignment of `view`.
Array allocate_like(const ArrayView& view, const Device& device);

/// Returns the smallest view to copy for the contents of `view`: either its byte span or its distinct elements.
ArrayView get_minimal_copy_view(const ArrayView& view);
/// Copies `source` to `destination`, which must have the same shape and strides.
void copy_contents(const ArrayView& destination, const ArrayView& source, Host* host = nullptr);

/// Returns the index of the first argument that is the same view as the one at `argument_index`.
std::size_t find_first_identical_view(Arguments arguments, std::size_t argument_index);

/// Returns which arguments a launch may write. Of identical views, only the first is marked. Throws LaunchError if a
/// written argument overlaps another in any other way, since copies would not preserve the overlap.
std::vector<bool> find_outputs(const std::vector<Parameter>& parameters, Arguments arguments);

/// Copies of host arrays on a device. `host_arguments` must outlive this object.
class StagedArguments {
 public:
  StagedArguments(const std::vector<Parameter>& parameters, Arguments host_arguments, const Device& device, Host* host);

  [[nodiscard]] Arguments arguments() const { return device_arguments_; }
  [[nodiscard]] bool is_output(std::size_t argument_index) const { return is_output_[argument_index]; }
  void copy_back(Host* host) const;

 private:
  Arguments host_arguments_;
  std::vector<Argument> device_arguments_;
  std::vector<bool> is_output_;
  std::map<std::size_t, Array> copies_;
};

}  // namespace kiln
