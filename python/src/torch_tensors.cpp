// PyTorch's Python methods would cost more than the rest of a launch, so this calls the C++ functions behind them. A
// mangled name includes the parameter types, so a release that changes those is served by the Python methods.
#include "torch_tensors.h"

#include <dlfcn.h>

#include <algorithm>
#include <optional>
#include <span>

namespace kiln::python {
namespace {

/// The layout of `at::Tensor`: a pointer to its `c10::TensorImpl`.
struct TorchHandle {
  void* impl;
};

struct TorchFunctions {
  bool (*requires_grad)(const void* impl);
  bool (*is_grad_enabled)();
  bool (*is_neg)(const TorchHandle&);
  bool (*is_inference)(const TorchHandle&);
  void (*bump_version)(const TorchHandle&);
};

std::optional<TorchFunctions> load_torch_functions() {
  void* library = dlopen("libtorch_cpu.so", RTLD_NOW | RTLD_NOLOAD);
  const auto load_symbol = [&]<class Function>(Function*& function, const char* name) {
    function = reinterpret_cast<Function*>(dlsym(library, name));
    return function != nullptr;
  };
  TorchFunctions functions{};
  const bool is_complete = library != nullptr &&
                           load_symbol(functions.requires_grad, "_ZNK3c1010TensorImpl13requires_gradEv") &&
                           load_symbol(functions.is_grad_enabled, "_ZN3c108GradMode10is_enabledEv") &&
                           load_symbol(functions.is_neg, "_ZN2at6native6is_negERKNS_6TensorE") &&
                           load_symbol(functions.is_inference, "_ZN2at6native12is_inferenceERKNS_6TensorE") &&
                           load_symbol(functions.bump_version, "_ZN5torch8autograd4impl12bump_versionERKN2at6TensorE");
  return is_complete ? std::optional(functions) : std::nullopt;
}

/// Returns the index of the word in `tensor`'s Python object that points to its `c10::TensorImpl`.
std::optional<std::size_t> find_impl_word(nb::handle tensor) {
  const nb::object base_type = nb::module_::import_("torch").attr("Tensor").attr("__base__");
  const std::span words(reinterpret_cast<void* const*>(tensor.ptr()),
                        nb::cast<std::size_t>(base_type.attr("__basicsize__")) / sizeof(void*));
  const auto it = std::ranges::find(words, PyLong_AsVoidPtr(nb::getattr(tensor, "_cdata").ptr()));
  return it != words.end() ? std::optional<std::size_t>(it - words.begin()) : std::nullopt;
}

/// Returns PyTorch's functions and the handle of `tensor`, or null if the Python methods must be used.
std::pair<const TorchFunctions*, TorchHandle> get_torch_access(nb::handle tensor) {
  static const std::optional<TorchFunctions> functions = load_torch_functions();
  // Guarded by the GIL. A static initializer that calls Python could deadlock with a thread that waits for it.
  static std::optional<std::size_t> impl_word;
  static bool has_searched = false;
  if (functions && !has_searched) {
    impl_word = find_impl_word(tensor);
    has_searched = true;
  }
  if (!impl_word) return {};
  return {&*functions, {reinterpret_cast<void* const*>(tensor.ptr())[*impl_word]}};
}

}  // namespace

TorchState get_torch_state(nb::handle tensor) {
  if (const auto [torch, handle] = get_torch_access(tensor); torch != nullptr)
    return {torch->requires_grad(handle.impl) && torch->is_grad_enabled(), torch->is_neg(handle)};
  return {nb::bool_(tensor.attr("requires_grad")) && nb::bool_(nb::module_::import_("torch").attr("is_grad_enabled")()),
          nb::cast<bool>(tensor.attr("is_neg")())};
}

void increment_torch_version(nb::handle tensor) {
  // An inference tensor has no version counter.
  if (const auto [torch, handle] = get_torch_access(tensor); torch != nullptr) {
    if (!torch->is_inference(handle)) torch->bump_version(handle);
  } else if (!nb::bool_(tensor.attr("is_inference")())) {
    nb::module_::import_("torch.autograd.graph").attr("increment_version")(tensor);
  }
}

}  // namespace kiln::python
