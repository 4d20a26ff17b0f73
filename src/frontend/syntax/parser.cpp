#include "frontend/syntax/parser.h"

#include "frontend/syntax/expression_parser.h"
#include "support/stated_limits.h"

namespace kiln::syntax {
namespace {

using StatementKind = Statement::Kind;

struct UnsupportedKeyword {
  std::string_view keyword, suggestion;
};

constexpr UnsupportedKeyword unsupported_keywords[] = {
    {"def", "define the function with `@kiln.jit` outside the kernel"},
    {"class", "pass the fields as separate arguments"},
    {"try", "test the condition with `if`"},
    {"raise", "write `assert condition, \"message\"`"},
    {"with", "enter the context in the code that launches the kernel"},
    {"import", "import outside the kernel"},
    {"from", "import outside the kernel"},
    {"global", "write the result to an array argument"},
    {"nonlocal", "write the result to an array argument"},
    {"del", "remove the statement: memory is reused automatically"},
    {"async", "write an ordinary function"},
};

class Parser : ExpressionParser {
 public:
  explicit Parser(const std::shared_ptr<const SourceFile>& file) : ExpressionParser(file) {}

  Function parse_standalone_function() {
    while (is_next_token("@")) {
      while (!accept_token(Token::Kind::Newline)) take_token();
    }
    if (is_next_token("async")) reject_unsupported_statement();
    return parse_def();
  }

  Node parse_standalone_expression() {
    Node node = parse_expr();
    expect_end_of_line();
    if (!is_next_token(Token::Kind::End)) throw_expected("the end of the expression");
    return node;
  }

  Module parse_items() {
    Module items;
    while (!is_next_token(Token::Kind::End)) {
      const std::span<const Token> item_tokens = get_remaining_tokens();
      TopLevelItem& item = items.emplace_back(TopLevelItem{summarize_bindings(item_tokens)});
      try {
        parse_item(item);
      } catch (const CompileError&) {
        item.error = std::current_exception();
        block_depth_ = loop_depth_ = 0;
        seek_to_token(item_tokens[item.binding_summary.token_count]);
      }
    }
    return items;
  }

 private:
  void parse_item(TopLevelItem& item) {
    if (is_next_token("@") || is_next_token("def")) {
      item.parts.emplace_back(parse_def());
    } else if (is_next_token("import") || is_next_token("from")) {
      parse_imports(item);
    } else {
      Suite line;
      parse_simple_statements(line);
      for (Statement& parsed_statement : line) item.parts.emplace_back(std::move(parsed_statement));
    }
  }

  void expect_end_of_line() {
    if (!accept_token(Token::Kind::Newline)) throw_expected("the end of the line");
  }

  std::string parse_dotted_name() {
    std::string path = expect_name();
    while (accept_token(".")) path += "." + expect_name();
    return path;
  }

  void parse_imports(TopLevelItem& item) {
    const std::string package = accept_token("from") ? parse_dotted_name() + "." : "";
    expect_token("import");
    const bool is_parenthesized = accept_token("(");
    do {
      const std::string path = parse_dotted_name();
      const std::string top_level_name = path.substr(0, path.find('.'));
      item.parts.emplace_back(accept_token("as") ? Import{expect_name(), package + path}
                                                 : Import{top_level_name, package + top_level_name});
    } while (accept_token(",") && !is_next_token(")"));
    if (is_parenthesized) expect_token(")");
    expect_end_of_line();
  }

  Function parse_def() {
    Function result;
    for (; accept_token("@"); expect_end_of_line()) result.decorators.push_back(parse_expr());
    if (!accept_token("def")) throw_expected("a function written with `def`");
    result.offset = peek_token().offset;
    result.name = expect_name();
    expect_token("(");
    for (bool is_keyword_only = false; !accept_token(")");) {
      if (is_next_token("**") || (is_next_token("*") && !is_next_token(",", 1))) {
        throw_unsupported(peek_token().offset, "`*args` or `**kwargs`", "name each parameter");
      }
      if (accept_token("*")) {
        is_keyword_only = true;
      } else if (!accept_token("/")) {
        Parameter parameter{.offset = peek_token().offset, .is_keyword_only = is_keyword_only};
        parameter.name = expect_name();
        if (accept_token(":")) parameter.annotation = parse_expr();
        if (accept_token("=")) parameter.default_value = parse_expr();
        result.parameters.push_back(std::move(parameter));
      }
      if (!is_next_token(")")) expect_token(",");
    }
    if (accept_token("->")) parse_expr();
    result.body = parse_suite();
    return result;
  }

  Suite parse_suite() {
    if (++block_depth_ > limits::max_nesting_depth) {
      throw_error(make_loc(peek_token().offset), "nesting-too-deep", "blocks are nested more than {} deep",
                  limits::max_nesting_depth);
    }
    expect_token(":");
    Suite body;
    if (accept_token(Token::Kind::Newline)) {
      if (!accept_token(Token::Kind::Indent)) throw_expected("an indented block");
      while (!accept_token(Token::Kind::Dedent)) parse_statement(body);
    } else {
      parse_simple_statements(body);
    }
    --block_depth_;
    return body;
  }

