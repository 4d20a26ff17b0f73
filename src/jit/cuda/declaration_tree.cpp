#include "jit/cuda/declaration_tree.h"

#include <clang/AST/ASTContext.h>
#include <clang/AST/DeclFriend.h>
#include <clang/AST/DeclTemplate.h>

namespace kiln::jit {
namespace {

namespace tok = clang::tok;

class DeclarationSplitter {
 public:
  DeclarationSplitter(const TokenLog& log, DeclarationTree& tree) : entries_(log.entries), tree_(tree) {
    for (std::size_t i = 0; i < entries_.size(); ++i) token_indices_[entries_[i].token.getLocation()] = i;
  }

  void split_unit(const clang::ASTContext& context, const std::vector<clang::SourceLocation>& error_locations) {
    collect_declarations(*context.getTranslationUnitDecl());
    tree_.token_nodes.resize(entries_.size());
    while (position_ < entries_.size()) {
      if (const auto brace = find_namespace_brace()) {
        position_ = *brace + 1;
      } else if (is_token(position_, tok::r_brace)) {
        ++position_;
      } else {
        split_declaration(std::nullopt);
      }
    }
    for (const clang::Decl* declaration : declarations_) {
      if (DeclarationNode* node = find_node(declaration->getLocation())) node->declarations.push_back(declaration);
    }
    for (const clang::SourceLocation location : error_locations) {
      if (DeclarationNode* node = find_node(location)) node->has_error = true;
    }
  }

 private:
  [[nodiscard]] bool is_token(std::size_t index, tok::TokenKind kind) const {
    return index < entries_.size() && entries_[index].token.is(kind);
  }

  DeclarationNode* find_node(clang::SourceLocation location) {
    const auto it = token_indices_.find(location);
    if (it == token_indices_.end() || !tree_.token_nodes[it->second]) return nullptr;
    return &tree_.nodes[*tree_.token_nodes[it->second]];
  }

  void collect_declarations(const clang::DeclContext& scope) {
    for (const clang::Decl* declaration : scope.noload_decls()) {
      if (llvm::isa<clang::NamespaceDecl, clang::LinkageSpecDecl>(declaration)) {
        collect_declarations(*llvm::cast<clang::DeclContext>(declaration));
        continue;
      }
      if (const auto* friend_declaration = llvm::dyn_cast<clang::FriendDecl>(declaration))
        declaration = friend_declaration->getFriendDecl();
      if (const auto* pattern = llvm::dyn_cast_or_null<clang::TemplateDecl>(declaration);
          pattern != nullptr && pattern->getTemplatedDecl() != nullptr)
        declaration = pattern->getTemplatedDecl();
      if (declaration == nullptr || declaration->isImplicit() ||
          llvm::isa<clang::AccessSpecDecl, clang::EmptyDecl>(declaration) ||
          !token_indices_.contains(declaration->getLocation()))
        continue;
      declarations_.push_back(declaration);
      const auto* tag = llvm::dyn_cast<clang::TagDecl>(declaration);
      const auto* record = llvm::dyn_cast<clang::CXXRecordDecl>(declaration);
      if (tag == nullptr ||
          (record != nullptr && clang::isTemplateInstantiation(record->getTemplateSpecializationKind())))
        continue;
      is_class_brace_[tag->getBraceRange().getBegin()] = record != nullptr;
      if (record != nullptr) collect_declarations(*record);
    }
  }

  /// Returns the index of the `{` if a namespace or an `extern "C"` block starts at the current position.
  [[nodiscard]] std::optional<std::size_t> find_namespace_brace() const {
    if (is_token(position_, tok::kw_extern) && is_token(position_ + 1, tok::string_literal) &&
        is_token(position_ + 2, tok::l_brace))
      return position_ + 2;
    if (!is_token(position_ + (is_token(position_, tok::kw_inline) ? 1 : 0), tok::kw_namespace)) return std::nullopt;
    for (std::size_t i = position_; i < entries_.size() && !is_token(i, tok::semi); ++i) {
      if (is_token(i, tok::l_brace)) return i;
    }
    return std::nullopt;
  }

  /// Returns whether the token after a `}` continues the declaration, as in `= {1}, b;` or `: x{1} {}`.
  [[nodiscard]] bool continues_after_brace() const {
    if (position_ == entries_.size()) return false;
    const clang::Token& next = entries_[position_].token;
    return next.is(tok::kw_catch) || (tok::getPunctuatorSpelling(next.getKind()) != nullptr &&
                                      !next.isOneOf(tok::r_brace, tok::coloncolon, tok::l_square, tok::tilde));
  }

  void split_members(std::size_t class_node) {
    while (position_ < entries_.size() && !is_token(position_, tok::r_brace)) {
      if (entries_[position_].token.isOneOf(tok::kw_public, tok::kw_protected, tok::kw_private) &&
          is_token(position_ + 1, tok::colon)) {
        tree_.token_nodes[position_++] = class_node;
        tree_.token_nodes[position_++] = class_node;
      } else {
        split_declaration(class_node);
      }
    }
  }

  void split_declaration(std::optional<std::size_t> parent) {
    const std::size_t node = tree_.nodes.size();
    tree_.nodes.push_back({.begin = position_, .parent = parent});
    if (parent) tree_.nodes[*parent].members.push_back(node);
    bool defines_type = false;
    for (int depth = 0; position_ < entries_.size() && (depth > 0 || !is_token(position_, tok::r_brace));) {
      const clang::Token& token = entries_[position_].token;
      tree_.token_nodes[position_++] = node;
      if (const auto brace = is_class_brace_.find(token.getLocation()); brace != is_class_brace_.end()) {
        defines_type = true;
        if (brace->second) split_members(node);
      }
      if (token.isOneOf(tok::l_brace, tok::l_paren, tok::l_square)) ++depth;
      if (token.isOneOf(tok::r_brace, tok::r_paren, tok::r_square)) depth = std::max(depth - 1, 0);
      if (depth == 0 && (token.is(tok::semi) || (token.is(tok::r_brace) && !defines_type && !continues_after_brace())))
        break;
    }
    tree_.nodes[node].end = position_;
  }

  const std::vector<TokenLog::Entry>& entries_;
  DeclarationTree& tree_;
  std::size_t position_ = 0;
  llvm::DenseMap<clang::SourceLocation, std::size_t> token_indices_;
  llvm::DenseMap<clang::SourceLocation, bool> is_class_brace_;  ///< False for the brace of an enumeration.
  std::vector<const clang::Decl*> declarations_;
};

}  // namespace

DeclarationTree::DeclarationTree(const TokenLog& log, const clang::ASTContext& context,
                                 const std::vector<clang::SourceLocation>& error_locations) {
  DeclarationSplitter(log, *this).split_unit(context, error_locations);
}

}  // namespace kiln::jit
