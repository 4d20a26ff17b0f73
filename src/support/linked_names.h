#pragma once

#include <string_view>

namespace kiln {

/// The kernel language cannot mangle names. A symbol with this prefix resolves to any function whose unmangled name is
/// the remainder of the symbol and whose parameter types match.
inline constexpr std::string_view any_linkage_prefix = "kiln_linked_";

}  // namespace kiln