  void parse_statement(Suite& out) {
    const std::string label = peek_token().label;
    if (is_next_token("if")) {
      out.push_back(parse_if());
    } else if (is_next_token("for") || is_next_token("while")) {
      out.push_back(parse_loop());
    } else {
      parse_simple_statements(out);
    }
    out.back().label = label;
  }

  Statement parse_if() {
    const RecursionGuard recursion_guard(*this);
    Statement result{StatementKind::If, take_token().offset, make_node_list(parse_expr())};
    result.body = parse_suite();
    if (is_next_token("elif")) {
      result.else_body.push_back(parse_if());
    } else if (accept_token("else")) {
      result.else_body = parse_suite();
    }
    return result;
  }

  Statement parse_loop() {
    const Token& keyword = take_token();
    Statement result{.kind = keyword.text == "for" ? StatementKind::For : StatementKind::While,
                     .offset = keyword.offset};
    if (result.kind == StatementKind::For) {
      result.parts.push_back(parse_targets());
      expect_token("in");
    }
    result.parts.push_back(parse_expr_list());
    ++loop_depth_;
    result.body = parse_suite();
    --loop_depth_;
    if (is_next_token("else"))
      throw_unsupported(peek_token().offset, "`else` after a loop", "set a flag before `break` and test it");
    return result;
  }

  void parse_simple_statements(Suite& out) {
    do {
      out.push_back(parse_simple_statement());
    } while (accept_token(";") && !is_next_token(Token::Kind::Newline));
    expect_end_of_line();
  }

  void reject_unsupported_statement() const {
    const std::size_t offset = peek_token().offset;
    for (const auto& [keyword, suggestion] : unsupported_keywords) {
      if (is_next_token(keyword)) throw_unsupported(offset, fmt::format("`{}`", keyword), suggestion);
    }
    if (is_next_token("@")) throw_unsupported(offset, "`def`", unsupported_keywords[0].suggestion);
    std::size_t line_end = 0;
    while (is_next_token("match") && peek_token(line_end).kind != Token::Kind::Newline) ++line_end;
    if (line_end > 0 && is_next_token(":", line_end - 1)) throw_unsupported(offset, "`match`", "write `if` and `elif`");
    if (is_next_token(Token::Kind::Indent)) throw_error(make_loc(offset), "syntax", "unexpected indentation");
  }

  Statement parse_simple_statement() {
    reject_unsupported_statement();
    const std::size_t offset = peek_token().offset;
    if (accept_token("pass")) return {StatementKind::Pass, offset};
    if (is_next_token("break") || is_next_token("continue")) {
      if (loop_depth_ == 0) throw_error(make_loc(offset), "syntax", "`{}` is outside any loop", peek_token().text);
      return {take_token().text == "break" ? StatementKind::Break : StatementKind::Continue, offset};
    }
    if (accept_token("return")) {
      return {StatementKind::Return, offset,
              make_node_list(is_next_token(Token::Kind::Newline) || is_next_token(";") ? Node{.offset = offset}
                                                                                       : parse_expr_list())};
    }
    if (accept_token("assert")) {
      Node condition = parse_expr();
      Node message = accept_token(",") ? parse_expr() : Node{Node::Kind::String, offset, "assertion failed"};
      return {StatementKind::Assert, offset, make_node_list(std::move(condition), std::move(message))};
    }
    return parse_assignment();
  }

  Statement parse_assignment() {
    Statement result{StatementKind::Expression, peek_token().offset};
    result.parts.push_back(parse_expr_list());
    if (accept_token(":")) {
      result.kind = StatementKind::Declare;
      result.parts.push_back(parse_expr());
      if (accept_token("=")) result.parts.push_back(parse_expr_list());
    } else if (is_next_token(Token::Kind::Operator) && peek_token().text.size() > 1 &&
               peek_token().text.back() == '=') {
      result.kind = StatementKind::Update;
      result.text = take_token().text;
      result.text.pop_back();
      result.parts.push_back(parse_expr_list());
    } else {
      for (; accept_token("="); result.kind = StatementKind::Assign) result.parts.push_back(parse_expr_list());
    }
    return result;
  }

  int block_depth_ = 0;
  int loop_depth_ = 0;
};

}  // namespace

Function parse_function(const std::shared_ptr<const SourceFile>& file) {
  return Parser(file).parse_standalone_function();
}
Node parse_expression(const std::shared_ptr<const SourceFile>& file) {
  return Parser(file).parse_standalone_expression();
}

Module parse_module(const std::shared_ptr<const SourceFile>& file) { return Parser(file).parse_items(); }

}  // namespace kiln::syntax
