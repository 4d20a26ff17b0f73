#include "frontend/syntax/expression_parser.h"

#include <algorithm>
#include <charconv>

#include "support/stated_limits.h"

namespace kiln::syntax {
namespace {

using NodeKind = Node::Kind;

bool is_keyword(std::string_view word) {
  static constexpr std::string_view keywords[] = {
      "and",  "as",     "assert",   "async", "await", "break",  "class", "continue", "def",  "del",  "elif",
      "else", "except", "finally",  "for",   "from",  "global", "if",    "import",   "in",   "is",   "lambda",
      "not",  "or",     "nonlocal", "pass",  "raise", "return", "try",   "while",    "with", "yield"};
  return std::ranges::count(keywords, word) > 0;
}

/// Returns the precedence of the binary operator `token`, or 0 for any other token.
int get_binary_precedence(const Token& token) {
  static constexpr std::pair<std::string_view, int> table[] = {{"|", 1},  {"^", 2},  {"&", 3}, {"<<", 4},
                                                               {">>", 4}, {"+", 5},  {"-", 5}, {"*", 6},
                                                               {"/", 6},  {"//", 6}, {"%", 6}, {"@", 6}};
  for (const auto& [symbol, level] : table) {
    if (token.kind == Token::Kind::Operator && token.text == symbol) return level;
  }
  return 0;
}

[[noreturn]] void throw_too_deep(const SourceLoc& loc) {
  throw_error(loc, "nesting-too-deep", "this chain has more than {} operations or branches; split it into statements",
              limits::max_expression_depth);
}

}  // namespace

ExpressionParser::RecursionGuard::RecursionGuard(ExpressionParser& parser) : parser_(parser) {
  if (++parser.recursion_depth_ > limits::max_expression_depth)
    throw_too_deep(parser.make_loc(parser.peek_token().offset));
}

const Token& ExpressionParser::peek_token(std::size_t lookahead) const {
  return tokens_[std::min(token_index_ + lookahead, tokens_.size() - 1)];
}

const Token& ExpressionParser::take_token() {
  const Token& token = peek_token();
  ++token_index_;
  return token;
}

bool ExpressionParser::is_next_token(std::string_view text, std::size_t lookahead) const {
  const Token& token = peek_token(lookahead);
  return (token.kind == Token::Kind::Operator || token.kind == Token::Kind::Name) && token.text == text;
}

bool ExpressionParser::accept_token(std::string_view text) { return is_next_token(text) && (take_token(), true); }
bool ExpressionParser::accept_token(Token::Kind kind) { return is_next_token(kind) && (take_token(), true); }

void ExpressionParser::expect_token(std::string_view text) {
  if (!accept_token(text)) throw_expected(fmt::format("`{}`", text));
}

std::string ExpressionParser::expect_name() {
  if (!is_next_token(Token::Kind::Name) || is_keyword(peek_token().text)) throw_expected("a name");
  return take_token().text;
}

void ExpressionParser::throw_expected(std::string_view construct) const {
  throw_error(make_loc(peek_token().offset), "syntax", "expected {}", construct);
}

void ExpressionParser::throw_unsupported(std::size_t offset, std::string_view construct,
                                         std::string_view suggestion) const {
  throw_error(make_loc(offset), "unsupported-syntax", "a kernel cannot use {}; {}", construct, suggestion);
}

Node ExpressionParser::make_node(NodeKind kind, std::size_t offset, std::string text,
                                 std::vector<Node> children) const {
  Node result{kind, offset, std::move(text), std::move(children)};
  for (const Node& child : result.children) result.depth = std::max(result.depth, child.depth + 1);
  if (result.depth > limits::max_expression_depth) throw_too_deep(make_loc(offset));
  return result;
}

bool ExpressionParser::is_end_of_list() const {
  return is_next_token(Token::Kind::Newline) || is_next_token(")") || is_next_token("]") || is_next_token("=") ||
         is_next_token(";") || is_next_token("in");
}

Node ExpressionParser::parse_comma_separated(Node (ExpressionParser::*parse_item)()) {
  const std::size_t offset = peek_token().offset;
  std::vector<Node> items = make_node_list((this->*parse_item)());
  if (!is_next_token(",")) return std::move(items[0]);
  while (accept_token(",") && !is_end_of_list()) items.push_back((this->*parse_item)());
  return make_node(NodeKind::List, offset, "", std::move(items));
}

Node ExpressionParser::parse_starred() {
  const std::size_t offset = peek_token().offset;
  return accept_token("*") ? make_node(NodeKind::Starred, offset, "", make_node_list(parse_binary(1))) : parse_expr();
}

Node ExpressionParser::parse_expr() {
  const RecursionGuard recursion_guard(*this);
  Node value = parse_logical("or");
  if (is_next_token(":=")) throw_unsupported(peek_token().offset, "`:=`", "use a separate assignment statement");
  const std::size_t offset = peek_token().offset;
  if (!accept_token("if")) return value;
  Node condition = parse_logical("or");
  expect_token("else");
  return make_node(NodeKind::Conditional, offset, "",
                   make_node_list(std::move(condition), std::move(value), parse_expr()));
}

Node ExpressionParser::parse_logical(std::string_view keyword) {
  const auto parse_operand = [&] { return keyword == "or" ? parse_logical("and") : parse_negation(); };
  Node left = parse_operand();
  while (is_next_token(keyword)) {
    const Token& token = take_token();
    left = make_node(NodeKind::Logical, token.offset, token.text, make_node_list(std::move(left), parse_operand()));
  }
  return left;
}

Node ExpressionParser::parse_negation() {
  if (!is_next_token("not")) return parse_comparison();
  const RecursionGuard recursion_guard(*this);
  const std::size_t offset = take_token().offset;
  return make_node(NodeKind::Unary, offset, "not", make_node_list(parse_negation()));
}

Node ExpressionParser::parse_comparison() {
  static constexpr std::string_view symbols[] = {"<", "<=", ">", ">=", "==", "!=", "in", "is"};
  std::vector<Node> children = make_node_list(parse_binary(1));
  while ((is_next_token("not") && is_next_token("in", 1)) ||
         std::ranges::any_of(symbols, [&](auto symbol) { return is_next_token(symbol); })) {
    const Token& token = take_token();
    std::string symbol = token.text;
    if (symbol == "not" || (symbol == "is" && is_next_token("not"))) symbol += " " + take_token().text;
    children.push_back(make_node(NodeKind::Keyword, token.offset, symbol, make_node_list(parse_binary(1))));
    if (std::ssize(children) > limits::max_expression_depth) throw_too_deep(make_loc(token.offset));
  }
  if (children.size() == 1) return std::move(children[0]);
  const std::size_t offset = children[1].offset;
  return make_node(NodeKind::Compare, offset, "", std::move(children));
}

Node ExpressionParser::parse_binary(int min_precedence) {
  Node left = parse_unary();
  while (get_binary_precedence(peek_token()) >= min_precedence) {
    const Token& token = take_token();
    left = make_node(NodeKind::Binary, token.offset, token.text,
                     make_node_list(std::move(left), parse_binary(get_binary_precedence(token) + 1)));
  }
  return left;
}

Node ExpressionParser::parse_unary() {
  if (is_next_token("-") || is_next_token("+") || is_next_token("~")) {
    const RecursionGuard recursion_guard(*this);
    const Token& token = take_token();
    return make_node(NodeKind::Unary, token.offset, token.text, make_node_list(parse_unary()));
  }
  Node base = parse_postfix();
  if (!is_next_token("**")) return base;
  const RecursionGuard recursion_guard(*this);
  const std::size_t offset = take_token().offset;
  return make_node(NodeKind::Binary, offset, "**", make_node_list(std::move(base), parse_unary()));
}

Node ExpressionParser::parse_postfix() {
  Node value = parse_atom();
  for (;;) {
    const std::size_t offset = value.offset;
    if (accept_token(".")) {
      value = make_node(NodeKind::Attribute, offset, expect_name(), make_node_list(std::move(value)));
    } else if (accept_token("[")) {
      value = make_node(NodeKind::Subscript, offset, "",
                        make_node_list(std::move(value), parse_comma_separated(&ExpressionParser::parse_slice)));
      expect_token("]");
    } else if (accept_token("(")) {
      value = parse_call(std::move(value));
    } else {
      return value;
    }
  }
}

Node ExpressionParser::parse_call(Node callee) {
  const std::size_t offset = callee.offset;
  std::vector<Node> children = make_node_list(std::move(callee));
  while (!accept_token(")")) {
    if (is_next_token("**"))
      throw_unsupported(peek_token().offset, "`**` in a call", "pass each keyword argument explicitly");
    if (is_next_token(Token::Kind::Name) && is_next_token("=", 1)) {
      const Token& name = take_token();
      take_token();
      children.push_back(make_node(NodeKind::Keyword, name.offset, name.text, make_node_list(parse_expr())));
    } else {
      Node argument = parse_starred();
      children.push_back(is_next_token("for") ? parse_comprehension(std::move(argument)) : std::move(argument));
    }
    if (!is_next_token(")")) expect_token(",");
  }
  return make_node(NodeKind::Call, offset, "", std::move(children));
}

Node ExpressionParser::parse_slice() {
  const std::size_t offset = peek_token().offset;
  const auto parse_bound = [&] {
    return is_next_token(":") || is_next_token(",") || is_next_token("]") ? Node{.offset = offset} : parse_expr();
  };
  Node start = is_next_token(":") ? parse_bound() : parse_starred();
  if (!accept_token(":")) return start;
  Node stop = parse_bound();
  Node step = accept_token(":") ? parse_bound() : Node{.offset = offset};
  return make_node(NodeKind::Slice, offset, "", make_node_list(std::move(start), std::move(stop), std::move(step)));
}

Node ExpressionParser::parse_atom() {
  const std::size_t offset = peek_token().offset;
  if (is_next_token(Token::Kind::Number)) return parse_number();
  if (is_next_token(Token::Kind::String) || is_next_token(Token::Kind::FormatStart)) return parse_strings();
  if (accept_token("(")) return parse_bracketed(")");
  if (accept_token("[")) return parse_bracketed("]");
  if (accept_token("...")) return {NodeKind::Ellipsis, offset};
  if (accept_token("None")) return {NodeKind::None, offset};
  if (is_next_token("True") || is_next_token("False"))
    return {.kind = NodeKind::Bool, .offset = offset, .integer_value = take_token().text == "True" ? 1 : 0};
  if (is_next_token("{")) throw_unsupported(offset, "a dict or a set", "use a tuple or separate variables");
  if (is_next_token("lambda"))
    throw_unsupported(offset, "`lambda`", "define a function with `@kiln.jit` outside the kernel");
  if (is_next_token("yield") || is_next_token("await"))
    throw_unsupported(offset, "`" + peek_token().text + "`", "write results to an array");
  if (!is_next_token(Token::Kind::Name) || is_keyword(peek_token().text)) throw_expected("an expression");
  return {NodeKind::Name, offset, take_token().text};
}

Node ExpressionParser::parse_number() {
  const Token& token = take_token();
  std::string digits = token.text;
  std::erase(digits, '_');
  if ((digits.back() | 0x20) == 'j')
    throw_unsupported(token.offset, "complex numbers", "store the real and imaginary parts in separate variables");
  const std::size_t radix_index =
      digits.size() > 2 && digits[0] == '0' ? std::string_view("xob").find(static_cast<char>(digits[1] | 0x20)) : 3;
  const char* end = digits.data() + digits.size();
  Node result{NodeKind::Integer, token.offset};
  std::from_chars_result parse_result{};
  if (radix_index >= 3 && digits.find_first_of(".eE") != std::string::npos) {
    result.kind = NodeKind::Float;
    parse_result = std::from_chars(digits.data(), end, result.float_value);
    // Python rounds a literal outside the range of a double to zero or infinity.
    const bool is_underflow = digits.find('-') != std::string::npos;
    if (parse_result.ec == std::errc::result_out_of_range)
      result.float_value = is_underflow ? 0 : std::numeric_limits<double>::infinity();
  } else {
    constexpr int bases[] = {16, 8, 2};
    std::uint64_t value = 0;
    parse_result = std::from_chars(digits.data() + (radix_index < 3 ? 2 : 0), end, value,
                                   radix_index < 3 ? bases[radix_index] : 10);
    if (parse_result.ec == std::errc::result_out_of_range) {
      throw_error(make_loc(token.offset), "number-out-of-range",
                  "this integer does not fit in 64 bits; write it as a float");
    }
    result.integer_value = value;
  }
  if (parse_result.ptr != end) throw_error(make_loc(token.offset), "syntax", "`{}` is not a number", token.text);
  return result;
}

Node ExpressionParser::parse_strings() {
  const std::size_t offset = peek_token().offset;
  std::vector<Node> children = make_node_list(Node{NodeKind::String, offset});
  for (bool is_in_fstring = false;;) {
    if (is_next_token(Token::Kind::String)) {
      children.back().text += take_token().text;
    } else if (is_next_token(Token::Kind::FormatStart) || (is_in_fstring && is_next_token(Token::Kind::FormatEnd))) {
      is_in_fstring = take_token().kind == Token::Kind::FormatStart;
    } else if (is_in_fstring && accept_token("{")) {
      children.push_back(parse_expr_list());
      if (!accept_token("}")) throw_unsupported(peek_token().offset, "a format specification", "write `{value}` alone");
      children.push_back({NodeKind::String, offset});
    } else {
      return children.size() == 1 ? std::move(children[0])
                                  : make_node(NodeKind::Format, offset, "", std::move(children));
    }
  }
}

Node ExpressionParser::parse_bracketed(std::string_view closing_bracket) {
  const std::size_t offset = peek_token().offset - 1;
  std::vector<Node> items;
  while (!accept_token(closing_bracket)) {
    items.push_back(parse_starred());
    if (items.size() == 1 && (is_next_token("for") || (closing_bracket == ")" && is_next_token(closing_bracket)))) {
      Node value = is_next_token("for") ? parse_comprehension(std::move(items[0])) : std::move(items[0]);
      expect_token(closing_bracket);
      return value;
    }
    if (!is_next_token(closing_bracket)) expect_token(",");
  }
  Node list = make_node(NodeKind::List, offset, "", std::move(items));
  list.integer_value = closing_bracket == "]" ? 1 : 0;
  return list;
}

Node ExpressionParser::parse_comprehension(Node item) {
  const std::size_t offset = take_token().offset;
  std::vector<Node> children = make_node_list(std::move(item), parse_targets());
  expect_token("in");
  children.push_back(parse_logical("or"));
  if (accept_token("if")) children.push_back(parse_logical("or"));
  if (is_next_token("for"))
    throw_unsupported(peek_token().offset, "a second `for` in a comprehension", "use nested loops");
  return make_node(NodeKind::Comprehension, offset, "", std::move(children));
}

}  // namespace kiln::syntax
