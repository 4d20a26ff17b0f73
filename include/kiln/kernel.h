// Kernels and their specializations. Both are thread-safe handles that are cheap to copy.
//
//   auto softmax = kiln::Kernel::parse({text, "softmax.py"});
//   softmax[56](kiln::ArrayView(x, {256, 98}), kiln::ArrayView(y, {256, 98}), kiln::Constant::List{5, 104});
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kiln/device.h"
#include "kiln/launch.h"
#include "kiln/scope.h"
#include "kiln/source.h"

namespace kiln {

/// A base class that adds the launch syntax `self(arguments...)` and `self[grid](arguments...)` to `Self`.
template <class Self>
class Launchable {
 public:
  /// Returns a callable that launches on `grid` with the arguments that it is called with.
  auto operator[](Grid grid) const {
    return [self = static_cast<const Self&>(*this), grid](const auto&... arguments) {
      launch_with_arguments(self, grid, arguments...);
    };
  }

  /// Launches one block with `arguments`.
  template <class... Values>
  void operator()(const Values&... arguments) const {
    launch_with_arguments(static_cast<const Self&>(*this), Grid(), arguments...);
  }

 private:
  friend Self;
  Launchable() = default;

  template <class... Values>
  static void launch_with_arguments(const Self& self, Grid grid, const Values&... arguments) {
    const std::array<Argument, sizeof...(Values)> argument_list{Argument(arguments)...};
    self.launch(grid, argument_list);
  }
};

/// A kernel with its dtypes, ranks and compile-time values fixed. It accepts arrays of any size and strides.
class Func : public Launchable<Func> {
 public:
  struct State;
  struct SampleArguments;
  explicit Func(std::shared_ptr<State> state) : state_(std::move(state)) {}

  /// Parses the output of `text()` and `unscheduled_text()`, or any function whose parameters all have declared types.
  static Func parse(std::string text, const std::optional<std::string>& unscheduled_text = std::nullopt);

  /// Returns the program as kernel language.
  [[nodiscard]] std::string text() const;

  /// Returns the program before scheduling, or nullopt if unscheduled. It runs if two arguments are the same view.
  [[nodiscard]] std::optional<std::string> unscheduled_text() const;
  /// Returns the code generated for `device`, for arrays with the layout of those passed to `Kernel::specialize`.
  [[nodiscard]] std::string source(const Device& device) const;
  /// Like `source(device)`, where `target` is a device name, or "cuda" for CUDA C++.
  [[nodiscard]] std::string source(std::string_view target) const;

  /// The name and text of each compilation stage, in order.
  using Stages = std::vector<std::pair<std::string, std::string>>;
  /// Compiles for `device` and returns every stage, including the machine code.
  [[nodiscard]] Stages stages(const Device& device) const;

  /// Returns the compilation options.
  [[nodiscard]] JitOptions options() const;
  /// Returns a copy of this function that is compiled with `options`.
  [[nodiscard]] Func with_options(const JitOptions& options) const;

  /// Returns whether the body runs once per thread, so that a launch needs block dimensions (`Grid::of`).
  [[nodiscard]] bool uses_threads() const;
  /// Returns the function's name in the source.
  [[nodiscard]] const std::string& name() const;
  /// Returns the parameters in declaration order.
  [[nodiscard]] const std::vector<Parameter>& parameters() const;

  /// Accessors for internal use.
  [[nodiscard]] State& state() const { return *state_; }
  [[nodiscard]] const SampleArguments& get_sample_arguments() const;

  /// Runs on the current device, compiling first if this argument layout is new. `host` receives printed output.
  void launch(Grid grid, Arguments arguments, Host* host = nullptr) const;

 private:
  friend class Kernel;
  std::shared_ptr<State> state_;
  std::shared_ptr<const SampleArguments> sample_arguments_;  ///< Outside `state_`, which is shared across shapes.
};

/// A parsed kernel-language function. A launch specializes it for the argument types and compiles it on first use.
class Kernel : public Launchable<Kernel> {
 public:
  /// Parses `source`, which is one `def` at any indentation. `scope` resolves its free names.
  Kernel(SourceText source, std::shared_ptr<Scope> scope, JitOptions options = {});
  /// Wraps an existing `definition`. For internal use.
  explicit Kernel(Constant::Function definition);

  /// Parses `source`, a module of imports, constants and functions. Returns the function `name`, by default the last.
  static Kernel parse(SourceText source, const std::optional<std::string>& name = std::nullopt);

  /// Returns the function's name in the source.
  [[nodiscard]] const std::string& name() const;
  /// Returns the parameters in declaration order.
  [[nodiscard]] const std::vector<Parameter>& parameters() const;

  /// Returns this kernel as a value for a `ConstExpr` parameter or a free name of another kernel.
  [[nodiscard]] Constant as_constant() const;

  /// Evaluates `expression`, such as "[5, TILE]", in the kernel's scope. Also accepts "float16", "inf" and the like.
  [[nodiscard]] Constant evaluate_expression(std::string expression) const;

  /// Type-checks the kernel for the types of `arguments`. Trailing parameters with defaults may be omitted.
  [[nodiscard]] Func specialize(Arguments arguments) const;
  /// Like `specialize` but faster, because it does not record the argument layout. The result can only be launched.
  [[nodiscard]] Func specialize_for_launch(Arguments arguments) const;
  /// Specializes a kernel whose parameters all have declared types, which needs no arguments.
  [[nodiscard]] Func specialize_as_declared() const;

  /// Specializes for `arguments` and runs on the current device. `host` receives printed output.
  void launch(Grid grid, Arguments arguments, Host* host = nullptr) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// Evaluates a constant kernel-language `expression`, such as "[5, 104]".
Constant parse_constant(std::string expression);

/// Returns the names of the functions that kernels can call as `kiln.<name>`.
std::vector<std::string> get_language_names();

/// Returns the phrase that error messages use for `value`, such as "a list of 2 items".
std::string describe_constant(const Constant& value);

/// Returns the maximum number of blocks of dimensions `block` for a kernel that synchronizes the entire grid.
std::int64_t max_resident_blocks(const Grid& block);

}  // namespace kiln
