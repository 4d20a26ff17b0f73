#include "kiln/files.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <memory>
#include <random>

#include "support/diagnostic.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;
using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

bool write_chunks(std::FILE* file, std::initializer_list<std::string_view> chunks) {
  const auto write_chunk = [&](std::string_view chunk) {
    return chunk.empty() || std::fwrite(chunk.data(), chunk.size(), 1, file) == 1;
  };
  return file != nullptr && std::ranges::all_of(chunks, write_chunk) && std::fflush(file) == 0;
}

/// Writes `chunks` to a temporary file and renames it to `path`. Returns `errno` on failure and zero on success.
int replace_file_atomically(const fs::path& path, const fs::file_status& old_status,
                            std::initializer_list<std::string_view> chunks) {
  const fs::path temporary_path = path.parent_path() / fmt::format(".kiln-{:08x}", std::random_device()());
  const File file(std::fopen(temporary_path.c_str(), "wbxe"), std::fclose);
  if (file && exists(old_status)) fchmod(fileno(file.get()), static_cast<mode_t>(old_status.permissions()));
  if (write_chunks(file.get(), chunks) && fsync(fileno(file.get())) == 0 &&
      std::rename(temporary_path.c_str(), path.c_str()) == 0)
    return 0;
  const int error = errno;
  if (file) std::remove(temporary_path.c_str());
  return error;
}

}  // namespace

std::string read_file(const fs::path& path, std::size_t max_bytes) {
  constexpr std::size_t chunk_bytes = 1 << 16;
  const File file(std::fopen(path.c_str(), "rbe"), std::fclose);
  std::string contents;
  if (std::error_code error; fs::is_regular_file(path, error))
    contents.reserve(std::min<std::size_t>(fs::file_size(path, error), max_bytes) + chunk_bytes);
  while (file && contents.size() < max_bytes && std::feof(file.get()) == 0 && std::ferror(file.get()) == 0) {
    const std::size_t old_size = contents.size();
    contents.resize(old_size + std::min(chunk_bytes, max_bytes - old_size));
    contents.resize(old_size + std::fread(&contents[old_size], 1, contents.size() - old_size, file.get()));
  }
  if (!file || std::ferror(file.get()) != 0)
    throw_error<LaunchError>({}, "cannot-read", "cannot read {}: {}", path.string(), std::strerror(errno));
  return contents;
}

void write_file(const fs::path& path, std::initializer_list<std::string_view> chunks) {
  std::error_code ignored_error;
  const fs::file_status old_status = fs::status(path, ignored_error);
  int error = 0;
  if (exists(old_status) && !is_regular_file(old_status)) {
    // A pipe or terminal is written directly, since a rename would replace it with a regular file.
    const File file(std::fopen(path.c_str(), "wbe"), std::fclose);
    if (!write_chunks(file.get(), chunks)) error = errno;
  } else {
    error = replace_file_atomically(exists(old_status) ? fs::canonical(path, ignored_error) : path, old_status, chunks);
  }
  if (error != 0)
    throw_error<LaunchError>({}, "cannot-write", "cannot write {}: {}", path.string(), std::strerror(error));
}

}  // namespace kiln
