// LLVM's pass manager and code generator, configured for one target CPU.
#pragma once

#include <llvm/Support/Error.h>

#include <memory>
#include <string>
#include <string_view>

#include "jit/host_cpu.h"

namespace llvm {
class Function;
class LLVMContext;
class Module;
class TargetMachine;
}  // namespace llvm

namespace kiln::jit {

class Backend {
 public:
  explicit Backend(Cpu cpu);
  ~Backend();
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;

  [[nodiscard]] const Cpu& cpu() const { return cpu_; }

  /// Removes the target attributes of `function`, because LLVM rebuilds its subtarget tables for each distinct set.
  static void remove_target_attributes(llvm::Function& function);
  /// Sets the target triple and the data layout of `module`.
  void retarget_module(llvm::Module& module) const;

  /// Runs the LLVM passes of `pipeline`, which has the syntax of `opt -passes=`, on `module`.
  void run_passes(llvm::Module& module, std::string_view pipeline) const;
  [[nodiscard]] std::string emit_object(llvm::Module& module) const;

 private:
  Cpu cpu_;
  std::unique_ptr<llvm::TargetMachine> machine_;
};

std::string to_bitcode(const llvm::Module& module);
std::unique_ptr<llvm::Module> from_bitcode(std::string_view bitcode, llvm::LLVMContext& context);

/// Reports `error`, if it is set, as an internal error.
void check_llvm_error(llvm::Error error);

template <class T>
T unwrap_expected(llvm::Expected<T> result) {
  check_llvm_error(result.takeError());
  return std::move(*result);
}

}  // namespace kiln::jit
