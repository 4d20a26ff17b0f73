#pragma once

#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

/// Returns the form-feed-separated programs in the file at `path`.
inline std::vector<std::string> read_programs(const std::filesystem::path& path) {
  std::ifstream file(path);
  std::vector<std::string> texts;
  for (std::string text; std::getline(file, text, '\f');) texts.push_back(text);
  return texts;
}
