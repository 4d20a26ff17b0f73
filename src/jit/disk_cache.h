// The disk cache of compiled code, which processes share. If it cannot be read or written, code is simply rebuilt.
#pragma once

#include <functional>
#include <string>

#include "jit/digest.h"

namespace kiln::jit {

using CacheKey = std::initializer_list<std::string_view>;
using Builder = std::function<std::string()>;

/// Returns the result of `build` for `key`, cached by this or an earlier process. The key is extended with Kiln's
/// build. Only the key on disk includes `describe_tools()`, so a module's embedded code loads without the external
/// compiler.
std::string get_or_build(CacheKey key, const Builder& build, const Builder& describe_tools = {});

/// Like `get_or_build`, and also keeps the result in memory, for code that many kernels use. The caller holds the
/// compiler lock.
const std::string& memoize_build(CacheKey key, const Builder& build);

/// LLVM's cache pruning deletes only files whose names start with this prefix.
inline constexpr std::string_view cache_entry_prefix = "llvmcache-";

}  // namespace kiln::jit
