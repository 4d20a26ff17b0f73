#include "jit/cuda/token_log.h"

#include <clang/Lex/Lexer.h>
#include <clang/Lex/Preprocessor.h>

#include "jit/cuda/include_recorder.h"

namespace kiln::jit {
namespace {

class TokenRecorder final : public IncludeRecorder {
 public:
  TokenRecorder(TokenLog& log, clang::Preprocessor& preprocessor, Unit& unit)
      : IncludeRecorder(unit, preprocessor.getSourceManager()), log_(log), preprocessor_(preprocessor), unit_(unit) {}

  void record_token(const clang::Token& token) {
    if (token.isAnnotation() || token.is(clang::tok::eof)) return;
    const HeaderOrigin origin = find_file(token.getLocation()).origin;
    if (origin == HeaderOrigin::User) log_.entries.push_back({token, to_text_range(token.getLocation())});
    if (origin == HeaderOrigin::Cuda && token.is(clang::tok::identifier))
      log_.library_names.insert(token.getIdentifierInfo()->getName());
  }

  bool FileNotFound(llvm::StringRef /*name*/) override { return true; }

  void InclusionDirective(clang::SourceLocation hash, const clang::Token& keyword, llvm::StringRef name, bool is_angled,
                          clang::CharSourceRange name_range, clang::OptionalFileEntryRef file,
                          llvm::StringRef search_path, llvm::StringRef relative_path, const clang::Module* module,
                          bool is_imported, clang::SrcMgr::CharacteristicKind kind) override {
    IncludeRecorder::InclusionDirective(hash, keyword, name, is_angled, name_range, file, search_path, relative_path,
                                        module, is_imported, kind);
    const llvm::StringRef path = file ? get_unique_path(*file) : "";
    if (find_file(hash).origin != HeaderOrigin::User) return;
    TextRange range = to_text_range(hash);
    const bool is_macro = name_range.getBegin().isMacroID();
    range.end = is_macro ? to_text_range(name_range.getBegin()).end : to_text_range(name_range.getEnd()).begin;
    log_.includes.push_back({range, name.str(), path});
  }

  void SourceRangeSkipped(clang::SourceRange range, clang::SourceLocation /*endif*/) override {
    record_hidden_text(range);
  }

  void PragmaDirective(clang::SourceLocation location, clang::PragmaIntroducerKind /*introducer*/) override {
    if (find_file(location).origin != HeaderOrigin::User) return;
    const llvm::StringRef text = find_file(location).text;
    const TextRange range = to_text_range(location);
    log_.hidden_texts.push_back({log_.entries.size(), text.slice(range.begin, text.find('\n', range.end))});
  }

  void MacroExpands(const clang::Token& /*name*/, const clang::MacroDefinition& macro, clang::SourceRange range,
                    const clang::MacroArgs* arguments) override {
    if (arguments != nullptr && macro.getMacroInfo()->tokens_empty()) record_hidden_text(range);
  }

 private:
  struct File {
    HeaderOrigin origin = HeaderOrigin::Kiln;
    llvm::StringRef path, text;
  };

  /// Returns the first path by which `file` was found.
  llvm::StringRef get_unique_path(clang::FileEntryRef file) {
    return unique_paths_.try_emplace(&file.getFileEntry(), file.getName()).first->second;
  }

  File find_file(clang::SourceLocation location) {
    const clang::SourceManager& sources = preprocessor_.getSourceManager();
    const clang::FileID id = sources.getFileID(sources.getExpansionLoc(location));
    const auto [it, is_new] = files_.try_emplace(id);
    if (const auto file = is_new ? sources.getFileEntryRefForID(id) : std::nullopt) {
      const llvm::StringRef path = get_unique_path(*file);
      it->second = {get_header_origin(unit_, path), path, sources.getBufferData(id)};
    }
    return it->second;
  }

