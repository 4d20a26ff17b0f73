// Bindings for `kiln.Kernel` and `kiln.Func`.
#pragma once

#include "call.h"
#include "function_scope.h"

namespace kiln::python {

class FuncObject final : public LanguageCallee {
 public:
  explicit FuncObject(Func specialized);

  const std::string& name() override { return func.name(); }
  const std::vector<Parameter>& parameters() override { return parameters_; }
  Func prepare(Arguments /*arguments*/) override { return func; }
  Func as_declared() override { return func; }

  Func func;

 private:
  std::vector<Parameter> parameters_;
};

/// A Python function is parsed at its first use, when the names in its annotations exist.
class KernelObject final : public LanguageCallee {
 public:
  KernelObject(nb::handle function, SourceText source, JitOptions options);
  explicit KernelObject(Kernel parsed) : kernel_(std::move(parsed)) {}
  ~KernelObject() override { clear(); }
  KernelObject(const KernelObject&) = delete;
  KernelObject& operator=(const KernelObject&) = delete;

  const Kernel& kernel();
  const std::string& name() override { return kernel().name(); }
  const std::vector<Parameter>& parameters() override;
  Constant get_default(std::size_t index) override;
  Func prepare(Arguments arguments) override { return kernel().specialize_for_launch(arguments); }
  Func as_declared() override { return kernel().specialize_as_declared(); }

  int traverse(visitproc visit, void* arg) const { return scope_ ? scope_->traverse(visit, arg) : 0; }
  void clear();

 private:
  std::shared_ptr<FunctionScope> scope_;
  SourceText source_;
  JitOptions options_;
  std::optional<Kernel> kernel_;
  std::vector<Parameter> parameters_;
};

using DeviceArgument = std::optional<std::variant<Device, std::string>>;
/// Returns the current device if `choice` is empty.
Device to_device(const DeviceArgument& choice);

void bind_kernels(nb::module_& module);

}  // namespace kiln::python
