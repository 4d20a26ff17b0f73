// Source files that the build embeds in the library.
#pragma once

#include <map>
#include <string_view>

namespace kiln {

/// Returns the contents of each embedded file, keyed by its path in the repository.
const std::map<std::string_view, std::string_view>& get_embedded_files();

/// Returns a hash that changes whenever an embedded file or the code that invokes LLVM changes.
std::string_view get_build_digest();

}  // namespace kiln
