// A call from Python: its arguments, its grid and its launch.
#pragma once

#include "arrays.h"
#include "gil.h"
#include "kiln/kernel.h"
#include "kiln/tensor_map.h"

namespace kiln::python {

class Call;

/// `kiln.TensorMap`. Its array is viewed anew at each launch.
struct TensorMap {
  nb::object array;
  std::vector<std::int64_t> box;
  std::int64_t swizzle_bytes;

  [[nodiscard]] ArrayView view(const std::string& name, Exports& exports) const {
    return make_tensor_map(require_array(array, name, exports), box, swizzle_bytes);
  }
};

/// The base of all objects that Python can launch.
class Callee {
 public:
  virtual ~Callee() = default;
  virtual const std::string& name() = 0;
  virtual const std::vector<Parameter>& parameters() = 0;
  virtual void launch(Call& call) = 0;
  /// Returns the default value of parameter `index`, which must have one.
  virtual Constant get_default(std::size_t index) { return parameters()[index].default_value.value_or(None()); }
  /// Whether pointer parameters accept arrays of structs, as they do in CUDA C++.
  virtual bool accepts_struct_arrays() { return false; }
};

/// A callee in the kernel language.
class LanguageCallee : public Callee {
 public:
  virtual Func prepare(Arguments arguments) = 0;
  virtual Func as_declared() = 0;
  void launch(Call& call) final;
};

struct PythonHost final : Host {
  void poll() override;
  void write(std::string_view text) override;

  /// Set while an autotuning trial runs on this thread.
  static inline thread_local bool is_print_suppressed = false;
};

/// Calls `action(host)` without the GIL.
template <class Action>
auto call_without_gil(const Action& action) {
  PythonHost host;
  const GilRelease released;
  return action(&host);
}

/// Normalises the names as Python does for identifiers.
std::vector<Parameter> normalize_parameter_names(std::vector<Parameter> parameters);

/// Converts an integer, or a sequence of one to three integers. `description` names the value in error messages.
Grid to_grid(nb::handle extents, std::string_view description);

/// The arguments of one call, bound to the callee's parameters. It borrows the Python objects.
class Call {
 public:
  using Keywords = std::vector<std::pair<std::string, PyObject*>>;

  Call(Callee& callee, std::span<PyObject* const> positional, const Keywords& keywords);
  Call(Callee& callee, nb::handle positional, nb::handle keywords, Access access = Access::Elements);

  [[nodiscard]] Arguments arguments() const { return arguments_; }
  /// Returns the arguments by parameter name, including default values.
  [[nodiscard]] nb::dict get_named_arguments() const;
  /// `subscript` is the `grid` of `callee[grid]`, or null to launch one block.
  void launch(nb::handle subscript) {
    subscript_ = subscript;
    callee_.launch(*this);
  }

  /// Called by `Callee::launch` with the function or kernel that it has selected.
  template <class Launchable>
  void run(const Launchable& launchable) {
    const Grid grid = read_subscript(launchable.uses_threads());
    write_and_mark([&] { call_without_gil([&](Host* host) { launchable.launch(grid, arguments_, host); }); },
                   [&] { mark_outputs(launchable.parameters()); });
  }

 private:
  void bind(std::span<PyObject* const> positional, const Keywords& keywords);
  bool try_view_array(std::size_t index, ArrayView& array);
  void mark_outputs(const std::vector<Parameter>& parameters) const;
  [[nodiscard]] nb::object evaluate_grid_item(nb::handle item) const;
  [[nodiscard]] Grid read_subscript(bool has_block) const;

  Callee& callee_;
  Access access_ = Access::Elements;
  nb::handle subscript_;
  std::vector<PyObject*> owned_objects_;
  std::span<PyObject* const> objects_;  ///< One for each parameter; null where its default applies.
  std::vector<Argument> arguments_;
  Exports exports_;
};

/// The slots for `callee(...)` and `callee[grid](...)`, where the type is bound as derived from `Callee`.
PyObject* call_slot(PyObject* callee, PyObject* positional, PyObject* keywords);
PyObject* subscript_slot(PyObject* callee, PyObject* grid);

}  // namespace kiln::python
