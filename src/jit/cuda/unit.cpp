#include "jit/cuda/unit.h"

#include <clang/AST/ASTContext.h>
#include <clang/AST/Attr.h>
#include <clang/AST/DeclTemplate.h>
#include <clang/AST/GlobalDecl.h>
#include <clang/AST/Mangle.h>
#include <clang/CodeGen/ModuleBuilder.h>
#include <clang/Frontend/CompilerInstance.h>
#include <clang/Frontend/FrontendAction.h>
#include <clang/Frontend/MultiplexConsumer.h>
#include <clang/Lex/Preprocessor.h>
#include <llvm/ADT/SetVector.h>
#include <llvm/IR/DebugInfoMetadata.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>

#include <filesystem>
#include <set>
#include <span>

#include "jit/backend.h"
#include "jit/cuda/clang_job.h"
#include "jit/cuda/clang_messages.h"
#include "jit/cuda/describe_symbol.h"
#include "jit/cuda/device_code.h"
#include "jit/cuda/include_recorder.h"
#include "jit/cuda/line_directives.h"
#include "jit/cuda/system_headers.h"
#include "jit/cuda/thread_calls.h"
#include "jit/disk_cache.h"
#include "support/global_lock.h"
#include "support/stopwatch.h"
#include "support/text.h"

namespace kiln::jit {
namespace {

constexpr const char* requested_kernel_variable = "__kiln_wanted";

/// Whether Clang parses the bodies of host functions, which instantiate the kernels that they launch.
enum class HostBodies : std::uint8_t { Skip, Parse };

/// Collects a unit's symbols and properties. It runs after Clang's code generator.
class UnitInspector final : public clang::ASTConsumer {
 public:
  /// `generator` is null when only declarations are parsed.
  UnitInspector(clang::CodeGenerator* generator, Unit& unit, HostBodies host_bodies)
      : generator_(generator), unit_(unit), source_mapper_(unit), host_bodies_(host_bodies) {}

  bool shouldSkipFunctionBody(clang::Decl* declaration) override {
    const clang::FunctionDecl* function = declaration->getAsFunction();
    const bool is_for_host = function != nullptr && !function->hasAttr<clang::CUDADeviceAttr>() &&
                             !function->hasAttr<clang::CUDAGlobalAttr>();
    return (is_for_host && host_bodies_ == HostBodies::Skip) || unit_.is_declarations_only;
  }

  bool HandleTopLevelDecl(clang::DeclGroupRef group) override {
    for (const clang::Decl* declaration : group) {
      const auto* variable = llvm::dyn_cast<clang::VarDecl>(declaration);
      if (variable == nullptr || !variable->getDeclName().isIdentifier() ||
          variable->getName() != requested_kernel_variable || !variable->hasInit())
        continue;
      if (const auto* reference = llvm::dyn_cast<clang::DeclRefExpr>(variable->getInit()->IgnoreParenImpCasts()))
        requested_kernel_ = reference->getDecl()->getCanonicalDecl();
    }
    return true;
  }

  void HandleTranslationUnit(clang::ASTContext& context) override {
    const clang::SourceManager& sources = context.getSourceManager();
    if (unit_.is_declarations_only) return collect_declared_symbols(*context.getTranslationUnitDecl(), context);
    llvm::Module* module = generator_->GetModule();
    if (module == nullptr || context.getDiagnostics().hasErrorOccurred()) return;
    for (llvm::GlobalObject& global : module->global_objects()) add_symbol(global, sources);
    add_declarations(*context.getTranslationUnitDecl(), sources);
    unit_.functions_use_threads = std::ranges::any_of(module->global_objects(), [](const llvm::GlobalObject& global) {
      return spmd::is_thread_dependent(global.getName()) && is_used_outside_kernels(global);
    });
    if (const llvm::Function* barrier = module->getFunction(spmd::builtin::sync_grid)) {
      for (const llvm::Function* caller : find_transitive_callers(*barrier)) {
        const auto symbol = std::ranges::find(unit_.symbols, caller->getName(), &UnitSymbol::mangled_name);
        if (symbol != unit_.symbols.end()) symbol->has_grid_barrier = true;
      }
      unit_.functions_sync_grid = is_used_outside_kernels(*barrier);
    }
    unit_.bitcode = to_bitcode(*module);
  }

