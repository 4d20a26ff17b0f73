// Translates Clang's diagnostics and source locations to the user's files.
#pragma once

#include <clang/Basic/Diagnostic.h>
#include <clang/Basic/SourceManager.h>

#include "jit/cuda/unit.h"
#include "jit/run_clang.h"

namespace kiln::jit {

/// Maps Clang's locations into the user's files.
class SourceMapper {
 public:
  explicit SourceMapper(const Unit& unit) : unit_(unit) {}

  SourceLoc to_source_loc(const clang::SourceManager& sources, clang::SourceLocation location) {
    if (location.isInvalid()) return {};
    const auto [id, offset] = sources.getDecomposedLoc(sources.getFileLoc(location));
    const auto entry = sources.getFileEntryRefForID(id);
    if (!entry) return {};
    const unsigned line = sources.getLineNumber(id, offset);
    const auto file = unit_.files.find(entry->getName().str());
    if (file == unit_.files.end()) return {};
    // Lines past the end are those that Kiln has appended. Edits within the file change its size, but not its lines.
    const llvm::StringRef text = file->second->text;
    if (offset > text.size() && line > text.count('\n') + 1) return {};
    const auto column = static_cast<int>(sources.getColumnNumber(id, offset));
    return unit_.generated_source_info ? unit_.find_location(file->first, static_cast<int>(line), column)
                                       : make_source_loc(file->second, static_cast<int>(line), column);
  }

 private:
  const Unit& unit_;
};

/// Collects Clang's first error, with its later messages as notes.
class ErrorCollector final : public clang::DiagnosticConsumer {
 public:
  explicit ErrorCollector(const Unit& unit) : source_mapper_(unit) {}

  void HandleDiagnostic(clang::DiagnosticsEngine::Level level, const clang::Diagnostic& info) override {
    DiagnosticConsumer::HandleDiagnostic(level, info);
    llvm::SmallString<128> text;
    info.FormatDiagnostic(text);
    const SourceLoc loc = info.hasSourceManager()
                              ? source_mapper_.to_source_loc(info.getSourceManager(), info.getLocation())
                              : SourceLoc();
    const bool is_error = level >= clang::DiagnosticsEngine::Error;
    if (diagnostic.error.message.empty()) {
      diagnostic.error = make_remark(loc, text.str().str());
      if (!loc.file && info.hasSourceManager()) locate_include(info.getSourceManager(), info.getLocation());
      has_exact_location_ = loc.file != nullptr;
    } else if (loc.file && !has_exact_location_ && NumErrors == 1) {
      // The error is inside a header that is not the user's, and this note is the user's call site.
      diagnostic.error = make_remark(loc, diagnostic.error.message);
      has_exact_location_ = true;
    } else if (loc.file && diagnostic.notes.size() < max_notes) {
      diagnostic.notes.push_back(make_remark(loc, (is_error ? "another error: " : "") + text.str().str()));
    }
  }

  Diagnostic diagnostic{"cuda-error"};

 private:
  /// Moves the error to the user's `#include` that leads to `location`, if there is one.
  void locate_include(const clang::SourceManager& sources, clang::SourceLocation location) {
    while (location.isValid() && diagnostic.error.file.empty()) {
      location = sources.getIncludeLoc(sources.getFileID(sources.getFileLoc(location)));
      diagnostic.error = make_remark(source_mapper_.to_source_loc(sources, location), diagnostic.error.message);
    }
  }

  static constexpr std::size_t max_notes = 6;
  SourceMapper source_mapper_;
  bool has_exact_location_ = false;
};

}  // namespace kiln::jit
