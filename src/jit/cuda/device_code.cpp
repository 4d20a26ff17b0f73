#include "jit/cuda/device_code.h"

#include <clang/AST/ASTConsumer.h>
#include <clang/AST/ASTContext.h>
#include <clang/AST/Attr.h>
#include <clang/AST/DeclTemplate.h>
#include <clang/Basic/DiagnosticSema.h>
#include <clang/Frontend/CompilerInstance.h>
#include <clang/Frontend/FrontendAction.h>
#include <fmt/format.h>

#include <set>

#include "jit/cuda/clang_job.h"
#include "jit/cuda/select_declarations.h"
#include "jit/cuda/shared_constructors.h"

namespace kiln::jit {
namespace {

/// The generated header that includes the parts of CUB and Thrust that the device code names.
constexpr const char* algorithms_header = "kiln_algorithms.h";

/// Removes and inserts text in one file. Line breaks, comments and preprocessor directives are never removed.
class FileEditor {
 public:
  explicit FileEditor(llvm::StringRef text) : text_(text), is_removed_(text.size()) {}

  void set_removed(const TextRange& range, bool is_removed) {
    const std::size_t end = std::min<std::size_t>(range.end, text_.size());
    for (std::size_t offset = range.begin; offset < end; ++offset) is_removed_[offset] = is_removed;
  }

  /// Inserts `text` before `range`, if `range` is removed.
  void replace_tokens(const TextRange& range, std::string text) { insertions_[range.begin] = std::move(text); }

  void replace_directive(const TextRange& range, std::string text) {
    directives_[range.begin] = {range.end, std::move(text)};
  }

  [[nodiscard]] std::string apply_edits() const {
    std::string blanked = text_.str();
    const auto blank_bytes = [&](std::size_t begin, std::size_t end) {
      std::replace_if(blanked.data() + begin, blanked.data() + end, [](char byte) { return byte != '\n'; }, ' ');
    };
    std::map<std::size_t, llvm::StringRef> insertions;
    bool is_directive = false;
    for_each_raw_token(text_, [&](const clang::Token& token, std::size_t offset) {
      if (token.isAtStartOfLine()) is_directive = token.is(clang::tok::hash);
      if (is_directive || !is_removed_[offset]) return;
      blank_bytes(offset, offset + token.getLength());
      if (const auto it = insertions_.find(offset); it != insertions_.end()) insertions[offset] = it->second;
    });
    for (const auto& [begin, directive] : directives_) {
      blank_bytes(begin, directive.first);
      insertions[begin] = directive.second;
    }
    std::string result;
    std::size_t copied_bytes = 0;
    for (const auto& [offset, text] : insertions) {
      result.append(blanked, copied_bytes, offset - copied_bytes).append(text);
      copied_bytes = offset;
    }
    return result.append(blanked, copied_bytes);
  }

 private:
  llvm::StringRef text_;
  std::vector<bool> is_removed_;
  std::map<std::size_t, std::string> insertions_;
  std::map<std::size_t, std::pair<std::size_t, std::string>> directives_;  ///< The end and the new text, by start.
};

/// Returns the directive that NVRTC gets in place of `include`, or nullopt to leave it unchanged.
std::optional<std::string> translate_include(const Unit& unit, const TokenLog& log, const TokenLog::Include& include) {
  const HeaderOrigin origin = get_header_origin(unit, include.path);
  if (!include.path.empty() && origin == HeaderOrigin::User) {
    if (log.is_in_nvrtc_library(include.path)) return std::nullopt;
    return fmt::format("#include \"{}\"", include.path.str());
  }
  if (is_host_library_header(include.name)) return "";
  if (include.path.empty() ? is_optional_header(unit, include.name) : origin == HeaderOrigin::Host)
    return "#include <kiln_library.h>";
  const bool has_host_algorithms = include.name == "cub/cub.cuh" || include.name.starts_with("cub/device/") ||
                                   include.name == "cub/util_allocator.cuh" || include.name.starts_with("thrust/");
  if (origin == HeaderOrigin::Cuda && has_host_algorithms) return fmt::format("#include <{}>", algorithms_header);
  return std::nullopt;
}

/// Returns the text that includes the definition of each member of the namespace `library` that is among `names`.
std::string include_named_members(const std::string& library, const llvm::StringSet<>& names,
                                  clang::ASTContext& context) {
  const auto* scope =
      context.getTranslationUnitDecl()->lookup(&context.Idents.get(library)).find_first<clang::NamespaceDecl>();
  if (scope == nullptr) return "";
  const clang::SourceManager& sources = context.getSourceManager();
  std::set<std::string> headers;
  for (llvm::StringRef name : names.keys()) {
    const bool is_qualified = name.consume_front(library + "::");
    if (!is_qualified && !names.contains(library + "::")) continue;
    for (const clang::NamedDecl* member : scope->lookup(&context.Idents.get(name))) {
      // An unqualified name such as `max` or `copy` rarely denotes the library's function.
      if (!is_qualified && member->getUnderlyingDecl()->getAsFunction() != nullptr) continue;
      if (const auto* pattern = llvm::dyn_cast<clang::ClassTemplateDecl>(member)) member = pattern->getTemplatedDecl();
      if (const auto* tag = llvm::dyn_cast<clang::TagDecl>(member); tag != nullptr && tag->getDefinition() != nullptr)
        member = tag->getDefinition();
      const llvm::StringRef path = sources.getFilename(sources.getExpansionLoc(member->getLocation()));
      if (const std::size_t start = path.rfind("/" + library + "/"); start != llvm::StringRef::npos)
        headers.insert(path.substr(start + 1).str());
    }
  }
  std::string text = fmt::format("namespace {} {{}}\n", library);
  for (const std::string& header : headers) text += fmt::format("#include <{}>\n", header);
  return text;
}

/// Skips the bodies of host functions. For NVRTC it skips all bodies, since their tokens are sufficient.
struct BodySkipper final : clang::ASTConsumer {
  explicit BodySkipper(DeviceCompiler compiler) : compiler(compiler) {}

