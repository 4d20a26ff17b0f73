#include "jit/cuda/shared_constructors.h"

#include <clang/Basic/IdentifierTable.h>
#include <fmt/format.h>

namespace kiln::jit {

std::vector<TokenEdit> remove_shared_constructors(const TokenLog& log,
                                                  const std::vector<clang::SourceLocation>& name_locations) {
  namespace tok = clang::tok;
  // `__shared__` expands to `__attribute__((shared))`.
  constexpr std::size_t qualifier_length = 6;
  const auto get_token = [&](std::size_t index) -> const clang::Token& { return log.entries[index].token; };
  std::vector<TokenEdit> edits;
  std::map<std::size_t, std::string> definitions_by_semicolon;
  for (std::size_t index = 0; index < log.entries.size(); ++index) {
    if (!llvm::is_contained(name_locations, get_token(index).getLocation()) || !get_token(index).is(tok::identifier))
      continue;
    std::size_t end = index;
    while (end < log.entries.size() && !get_token(end).isOneOf(tok::semi, tok::equal, tok::l_brace)) ++end;
    // An explicit initializer is an error for nvcc too.
    if (end == log.entries.size() || !get_token(end).is(tok::semi) || get_token(index + 1).is(tok::l_paren)) continue;
    for (std::size_t i = index; i > 0 && !get_token(i).isOneOf(tok::semi, tok::l_brace, tok::r_brace); --i) {
      if (get_token(i).is(tok::kw_static)) edits.push_back({i, i + 1});
      if (get_token(i).is(tok::kw___attribute) && log.get_identifier(i + 3) == "shared")
        edits.push_back({i, i + qualifier_length, " typedef "});
    }
    const std::string name = log.get_identifier(index).str();
    edits.push_back({index, index + 1, " __kiln_type_" + name});
    definitions_by_semicolon[end] += fmt::format(
        "__shared__ __kiln_unconstructed<__kiln_type_{0}> __kiln_{0}; constexpr __kiln_type_{0}& {0} = "
        "__kiln_{0}.value;",
        name);
  }
  for (const auto& [semicolon, definitions] : definitions_by_semicolon)
    edits.push_back({semicolon, semicolon + 1, ";" + definitions});
  return edits;
}

}  // namespace kiln::jit
