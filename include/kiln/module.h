// Modules: linked kernel-language and CUDA C++ code that can be saved. All are thread-safe handles that are cheap to
// copy.
//
//   kiln::build({func}, kiln::Device("sm_90")).save("softmax.kiln");
//   kiln::load("softmax.kiln").get_kernel("softmax")[56](x, y);
#pragma once

#include <variant>

#include "kiln/program.h"

namespace kiln {

/// A kernel of a `Module`. `Module::get_kernel` returns it.
class LinkedKernel : public Launchable<LinkedKernel> {
 public:
  struct State;
  explicit LinkedKernel(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  /// Returns the kernel's name in the source.
  [[nodiscard]] const std::string& name() const;
  /// Returns the parameters in declaration order.
  [[nodiscard]] const std::vector<Parameter>& parameters() const;
  /// Returns whether the source is CUDA C++ rather than kernel language.
  [[nodiscard]] bool is_cuda() const;
  /// Returns whether a launch needs block dimensions (`Grid::of`).
  [[nodiscard]] bool uses_threads() const;

  /// Runs on the current device if one is selected, else on the GPU that holds the arrays, else on the module's device.
  void launch(Grid grid, Arguments arguments, Host* host = nullptr) const;

 private:
  std::shared_ptr<const State> state_;
};

/// Selects whether `Module::save` stores the current or the initial values of the module's variables.
enum class VariableValues : std::uint8_t { Current, Initial };

/// Linked code. Its kernels share its `__device__` and `__constant__` variables.
class Module {
 public:
  struct State;
  explicit Module(std::shared_ptr<State> state) : state_(std::move(state)) {}

  /// Returns the kernel with the source-level `name`, such as "image::scale<float>". Throws CompileError if absent.
  [[nodiscard]] LinkedKernel get_kernel(const std::string& name) const;

  /// Returns the names of all kernels except templates.
  [[nodiscard]] std::vector<std::string> kernel_names() const;
  /// Returns the device that the module was built or loaded for, or else the current device.
  [[nodiscard]] Device device() const;

  /// Writes the module to `path` atomically, including all code compiled for it so far. Throws LaunchError if the
  /// current value of a saved variable is an address.
  void save(const std::filesystem::path& path, VariableValues variables = VariableValues::Current) const;

  /// Returns the cubin. Throws CompileError unless the module was compiled for a GPU or a GPU architecture.
  [[nodiscard]] std::string image() const;

  /// A copy of the contents of a `__device__` or `__constant__` variable.
  struct Variable {
    DType dtype;  ///< The dtype of its scalar members, or uint8 if they differ.
    std::vector<std::byte> bytes;
  };
  /// Returns the current contents of the variable `name`.
  [[nodiscard]] Variable read_variable(const std::string& name, Host* host = nullptr) const;
  /// Copies `contents` to the start of the variable `name`. Throws LaunchError unless `contents` is contiguous, has the
  /// variable's dtype and fits.
  void write_variable(const std::string& name, const ArrayView& contents, Host* host = nullptr) const;

 private:
  std::shared_ptr<State> state_;
};

/// A linker input. A `Func` becomes a kernel, and also defines any device function of its name that an input declares.
using Linkable = std::variant<ObjectCode, Func>;

/// Links `inputs`. Throws CompileError for a symbol that is undefined, defined twice, or declared with another type.
Module link(const std::vector<Linkable>& inputs);

/// Links `inputs`, and compiles each function for `target` and the argument layout that it was specialized on.
Module build(const std::vector<Linkable>& inputs, const Device& target = Device::current());

/// Loads the module saved at `path`. Throws LaunchError if the file is invalid or truncated, or if its target does not
/// match `device` or this machine.
Module load(const std::filesystem::path& path, const std::optional<Device>& device = std::nullopt);

/// The first bytes of a saved module.
inline constexpr std::string_view module_magic = "\x89kiln module\n";

/// Like `load`, for a file's contents in `bytes`. Error messages refer to the module by `description`.
Module read_module(std::string_view bytes, const std::string& description, const std::optional<Device>& device);

/// The result of ahead-of-time compilation.
struct ObjectFile {
  std::string object;  ///< The contents of the object file.
  std::string header;  ///< A C header that declares the function.
};

/// Compiles `func` ahead of time to code that needs only Kiln's runtime library. `name` overrides the function name.
ObjectFile prebuild(const Func& func, const Device& target = Device("cpu"),
                    const std::optional<std::string>& name = std::nullopt);

}  // namespace kiln