 private:
  using LineColumnSet = std::set<std::pair<unsigned, unsigned>>;

  /// Returns the functions that use `value`, directly or transitively.
  static std::vector<const llvm::Function*> find_transitive_callers(const llvm::Value& value) {
    llvm::SmallSetVector<const llvm::Value*, 16> visited_values;
    std::vector<const llvm::Function*> callers;
    visited_values.insert(&value);
    for (std::size_t i = 0; i < visited_values.size(); ++i) {
      for (const llvm::User* user : visited_values[i]->users()) {
        const auto* instruction = llvm::dyn_cast<llvm::Instruction>(user);
        const llvm::Function* function = instruction != nullptr ? instruction->getFunction() : nullptr;
        if (visited_values.insert(function != nullptr ? function : user) && function != nullptr)
          callers.push_back(function);
      }
    }
    return callers;
  }

  /// Returns whether `value` is reachable from a non-kernel function that other units can call.
  static bool is_used_outside_kernels(const llvm::Value& value) {
    return std::ranges::any_of(find_transitive_callers(value), [](const llvm::Function* function) {
      return function->hasExternalLinkage() && function->getCallingConv() != llvm::CallingConv::PTX_Kernel;
    });
  }

  /// Collects the symbols in `scope` from their declarations alone.
  void collect_declared_symbols(const clang::DeclContext& scope, clang::ASTContext& context) {
    for (const clang::Decl* declaration : scope.noload_decls()) {
      if (llvm::isa<clang::NamespaceDecl, clang::LinkageSpecDecl>(declaration))
        collect_declared_symbols(*llvm::cast<clang::DeclContext>(declaration), context);
      if (llvm::isa<clang::FunctionDecl, clang::VarDecl>(declaration))
        add_declared_symbol(*llvm::cast<clang::ValueDecl>(declaration), context);
    }
    if (scope.isTranslationUnit() && requested_kernel_ != nullptr)
      add_declared_symbol(*llvm::cast<clang::ValueDecl>(requested_kernel_), context, true);
  }

  void add_declared_symbol(const clang::ValueDecl& declaration, clang::ASTContext& context, bool is_requested = false) {
    const clang::SourceManager& sources = context.getSourceManager();
    const bool is_for_device = declaration.hasAttr<clang::CUDADeviceAttr>() ||
                               declaration.hasAttr<clang::CUDAGlobalAttr>() ||
                               declaration.hasAttr<clang::CUDAConstantAttr>();
    if (!is_for_device || declaration.isInvalidDecl() || declaration.isImplicit() ||
        declaration.getType()->isIncompleteType() || sources.isInSystemHeader(declaration.getLocation()) ||
        sources.getFilename(sources.getFileLoc(declaration.getLocation())).starts_with(embedded_root))
      return;
    const auto* function = llvm::dyn_cast<clang::FunctionDecl>(&declaration);
    const auto is_incomplete = [](const clang::ParmVarDecl* parameter) {
      return parameter->getType()->isIncompleteType();
    };
    if (function != nullptr &&
        (std::ranges::any_of(function->parameters(), is_incomplete) || function->getReturnType()->isUndeducedType()))
      return;
    UnitSymbol symbol = describe_symbol(
        declaration, [&](clang::SourceLocation location) { return source_mapper_.to_source_loc(sources, location); });
    symbol.mangled_name = clang::ASTNameGenerator(context).getName(&declaration);
    symbol.is_defined =
        is_requested || (function != nullptr ? function->hasSkippedBody() || function->doesThisDeclarationHaveABody()
                                             : !llvm::cast<clang::VarDecl>(declaration).hasExternalStorage());
    symbol.is_internal = !declaration.isExternallyVisible();
    symbol.is_weak = is_requested || (function != nullptr && function->isInlined());
    symbol.is_requested = is_requested && symbol.kind == UnitSymbol::Kind::Kernel;
    if (function != nullptr && !symbol.is_defined) unit_.declarations.push_back(symbol);
    unit_.symbols.insert(is_requested ? unit_.symbols.begin() : unit_.symbols.end(), std::move(symbol));
  }

