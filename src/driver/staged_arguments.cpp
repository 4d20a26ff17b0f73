#include "kiln/staged_arguments.h"

#include "runtime/overlap.h"
#include "targets/target.h"

namespace kiln {

Array allocate_like(const ArrayView& view, const Device& device) {
  constexpr std::int64_t alignment = 64;
  const AddressRange footprint(view);
  const Array memory({footprint.end - footprint.begin + alignment}, DType::UInt8, device);
  ArrayView new_view = memory.view();
  std::tie(new_view.dtype, new_view.rank, new_view.shape, new_view.strides) =
      std::tie(view.dtype, view.rank, view.shape, view.strides);
  if (view.size() > 0)
    new_view.data = static_cast<char*>(new_view.data) + (footprint.begin & (alignment - 1)) +
                    (std::bit_cast<std::int64_t>(view.data) - footprint.begin);
  return memory.with_view(new_view);
}

ArrayView get_minimal_copy_view(const ArrayView& view) {
  ArrayView copy_view = view;
  for (int axis = 0; axis < view.rank; ++axis) {
    if (view.strides[axis] == 0) copy_view.shape[axis] = std::min<std::int64_t>(view.shape[axis], 1);
  }
  const AddressRange footprint(view);
  const std::int64_t span_bytes = footprint.end - footprint.begin;
  if (span_bytes > copy_view.size() * get_dtype_size(view.dtype) && !runtime::may_self_overlap(copy_view))
    return copy_view;
  copy_view.data = std::bit_cast<void*>(footprint.begin);
  std::tie(copy_view.dtype, copy_view.rank) = std::pair(DType::UInt8, 1);
  copy_view.shape = {span_bytes};
  copy_view.strides = {1};
  return copy_view;
}

void copy_contents(const ArrayView& destination, const ArrayView& source, Host* host) {
  ArrayView target = get_minimal_copy_view(destination);
  target.read_only = false;
  Array(target, nullptr).copy_from(get_minimal_copy_view(source), host);
}

std::size_t find_first_identical_view(Arguments arguments, std::size_t argument_index) {
  const auto is_identical_view = [&target_view =
                                      std::get<ArrayView>(arguments[argument_index])](const Argument& candidate) {
    const auto* view = std::get_if<ArrayView>(&candidate);
    return view != nullptr && view->gpu_index == target_view.gpu_index && runtime::is_same_view(*view, target_view);
  };
  return std::ranges::find_if(arguments.first(argument_index), is_identical_view) - arguments.begin();
}

std::vector<bool> find_outputs(const std::vector<Parameter>& parameters, Arguments arguments) {
  std::vector<bool> outputs(arguments.size());
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const auto* view = std::get_if<ArrayView>(&arguments[i]);
    if (view == nullptr || !parameters[i].written || view->read_only) continue;
    const std::size_t first_index = find_first_identical_view(arguments, i);
    outputs[first_index] = true;
    for (std::size_t j = 0; j < arguments.size(); ++j) {
      const auto* other_view = std::get_if<ArrayView>(&arguments[j]);
      if (other_view != nullptr && find_first_identical_view(arguments, j) != first_index &&
          runtime::may_overlap(*view, *other_view))
        throw_error<LaunchError>({}, "overlap",
                                 "the kernel writes to `{}`, which shares memory with `{}`; pass a copy of one",
                                 parameters[i].name, parameters[j].name);
    }
  }
  return outputs;
}

StagedArguments::StagedArguments(const std::vector<Parameter>& parameters, Arguments host_arguments,
                                 const Device& device, Host* host)
    : host_arguments_(host_arguments),
      device_arguments_(host_arguments.begin(), host_arguments.end()),
      is_output_(find_outputs(parameters, host_arguments)) {
  for (std::size_t i = 0; i < host_arguments.size() && device.target().kind() == TargetKind::Gpu; ++i) {
    const auto* view = std::get_if<ArrayView>(&host_arguments[i]);
    if (view == nullptr) continue;
    const std::size_t first_index = find_first_identical_view(host_arguments, i);
    if (first_index == i) copy_contents(copies_.emplace(i, allocate_like(*view, device)).first->second, *view, host);
    auto& device_view = std::get<ArrayView>(device_arguments_[i] = copies_.at(first_index).view());
    std::tie(device_view.read_only, device_view.box) = std::tie(view->read_only, view->box);
  }
}

void StagedArguments::copy_back(Host* host) const {
  for (const auto& [argument_index, copy] : copies_) {
    if (is_output_[argument_index]) copy_contents(std::get<ArrayView>(host_arguments_[argument_index]), copy, host);
  }
}

}  // namespace kiln
