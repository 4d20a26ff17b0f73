#include "jit/compile.h"

#include <llvm/IR/Module.h>

#include "jit/backend.h"
#include "jit/run_clang.h"
#include "support/stopwatch.h"

namespace kiln::jit {
namespace {

/// Kiln has already fused, unrolled and vectorized the loops, so LLVM only runs cleanup passes.
constexpr const char* cleanup_pipeline =
    "always-inline,globaldce,function(lower-expect,sroa,early-cse,simplifycfg,instcombine<no-verify-fixpoint>,"
    "loop-mssa(loop-rotate,licm),early-cse<memssa>,instcombine<no-verify-fixpoint>,simplifycfg)";

std::vector<std::string> make_clang_arguments(const Cpu& cpu) {
  std::vector<std::string> arguments{
      "-triple", cpu.triple, "-target-cpu", cpu.name, "-std=c++20", "-O2", "-disable-llvm-passes",
      "-disable-llvm-verifier", "-discard-value-names", "-w", "-ferror-limit", "3", "-pic-level", "2",
      "-mrelocation-model", "pic", "-fwrapv", "-fwrapv-pointer", "-relaxed-aliasing", "-fno-finite-loops",
      "-fdelayed-template-parsing", "-flax-vector-conversions=none", "-fbracket-depth", "4096",
      // Contract only within one expression, so that a recomputed value is bitwise identical.
      "-ffp-contract=on", fmt::format("-mprefer-vector-width={}", 8 * cpu.vector_bytes),
      fmt::format("-DKILN_VECTOR_BYTES={}", cpu.vector_bytes),
      fmt::format("-DKILN_VECTOR_MATH={}", cpu.has_vector_math)};
  for (const std::string& feature : cpu.features) arguments.insert(arguments.end(), {"-target-feature", feature});
  return arguments;
}

}  // namespace

std::unique_ptr<llvm::Module> compile_to_llvm(const std::string& source, const Backend& backend,
                                              llvm::LLVMContext& context) {
  Stopwatch stopwatch;
  auto module = parse_cpp(source, make_clang_arguments(backend.cpu()), context);
  stopwatch.record_lap("clang");
  // The prelude's functions are designed to be inlined.
  for (llvm::Function& function : *module) {
    const bool should_inline = function.isDiscardableIfUnused() && !function.hasFnAttribute(llvm::Attribute::NoInline);
    Backend::remove_target_attributes(function);
    if (should_inline) function.addFnAttr(llvm::Attribute::AlwaysInline);
  }
  backend.run_passes(*module, cleanup_pipeline);
  stopwatch.record_lap("LLVM's passes");
  return module;
}

std::string compile_to_object(const std::string& source, const Cpu& cpu, std::string_view exported_symbol) {
  const Backend backend(cpu);
  llvm::LLVMContext context;
  const auto module = compile_to_llvm(source, backend, context);
  for (llvm::GlobalObject& global : module->global_objects()) {
    if (exported_symbol.empty() || global.isDeclaration() || global.getName() == llvm::StringRef(exported_symbol))
      continue;
    global.setLinkage(llvm::GlobalValue::InternalLinkage);
    global.setComdat(nullptr);
  }
  return backend.emit_object(*module);
}

}  // namespace kiln::jit