  void add_symbol(llvm::GlobalObject& global, const clang::SourceManager& sources) {
    const auto* declaration =
        llvm::dyn_cast_or_null<clang::ValueDecl>(generator_->GetDeclForMangledName(global.getName()));
    if (declaration == nullptr || declaration->hasAttr<clang::CUDASharedAttr>() || declaration->isImplicit() ||
        sources.getFilename(sources.getFileLoc(declaration->getLocation())).starts_with(embedded_root))
      return;
    // A library's own helpers, such as `cub::EmptyKernel<void>`, are not symbols of the module.
    if (!unit_.is_whole_program && sources.isInSystemHeader(declaration->getLocation()) && !global.isDeclaration() &&
        (global.hasLocalLinkage() || global.isWeakForLinker()) && declaration->getCanonicalDecl() != requested_kernel_)
      return;
    UnitSymbol symbol = describe_symbol(
        *declaration, [&](clang::SourceLocation location) { return source_mapper_.to_source_loc(sources, location); });
    symbol.mangled_name = global.getName();
    symbol.is_defined = !global.isDeclaration();
    symbol.is_internal = global.hasLocalLinkage();
    symbol.is_weak = global.isWeakForLinker();
    if (symbol.kind == UnitSymbol::Kind::Kernel && symbol.is_defined) {
      LineColumnSet return_locations;
      for (const clang::Stmt* statement : declaration->getBody()->children())
        find_returns(*statement, sources, return_locations);
      mark_returns(llvm::cast<llvm::Function>(global), return_locations);
      record_cluster_shape(*declaration, llvm::cast<llvm::Function>(global));
    }
    symbol.is_requested = declaration->getCanonicalDecl() == requested_kernel_ &&
                          symbol.kind == UnitSymbol::Kind::Kernel && symbol.is_defined;
    unit_.symbols.insert(symbol.is_requested ? unit_.symbols.begin() : unit_.symbols.end(), std::move(symbol));
  }

  /// Copies `__cluster_dims__` to the attribute "nvvm.cluster_dim"="x,y,z", which Clang does not emit for NVPTX.
  static void record_cluster_shape(const clang::Decl& declaration, llvm::Function& kernel) {
    const auto* shape = declaration.getMostRecentDecl()->getAttr<clang::CUDAClusterDimsAttr>();
    if (shape == nullptr) return;
    const auto evaluate_extent = [&](const clang::Expr* extent) {
      return extent != nullptr ? extent->EvaluateKnownConstInt(declaration.getASTContext()).getExtValue() : 1;
    };
    kernel.addFnAttr("nvvm.cluster_dim", fmt::format("{},{},{}", evaluate_extent(shape->getX()),
                                                     evaluate_extent(shape->getY()), evaluate_extent(shape->getZ())));
  }

  void add_declarations(const clang::DeclContext& scope, const clang::SourceManager& sources) {
    for (const clang::Decl* declaration : scope.noload_decls()) {
      if (llvm::isa<clang::NamespaceDecl, clang::LinkageSpecDecl>(declaration))
        add_declarations(*llvm::cast<clang::DeclContext>(declaration), sources);
      const auto* function = llvm::dyn_cast<clang::FunctionDecl>(declaration);
      if (function == nullptr || function->isImplicit() || function->isDefined() ||
          !function->hasAttr<clang::CUDADeviceAttr>() || sources.isInSystemHeader(function->getLocation()))
        continue;
      unit_.declarations.push_back(describe_symbol(
          *function, [&](clang::SourceLocation location) { return source_mapper_.to_source_loc(sources, location); }));
    }
  }