  TextRange to_text_range(clang::SourceLocation location) {
    const clang::SourceManager& sources = preprocessor_.getSourceManager();
    const clang::CharSourceRange range = sources.getExpansionRange(location);
    const unsigned last_length = clang::Lexer::MeasureTokenLength(range.getEnd(), sources, preprocessor_.getLangOpts());
    return {find_file(location).path, sources.getFileOffset(range.getBegin()),
            sources.getFileOffset(range.getEnd()) + last_length};
  }

  void record_hidden_text(clang::SourceRange range) {
    const File file = find_file(range.getBegin());
    if (file.origin != HeaderOrigin::User) return;
    log_.hidden_texts.push_back({log_.entries.size(), file.text.slice(to_text_range(range.getBegin()).begin,
                                                                      to_text_range(range.getEnd()).begin)});
  }

  TokenLog& log_;
  clang::Preprocessor& preprocessor_;
  const Unit& unit_;
  llvm::DenseMap<clang::FileID, File> files_;
  llvm::DenseMap<const clang::FileEntry*, llvm::StringRef> unique_paths_;
};

}  // namespace

void TokenLog::attach_to(clang::Preprocessor& preprocessor, Unit& unit) {
  auto recorder = std::make_unique<TokenRecorder>(*this, preprocessor, unit);
  preprocessor.setTokenWatcher([target = recorder.get()](const clang::Token& token) { target->record_token(token); });
  preprocessor.addPPCallbacks(std::move(recorder));
}

llvm::StringRef TokenLog::get_identifier(std::size_t index) const {
  const bool is_identifier = index < entries.size() && entries[index].token.is(clang::tok::identifier);
  return is_identifier ? entries[index].token.getIdentifierInfo()->getName() : "";
}

bool TokenLog::is_in_nvrtc_library(llvm::StringRef path) const {
  return std::ranges::any_of(nvrtc_library_directories_,
                             [&](const std::string& directory) { return path.starts_with(directory); });
}

void TokenLog::remove_nvrtc_libraries(const Unit& unit) {
  for (const auto& [path, file] : unit.files) {
    if (path == unit.path || file->text.find("__CUDACC_RTC__") == std::string::npos) continue;
    // The library is the subdirectory of the include path, or the file alone if it is directly in that path.
    std::size_t prefix_length = 0;
    for (const std::string& directory : unit.source.include_paths) {
      if (path.starts_with(directory)) prefix_length = std::max(prefix_length, directory.size());
    }
    const std::size_t separator = path.find('/', prefix_length + 1);
    const std::string directory = separator == std::string::npos ? path : path.substr(0, separator + 1);
    if (prefix_length > 0 && !is_in_nvrtc_library(path)) nvrtc_library_directories_.push_back(directory);
  }
  std::vector<Entry> user_entries;
  auto hidden_text = hidden_texts.begin();
  for (std::size_t i = 0; i <= entries.size(); ++i) {
    for (; hidden_text != hidden_texts.end() && hidden_text->next_token == i; ++hidden_text)
      hidden_text->next_token = user_entries.size();
    if (i == entries.size()) break;
    if (!is_in_nvrtc_library(entries[i].range.path)) {
      user_entries.push_back(entries[i]);
    } else if (entries[i].token.is(clang::tok::identifier)) {
      library_names.insert(entries[i].token.getIdentifierInfo()->getName());
    }
  }
  entries = std::move(user_entries);
  std::erase_if(includes, [&](const Include& include) { return is_in_nvrtc_library(include.range.path); });
}

void for_each_raw_token(llvm::StringRef text, llvm::function_ref<void(const clang::Token&, std::size_t offset)> visit) {
  clang::LangOptions options;
  options.CPlusPlus = options.CPlusPlus11 = options.CPlusPlus14 = options.LineComment = options.RawStringLiterals =
      true;
  const std::string buffer = text.str();
  clang::Lexer lexer(clang::SourceLocation(), options, buffer.data(), buffer.data(), buffer.data() + buffer.size());
  for (clang::Token token{}; lexer.LexFromRawLexer(token), token.isNot(clang::tok::eof);)
    visit(token, lexer.getBufferLocation() - buffer.data() - token.getLength());
}

}  // namespace kiln::jit
