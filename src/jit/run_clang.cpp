#include "jit/run_clang.h"

#include <clang/Basic/DiagnosticOptions.h>
#include <clang/CodeGen/CodeGenAction.h>
#include <clang/Frontend/CompilerInstance.h>
#include <clang/Frontend/CompilerInvocation.h>
#include <clang/Frontend/TextDiagnosticPrinter.h>
#include <llvm/IR/Module.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Plugins/PassPlugin.h>
#include <llvm/Support/VirtualFileSystem.h>

#include "support/diagnostic.h"
#include "support/embedded.h"

// Debian's Clang libraries refer to Polly, which Kiln does not use.
// NOLINTNEXTLINE(readability-identifier-naming,misc-use-internal-linkage)
llvm::PassPluginLibraryInfo getPollyPluginInfo() {
  return {LLVM_PLUGIN_API_VERSION, "Polly", "", [](llvm::PassBuilder&) {}};
}

namespace kiln::jit {

bool run_clang(const ClangJob& job, clang::FrontendAction& action, clang::DiagnosticConsumer& diagnostics) {
  const auto memory_file_system = llvm::makeIntrusiveRefCnt<llvm::vfs::InMemoryFileSystem>();
  for (const auto& [path, text] : job.files)
    memory_file_system->addFile(path, 0, llvm::MemoryBuffer::getMemBuffer(text));
  for (const auto& [path, text] : get_embedded_files())
    memory_file_system->addFile(llvm::Twine(embedded_root) + path, 0, llvm::MemoryBuffer::getMemBuffer(text));
  llvm::IntrusiveRefCntPtr<llvm::vfs::FileSystem> file_system = memory_file_system;
  if (job.reads_disk) {
    const auto overlay = llvm::makeIntrusiveRefCnt<llvm::vfs::OverlayFileSystem>(llvm::vfs::getRealFileSystem());
    overlay->pushOverlay(memory_file_system);
    file_system = overlay;
  }
  std::vector<const char*> argv{"-nostdsysteminc", "-nobuiltininc"};
  for (const std::string& argument : job.arguments) argv.push_back(argument.c_str());

  clang::DiagnosticOptions options;
  clang::DiagnosticsEngine engine(clang::DiagnosticIDs::create(), options, &diagnostics, false);
  const auto invocation = std::make_shared<clang::CompilerInvocation>();
  if (!clang::CompilerInvocation::CreateFromArgs(*invocation, argv, engine)) return false;

  clang::CompilerInstance compiler(invocation);
  compiler.setVirtualFileSystem(file_system);
  compiler.createDiagnostics(&diagnostics, false);
  compiler.setVerboseOutputStream(std::make_unique<llvm::raw_null_ostream>());
  return compiler.ExecuteAction(action);
}

std::unique_ptr<llvm::Module> parse_cpp(const std::string& source, std::vector<std::string> arguments,
                                        llvm::LLVMContext& context) {
  arguments.insert(arguments.end(),
                   {"/kernel.cpp", fmt::format("-I{}src", embedded_root), fmt::format("-I{}src/codegen", embedded_root),
                    fmt::format("-I{}src/targets/cpu", embedded_root)});
  std::string messages;
  llvm::raw_string_ostream stream(messages);
  clang::DiagnosticOptions options;
  clang::TextDiagnosticPrinter printer(stream, options);
  clang::EmitLLVMOnlyAction action(&context);
  if (!run_clang({std::move(arguments), {{"/kernel.cpp", source}}}, action, printer))
    throw_internal_error("the generated code does not compile:\n" + messages);
  return action.takeModule();
}

}  // namespace kiln::jit