  bool shouldSkipFunctionBody(clang::Decl* declaration) override {
    const clang::FunctionDecl* function = declaration->getAsFunction();
    return compiler == DeviceCompiler::Nvrtc || function == nullptr ||
           (!function->hasAttr<clang::CUDADeviceAttr>() && !function->hasAttr<clang::CUDAGlobalAttr>());
  }

  DeviceCompiler compiler;
};

/// Parses a unit, tolerating errors, and edits its files.
class ExtractAction final : public clang::ASTFrontendAction, public clang::DiagnosticConsumer {
 public:
  ExtractAction(Unit& unit, DeviceCompiler compiler, const std::string& suffix)
      : unit_(unit), compiler_(compiler), suffix_(suffix) {}

  std::map<std::string, std::string> edited_files;

 private:
  std::unique_ptr<clang::ASTConsumer> CreateASTConsumer(clang::CompilerInstance& instance,
                                                        llvm::StringRef /*file*/) override {
    instance.getFrontendOpts().SkipFunctionBodies = true;
    instance.getDiagnostics().setErrorLimit(0);
    log_.attach_to(instance.getPreprocessor(), unit_);
    return std::make_unique<BodySkipper>(compiler_);
  }

  void HandleDiagnostic(clang::DiagnosticsEngine::Level level, const clang::Diagnostic& info) override {
    if (info.getID() == clang::diag::err_shared_var_init) constructed_variables_.push_back(info.getLocation());
    if (level >= clang::DiagnosticsEngine::Error && info.getLocation().isValid())
      error_locations_.push_back(info.getLocation());
  }

  void EndSourceFileAction() override {
    clang::CompilerInstance& instance = getCompilerInstance();
    log_.remove_nvrtc_libraries(unit_);
    const DeclarationTree tree(log_, instance.getASTContext(), error_locations_);
    DeclarationSelection selection =
        select_declarations(unit_, log_, tree, instance.getPreprocessor(), compiler_, suffix_);
    if (compiler_ == DeviceCompiler::Clang)
      llvm::append_range(selection.edits, remove_shared_constructors(log_, constructed_variables_));
    get_editor(unit_.path);
    apply_token_edits(selection.edits);
    if (compiler_ == DeviceCompiler::Nvrtc) {
      for (const TokenLog::Include& include : log_.includes) {
        if (auto directive = translate_include(unit_, log_, include))
          get_editor(include.range.path).replace_directive(include.range, *std::move(directive));
        if (unit_.files.contains(include.path.str()) && !log_.is_in_nvrtc_library(include.path))
          get_editor(include.path);
      }
      edited_files[algorithms_header] = "#pragma once\n#include <kiln_library.h>\n" +
                                        include_named_members("cub", selection.names, instance.getASTContext()) +
                                        include_named_members("thrust", selection.names, instance.getASTContext());
    }
    for (const auto& [path, editor] : editors_) edited_files[path.str()] = editor.apply_edits();
  }

  FileEditor& get_editor(llvm::StringRef path) {
    const auto it = editors_.find(path);
    return it != editors_.end() ? it->second
                                : editors_.try_emplace(path, unit_.files.at(path.str())->text).first->second;
  }

  void apply_token_edits(const std::vector<TokenEdit>& edits) {
    const std::vector<TokenLog::Entry>& entries = log_.entries;
    std::vector<bool> is_removed(entries.size());
    for (const auto& [begin, end, text] : edits) {
      for (std::size_t i = begin; i < end; ++i) {
        TextRange range = entries[i].range;
        if (i > begin && entries[i - 1].range.path == range.path)
          range.begin = std::min(range.begin, entries[i - 1].range.end);
        get_editor(range.path).set_removed(range, true);
        is_removed[i] = true;
      }
      if (!text.empty()) get_editor(entries[begin].range.path).replace_tokens(entries[begin].range, text);
    }
    // One macro invocation, or a header that is included twice, can produce both kept and removed tokens.
    for (std::size_t i = 0; i < entries.size(); ++i) {
      if (!is_removed[i]) get_editor(entries[i].range.path).set_removed(entries[i].range, false);
    }
  }

  Unit& unit_;
  DeviceCompiler compiler_;
  const std::string& suffix_;
  TokenLog log_;
  std::vector<clang::SourceLocation> error_locations_;
  std::vector<clang::SourceLocation> constructed_variables_;  ///< The `__shared__` variables with a constructor.
  std::map<llvm::StringRef, FileEditor> editors_;
};

}  // namespace

std::map<std::string, std::string> extract_device_code(Unit& unit, DeviceCompiler compiler, const std::string& suffix) {
  ExtractAction action(unit, compiler, suffix);
  run_cuda_job(unit, {{unit.path, unit.source.text + (compiler == DeviceCompiler::Clang ? suffix : "")}}, action,
               action);
  check_invariant(action.edited_files.contains(unit.path), "Clang did not parse the unit");
  return std::move(action.edited_files);
}

}  // namespace kiln::jit
