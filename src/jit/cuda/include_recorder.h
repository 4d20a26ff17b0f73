// Observes the `#include` directives of a unit.
#pragma once

#include <clang/Basic/SourceManager.h>
#include <clang/Lex/PPCallbacks.h>

#include "jit/cuda/system_headers.h"

namespace kiln::jit {

/// Stores each header that Clang finds in the unit, so that the unit can be recompiled without the disk, and skips the
/// optional headers that are missing.
class IncludeRecorder : public clang::PPCallbacks {
 public:
  IncludeRecorder(Unit& unit, clang::SourceManager& sources) : unit_(unit), sources_(sources) {}

  /// When only declarations are parsed, the unit may include any header that only NVRTC has.
  bool FileNotFound(llvm::StringRef name) override {
    if (!is_optional_header(unit_, name)) return unit_.is_declarations_only;
    unit_.skipped_headers.push_back(name.str());
    return true;
  }

  void InclusionDirective(clang::SourceLocation /*hash*/, const clang::Token& /*keyword*/, llvm::StringRef /*name*/,
                          bool /*is_angled*/, clang::CharSourceRange /*name_range*/, clang::OptionalFileEntryRef file,
                          llvm::StringRef /*search_path*/, llvm::StringRef /*relative_path*/,
                          const clang::Module* /*module*/, bool /*is_imported*/,
                          clang::SrcMgr::CharacteristicKind /*kind*/) override {
    store_file(file);
  }

  void HasInclude(clang::SourceLocation /*location*/, llvm::StringRef /*name*/, bool /*is_angled*/,
                  clang::OptionalFileEntryRef file, clang::SrcMgr::CharacteristicKind /*kind*/) override {
    store_file(file);
  }

 private:
  void store_file(clang::OptionalFileEntryRef file) {
    if (!file) return;
    const std::string path = file->getName().str();
    const HeaderOrigin origin = get_header_origin(unit_, path);
    if (origin == HeaderOrigin::Kiln) return;
    SourceFiles& files = origin == HeaderOrigin::User ? unit_.files : unit_.system_headers->files;
    if (files.contains(path)) return;
    if (const auto buffer = sources_.getMemoryBufferForFileOrNone(*file))
      files[path] = std::make_shared<SourceFile>(SourceFile{path, buffer->getBuffer().str()});
  }

  Unit& unit_;
  clang::SourceManager& sources_;
};

}  // namespace kiln::jit
