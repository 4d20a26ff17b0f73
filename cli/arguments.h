// Parses a kernel's arguments and grid from the command line. Invalid input throws LaunchError.
#pragma once

#include <functional>

#include "kiln/memory.h"
#include "kiln/source.h"

namespace kiln::cli {

/// Returns whether `path` has `extension`, ignoring case. `extension` is in lower case, with its dot.
bool has_extension(const std::filesystem::path& path, std::string_view extension);

/// Splits `word` of the form `name=value`. For any other `word`, returns no name and all of `word`.
std::pair<std::optional<std::string>, std::string> split_name(const std::string& word);

/// Parses the extents in `text`, such as "56", "8,8" or "8x8". `option` names the flag in the error message.
Grid parse_extents(std::string_view option, const std::string& text);

struct ParsedArguments {
  using Evaluate = std::function<Constant(const std::string&)>;

  ParsedArguments() = default;
  /// Binds `words` to `parameters`. Unless `is_for_launch`, arrays that are given by dtype and shape are not allocated.
  ParsedArguments(const std::vector<std::string>& words, const std::string& callee,
                  const std::vector<Parameter>& parameters, const Evaluate& evaluate, bool is_for_launch);

  std::vector<Argument> arguments;  ///< One per parameter.
  std::vector<Array> arrays;        ///< Owns the host memory of the array arguments.
};

}  // namespace kiln::cli