  /// Adds the line and column of each `return` within `statement` to `return_locations`.
  static void find_returns(const clang::Stmt& statement, const clang::SourceManager& sources,
                           LineColumnSet& return_locations) {
    for (const clang::Stmt* child : statement.children()) {
      if (child == nullptr || llvm::isa<clang::Expr>(child)) continue;
      if (llvm::isa<clang::ReturnStmt>(child)) {
        const clang::PresumedLoc location = sources.getPresumedLoc(sources.getExpansionLoc(child->getBeginLoc()));
        return_locations.emplace(location.getLine(), location.getColumn());
      }
      find_returns(*child, sources, return_locations);
    }
  }

  /// Marks each `return` for the checker: a thread that has returned is exempt from a barrier, and one that skips it is
  /// not.
  static void mark_returns(llvm::Function& kernel, const LineColumnSet& return_locations) {
    for (llvm::BasicBlock& block : kernel) {
      llvm::Instruction* terminator = block.getTerminator();
      const llvm::DebugLoc& loc = terminator->getDebugLoc();
      if (!loc || terminator->getNumSuccessors() > 1 || !return_locations.contains({loc.getLine(), loc.getCol()}))
        continue;
      llvm::IRBuilder<> builder(terminator);
      builder.CreateCall(kernel.getParent()->getOrInsertFunction(spmd::builtin::returns, builder.getVoidTy()));
    }
  }

  clang::CodeGenerator* generator_;
  Unit& unit_;
  SourceMapper source_mapper_;
  HostBodies host_bodies_;
  const clang::Decl* requested_kernel_ = nullptr;
};

class CompileAction final : public clang::ASTFrontendAction {
 public:
  CompileAction(Unit& unit, HostBodies host_bodies) : unit_(unit), host_bodies_(host_bodies) {}

 private:
  std::unique_ptr<clang::ASTConsumer> CreateASTConsumer(clang::CompilerInstance& compiler,
                                                        llvm::StringRef /*file*/) override {
    compiler.getFrontendOpts().SkipFunctionBodies = true;
    auto generator = unit_.is_declarations_only ? nullptr : clang::CreateLLVMCodeGen(compiler, "unit", context_);
    auto inspector = std::make_unique<UnitInspector>(generator.get(), unit_, host_bodies_);
    compiler.getPreprocessor().addPPCallbacks(std::make_unique<IncludeRecorder>(unit_, compiler.getSourceManager()));
    if (unit_.is_declarations_only) {
      compiler.getDiagnostics().setErrorLimit(0);
      return inspector;
    }
    std::vector<std::unique_ptr<clang::ASTConsumer>> consumers;
    consumers.push_back(std::move(generator));
    consumers.push_back(std::move(inspector));
    return std::make_unique<clang::MultiplexConsumer>(std::move(consumers));
  }

