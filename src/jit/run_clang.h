// Runs Clang in this process.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

namespace clang {
class DiagnosticConsumer;
class FrontendAction;
}  // namespace clang

namespace llvm {
class LLVMContext;
class Module;
}  // namespace llvm

namespace kiln::jit {

/// The virtual directory in which Clang finds the embedded files.
inline constexpr std::string_view embedded_root = "/<kiln>/";

struct ClangJob {
  std::vector<std::string> arguments;             ///< The arguments of `clang -cc1`.
  std::map<std::string, std::string_view> files;  ///< Keyed by absolute path. Each text is null-terminated.
  bool reads_disk = false;
};

/// Runs `action` as `job` describes, and sends messages to `diagnostics`. Returns false if there was an error.
bool run_clang(const ClangJob& job, clang::FrontendAction& action, clang::DiagnosticConsumer& diagnostics);

/// Compiles generated C++ `source`, which may include the prelude, to LLVM IR. Any error in it is an internal error.
std::unique_ptr<llvm::Module> parse_cpp(const std::string& source, std::vector<std::string> arguments,
                                        llvm::LLVMContext& context);

}  // namespace kiln::jit
