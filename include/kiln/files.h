// Reading and writing entire files. Both functions throw LaunchError with the operating system's error message.
#pragma once

#include <filesystem>
#include <initializer_list>
#include <string>
#include <string_view>

namespace kiln {

/// Returns the first `max_bytes` bytes of the file at `path`, or all of it if it is shorter.
std::string read_file(const std::filesystem::path& path, std::size_t max_bytes = std::string::npos);

/// Writes the concatenation of `chunks` to `path`. A regular file is replaced atomically.
void write_file(const std::filesystem::path& path, std::initializer_list<std::string_view> chunks);

}  // namespace kiln
