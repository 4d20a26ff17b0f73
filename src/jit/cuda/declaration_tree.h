// Splits the user's tokens into declarations. It needs few facts from the AST, so it also handles declarations that
// Clang has rejected, and function bodies that it has skipped.
#pragma once

#include "jit/cuda/token_log.h"

namespace clang {
class ASTContext;
class Decl;
}  // namespace clang

namespace kiln::jit {

/// The tokens [begin, end) of a declaration in a namespace or a class.
struct DeclarationNode {
  std::size_t begin = 0, end = 0;
  std::optional<std::size_t> parent;  ///< The node of the enclosing class.
  std::vector<std::size_t> members;
  std::vector<const clang::Decl*> declarations;  ///< What Clang has parsed from these tokens.
  bool has_error = false;
};

struct DeclarationTree {
  /// `error_locations` are those of Clang's errors.
  DeclarationTree(const TokenLog& log, const clang::ASTContext& context,
                  const std::vector<clang::SourceLocation>& error_locations);

  std::vector<DeclarationNode> nodes;  ///< A class precedes its members.
  /// The innermost node of each token. It is absent for the tokens that open and close a namespace.
  std::vector<std::optional<std::size_t>> token_nodes;
};

}  // namespace kiln::jit
