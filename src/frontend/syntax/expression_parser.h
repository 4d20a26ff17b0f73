// The recursive-descent parser for expressions. parser.cpp extends it with statements.
#pragma once

#include "frontend/syntax/ast.h"
#include "frontend/syntax/lexer.h"

namespace kiln::syntax {

class ExpressionParser {
 protected:
  explicit ExpressionParser(const std::shared_ptr<const SourceFile>& file)
      : file_(file), tokens_(tokenize_file(file)) {}

  /// Counts one level of parser recursion for its lifetime, and enforces the depth limit.
  class RecursionGuard {
   public:
    explicit RecursionGuard(ExpressionParser& parser);
    ~RecursionGuard() { --parser_.recursion_depth_; }
    RecursionGuard(const RecursionGuard&) = delete;
    RecursionGuard& operator=(const RecursionGuard&) = delete;

   private:
    ExpressionParser& parser_;
  };

  [[nodiscard]] const Token& peek_token(std::size_t lookahead = 0) const;
  const Token& take_token();
  [[nodiscard]] std::span<const Token> get_remaining_tokens() const { return std::span(tokens_).subspan(token_index_); }
  void seek_to_token(const Token& token) { token_index_ = &token - tokens_.data(); }
  /// Returns whether the token at `lookahead` is the operator or keyword `text`.
  [[nodiscard]] bool is_next_token(std::string_view text, std::size_t lookahead = 0) const;
  [[nodiscard]] bool is_next_token(Token::Kind kind) const { return peek_token().kind == kind; }
  bool accept_token(std::string_view text);
  bool accept_token(Token::Kind kind);
  void expect_token(std::string_view text);
  std::string expect_name();

  [[nodiscard]] SourceLoc make_loc(std::size_t offset) const { return {file_, offset}; }
  [[noreturn]] void throw_expected(std::string_view construct) const;
  [[noreturn]] void throw_unsupported(std::size_t offset, std::string_view construct,
                                      std::string_view suggestion) const;

  Node parse_expr();
  /// Parses comma-separated expressions. The result is a tuple if there is a comma.
  Node parse_expr_list() { return parse_comma_separated(&ExpressionParser::parse_starred); }
  /// Parses the targets between `for` and `in`.
  Node parse_targets() { return parse_comma_separated(&ExpressionParser::parse_postfix); }

 private:
  [[nodiscard]] Node make_node(Node::Kind kind, std::size_t offset, std::string text, std::vector<Node> children) const;
  [[nodiscard]] bool is_end_of_list() const;
  Node parse_comma_separated(Node (ExpressionParser::*parse_item)());
  Node parse_starred();
  Node parse_logical(std::string_view keyword);
  Node parse_negation();
  Node parse_comparison();
  Node parse_binary(int min_precedence);
  Node parse_unary();
  Node parse_postfix();
  Node parse_call(Node callee);
  Node parse_slice();
  Node parse_atom();
  Node parse_number();
  Node parse_strings();
  Node parse_bracketed(std::string_view closing_bracket);
  Node parse_comprehension(Node item);

  std::shared_ptr<const SourceFile> file_;
  std::vector<Token> tokens_;
  std::size_t token_index_ = 0;
  int recursion_depth_ = 0;
};

/// Returns a vector of `children`. Unlike an initializer list, it moves them.
template <class... Nodes>
std::vector<Node> make_node_list(Nodes... children) {
  std::vector<Node> list;
  (list.push_back(std::move(children)), ...);
  return list;
}

}  // namespace kiln::syntax
