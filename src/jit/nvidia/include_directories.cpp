#include "jit/nvidia/include_directories.h"

#include <llvm/Support/FileSystem.h>

#include "kiln/files.h"
#include "support/diagnostic.h"

namespace kiln::jit::nvidia {

namespace fs = std::filesystem;

IncludeDirectories::IncludeDirectories(const CudaSource& source) : paths(source.include_paths) {
  if (!source.headers || source.headers->empty()) return;
  llvm::SmallString<128> root;
  std::error_code error = llvm::sys::fs::createUniqueDirectory("kiln-headers", root);
  if (error) throw_error<LaunchError>({}, "cannot-write", "cannot create a temporary directory: {}", error.message());
  root_.path = root.str();
  const auto to_temporary_path = [&](const fs::path& path) {
    return root_.path / ("/" / path).lexically_normal().relative_path();
  };
  for (std::string& path : paths) path = to_temporary_path(path);
  for (const auto& [path, text] : *source.headers) {
    fs::create_directories(to_temporary_path(path).parent_path(), error);
    write_file(to_temporary_path(path), {text});
  }
}

IncludeDirectories::TemporaryDirectory::~TemporaryDirectory() {
  if (std::error_code ignored_error; !path.empty()) fs::remove_all(path, ignored_error);
}

}  // namespace kiln::jit::nvidia
