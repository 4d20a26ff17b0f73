#include "jit/library.h"

#include <dlfcn.h>
#include <llvm/ExecutionEngine/Orc/AbsoluteSymbols.h>
#include <llvm/ExecutionEngine/Orc/ObjectLinkingLayer.h>
#include <llvm/ExecutionEngine/Orc/SelfExecutorProcessControl.h>

#include "jit/backend.h"
#include "jit/compile.h"
#include "jit/disk_cache.h"
#include "runtime/launch/thread_launch.h"
#include "support/global_lock.h"

namespace kiln::jit {
namespace {

namespace orc = llvm::orc;

/// Returns a handle to libmvec, or else to libm. A lookup in it also searches its dependencies, libm and libc.
void* open_math_library() {
  static void* const vector_library = dlopen("libmvec.so.1", RTLD_LAZY);
  static void* const library = vector_library != nullptr ? vector_library : dlopen("libm.so.6", RTLD_LAZY);
  return library;
}

void* find_system_symbol(const std::string& name) {
  // libgcc provides the float16 conversions for processors that lack the instructions.
  static void* const compiler_support = dlopen("libgcc_s.so.1", RTLD_LAZY);
  if (void* service = runtime::find_thread_service(name)) return service;
  void* address = dlsym(open_math_library(), name.c_str());
  return address != nullptr ? address : dlsym(compiler_support, name.c_str());
}

struct SystemSymbols final : orc::DefinitionGenerator {
  llvm::Error tryToGenerate(orc::LookupState& /*state*/, orc::LookupKind /*kind*/, orc::JITDylib& library,
                            orc::JITDylibLookupFlags /*flags*/, const orc::SymbolLookupSet& names) override {
    orc::SymbolMap definitions;
    for (const auto& [name, flags] : names) {
      if (void* address = find_system_symbol((*name).str())) {
        definitions[name] = {orc::ExecutorAddr::fromPtr(address), llvm::JITSymbolFlags::Exported};
      }
    }
    return definitions.empty() ? llvm::Error::success() : library.define(orc::absoluteSymbols(std::move(definitions)));
  }
};

}  // namespace

/// Each library has a separate ORC session, so that libraries share no lock and no state.
struct Library::Session {
  orc::ExecutionSession execution{unwrap_expected(
      orc::SelfExecutorProcessControl::Create(nullptr, std::make_unique<orc::InPlaceTaskDispatcher>()))};
  orc::ObjectLinkingLayer linker{execution};
  orc::JITDylib& library = execution.createBareJITDylib("kernel");

  ~Session() { consumeError(execution.endSession()); }
};

Library::Library() {
  const std::shared_lock lock(get_global_lock(GlobalLock::Compiler));
  session_ = std::make_unique<Session>();
  session_->library.addGenerator(std::make_unique<SystemSymbols>());
}

Library::Library(const std::string& source, const Cpu& cpu) : Library() {
  const std::shared_lock lock(get_global_lock(GlobalLock::Compiler));
  add_object(get_or_build({source, cpu.make_cache_key()}, [&] { return compile_to_object(source, cpu); }));
}

Library::~Library() = default;

void Library::add_object(const std::string& object) {
  check_llvm_error(session_->linker.add(session_->library, llvm::MemoryBuffer::getMemBufferCopy(object)));
}

void Library::define_symbol(const std::string& symbol, void* address) {
  check_llvm_error(session_->library.define(orc::absoluteSymbols(
      {{session_->execution.intern(symbol), {orc::ExecutorAddr::fromPtr(address), llvm::JITSymbolFlags::Exported}}})));
}

void* Library::find_symbol(const std::string& symbol) const {
  const std::shared_lock lock(get_global_lock(GlobalLock::Compiler));
  return unwrap_expected(session_->execution.lookup({&session_->library}, symbol)).getAddress().toPtr<void*>();
}

}  // namespace kiln::jit
