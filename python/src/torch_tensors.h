// The state of a PyTorch tensor that DLPack omits: autograd and lazy negation.
#pragma once

#include <nanobind/nanobind.h>

namespace kiln::python {

namespace nb = nanobind;

struct TorchState {
  bool needs_gradient;  ///< Whether the tensor requires a gradient while gradients are enabled.
  bool is_negated;
};

/// Returns the state of `tensor`, which must be a `torch.Tensor`.
TorchState get_torch_state(nb::handle tensor);

/// Tells autograd that the `torch.Tensor` `tensor` was modified in place.
void increment_torch_version(nb::handle tensor);

}  // namespace kiln::python