  Unit& unit_;
  HostBodies host_bodies_;
  llvm::LLVMContext context_;
};

/// Compiles the source of `unit` with `suffix` appended. Files that are already in `unit` are not read again.
void run_clang_on_unit(Unit& unit, const std::string& suffix, HostBodies host_bodies = HostBodies::Skip) {
  const std::shared_lock lock(get_global_lock(GlobalLock::Compiler));
  Stopwatch stopwatch;
  std::map<std::string, std::string> edited_files;
  if (unit.is_device_code_only) edited_files = extract_device_code(unit, DeviceCompiler::Clang, suffix);
  edited_files.try_emplace(unit.path, unit.source.text).first->second += suffix;

  ErrorCollector errors(unit);
  CompileAction action(unit, host_bodies);
  const bool has_succeeded = run_cuda_job(unit, edited_files, action, errors);
  stopwatch.record_lap("clang");
  if (!has_succeeded && unit.generated_source_info)
    throw_internal_error("the generated code does not compile: " + errors.diagnostic.format_text());
  if (!has_succeeded && !unit.is_declarations_only) {
    if (!unit.skipped_headers.empty())
      errors.diagnostic.notes.push_back(
          make_remark({}, "these headers are not installed, and were skipped: " + join(unit.skipped_headers)));
    throw CompileError(std::move(errors.diagnostic));
  }
}

Unit make_unit(CudaSource source) {
  // Clang crashes on an unsupported byte order mark.
  if (const char* encoding = clang::SrcMgr::ContentCache::getInvalidBOM(source.text))
    throw_error({}, "cuda-error", "{} is in {}; save it as UTF-8", source.file, encoding);
  for (std::string& path : source.include_paths) path = std::filesystem::absolute(path.empty() ? "." : path);
  Unit unit{std::move(source)};
  unit.path = fmt::format("/{}.cu", compute_digest({unit.source.text, unit.source.file}));
  unit.files[unit.path] = std::make_shared<SourceFile>(SourceFile{unit.source.file, unit.source.text});
  return unit;
}

/// Returns a unit with the inputs and options of `unit`, but none of its results.
Unit copy_inputs(const Unit& unit) {
  return {.source = unit.source,
          .is_lto = unit.is_lto,
          .path = unit.path,
          .is_declarations_only = unit.is_declarations_only,
          .system_headers = unit.system_headers,
          .is_device_code_only = unit.is_device_code_only,
          .files = unit.files};
}

/// Returns whether `extract_device_code` may fix `error`. It removes the host code that uses missing declarations,
/// qualifies the prototypes of device functions, and removes the constructors of `__shared__` variables.
bool is_fixable_by_extraction(const Diagnostic& error, const Unit& unit) {
  const std::string text = error.format_text();
  return !unit.system_headers || unit.system_headers->cuda_directories.empty() || !unit.skipped_headers.empty() ||
         text.find("__host__ function") != std::string::npos || text.find("__shared__ variables") != std::string::npos;
}

/// Compiles `unit` with the first of these that succeeds: Kiln's precompiled headers, the system's headers, and its
/// device code alone. After an error, `unit` has the options of the last attempt.
void compile_with_fallbacks(Unit& unit, const std::string& suffix, HostBodies host_bodies = HostBodies::Skip) {
  std::optional<Diagnostic> previous_error;
  while (true) {
    try {
      return run_clang_on_unit(unit, suffix, host_bodies);
    } catch (const CompileError& error) {
      // A call of a host function is reported as such, and not as the use of a declaration that has been removed.
      const Remark& remark = error.diagnostic().error;
      if (unit.is_device_code_only && previous_error && previous_error->error.file == remark.file &&
          previous_error->error.line == remark.line && previous_error->error.column == remark.column)
        throw CompileError(*previous_error);
      previous_error = error.diagnostic();
      // An error in `suffix` has no location, and is in a name that other headers would not declare.
      const bool is_in_suffix = !suffix.empty() && remark.file.empty();
      if (error.diagnostic().kind != "cuda-error" || is_in_suffix || unit.is_device_code_only) throw;
      const bool is_fixable = is_fixable_by_extraction(error.diagnostic(), unit);
      unit = copy_inputs(unit);
      if (!unit.system_headers && !unit.source.headers) {
        unit.system_headers = find_system_headers();
        if (unit.system_headers) continue;
      }
      if (host_bodies == HostBodies::Parse || !is_fixable) throw;
      unit.is_device_code_only = true;
    }
  }
}

Unit compile_or_parse_declarations(Unit unit) {
  try {
    compile_with_fallbacks(unit, "");
  } catch (const CompileError& error) {
    unit = copy_inputs(unit);
    unit.cpu_error = error.diagnostic();
    unit.is_declarations_only = true;
    unit.is_device_code_only = false;
    run_clang_on_unit(unit, "");
    unit.functions_sync_grid = unit.source.text.find("this_grid") != std::string::npos;
  }
  return unit;
}

/// Recompiles `unit` with its host functions, and requests the instance of a kernel template that they launch. `name`
/// is the template's name or the instance's mangled name.
std::optional<Unit> find_launched_instance(const Unit& unit, const std::string& name) {
  const auto has_launch = [](const auto& entry) { return entry.second->text.find("<<<") != std::string::npos; };
  if (unit.is_declarations_only || unit.is_device_code_only || std::ranges::none_of(unit.files, has_launch))
    return std::nullopt;
  Unit new_unit = copy_inputs(unit);
  try {
    compile_with_fallbacks(new_unit, "", HostBodies::Parse);
  } catch (const CompileError&) {
    return std::nullopt;
  }
  const auto other_symbols = std::ranges::stable_partition(new_unit.symbols, [&](const UnitSymbol& symbol) {
    return symbol.kind == UnitSymbol::Kind::Kernel && symbol.is_defined &&
           (symbol.name.starts_with(name + "<") || symbol.mangled_name == name);
  });
  const std::span instances(new_unit.symbols.begin(), other_symbols.begin());
  if (instances.empty()) return std::nullopt;
  if (instances.size() > 1)
    throw_error(instances[0].loc, "no-kernel",
                "host code launches several instances of `{}`; use one of the mangled names: {}", name,
                join(instances, [](const UnitSymbol& symbol) {
                  return fmt::format("{} for `{}`", symbol.mangled_name, symbol.name);
                }));
  instances[0].is_requested = true;
  return new_unit;
}

}  // namespace

SourceLoc Unit::find_location(const std::string& path, int line, int column) const {
  const auto it = files.find(path);
  if (it == files.end() || line == 0) return {};
  if (generated_source_info)
    return line <= std::ssize(generated_source_info->origins) ? generated_source_info->origins[line - 1] : SourceLoc();
  return make_source_loc(it->second, find_physical_line(it->second->text, line, column), column);
}

Unit compile_unit(CudaSource source, std::optional<GeneratedSourceInfo> generated_source_info) {
  Unit unit = make_unit(std::move(source));
  unit.generated_source_info = std::move(generated_source_info);
  unit.generated_source_info ? run_clang_on_unit(unit, "") : compile_with_fallbacks(unit, "");
  return unit;
}

Unit compile_launched_kernels(CudaSource source, SystemHeaders headers) {
  Unit unit = make_unit(std::move(source));
  unit.system_headers = std::move(headers);
  unit.is_whole_program = true;
  run_clang_on_unit(unit, "", HostBodies::Parse);
  return unit;
}

Unit compile_for_gpu(CudaSource source) { return compile_or_parse_declarations(make_unit(std::move(source))); }

Unit restore_unit(CudaSource source, std::optional<SystemHeaders> system_headers, bool is_for_gpu) {
  Unit unit = make_unit(std::move(source));
  unit.system_headers = std::move(system_headers);
  if (is_for_gpu) return compile_or_parse_declarations(std::move(unit));
  compile_with_fallbacks(unit, "");
  return unit;
}

std::optional<Unit> instantiate_kernel(const Unit& unit, const std::string& name) {
  Unit new_unit = copy_inputs(unit);
  new_unit.cpu_error = unit.cpu_error;
  try {
    compile_with_fallbacks(new_unit, fmt::format("\n\nauto* const {} = {};\n", requested_kernel_variable, name));
  } catch (const CompileError& error) {
    // An error without a location is in the expression `name` itself.
    if (!error.diagnostic().error.file.empty()) throw;
    return find_launched_instance(unit, name);
  }
  return !new_unit.symbols.empty() && new_unit.symbols[0].is_requested ? std::optional(std::move(new_unit))
                                                                       : std::nullopt;
}

}  // namespace kiln::jit
