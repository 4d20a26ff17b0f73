#include "frontend/syntax/binding_summary.h"

#include <algorithm>

namespace kiln::syntax {
namespace {

using TokenKind = Token::Kind;

bool matches_any(const Token& token, std::initializer_list<std::string_view> texts) {
  return (token.kind == TokenKind::Name || token.kind == TokenKind::Operator) &&
         std::ranges::count(texts, token.text) > 0;
}

/// Adds the names on `line` to `summary`. The last token of `line` is its terminator.
void summarize_line(std::span<const Token> line, BindingSummary& summary) {
  std::set<std::string> targets;
  std::vector<bool> open_trailers;  // For each open bracket, whether it is a call's or a subscript's.
  std::set<std::string>* binding_set = nullptr;
  for (std::size_t i = 0; i + 1 < line.size(); ++i) {
    const Token& token = line[i];
    const Token& previous_token = line[i > 0 ? i - 1 : line.size() - 1];
    if (matches_any(token, {"(", "[", "{"}))
      open_trailers.push_back(previous_token.kind == TokenKind::Name || matches_any(previous_token, {")", "]"}));
    if (matches_any(token, {")", "]", "}"}) && !open_trailers.empty()) open_trailers.pop_back();
    summary.has_brackets |= matches_any(token, {"[", "list"});
    summary.is_kernel |= matches_any(token, {"jit"}) && matches_any(line[0], {"@"});
    summary.binds_any_name |= matches_any(token, {"globals", "exec"}) ||
                              (matches_any(token, {"*"}) && matches_any(previous_token, {"import"}));
    if (matches_any(token, {"in", ";"}) || (matches_any(token, {":"}) && open_trailers.empty())) binding_set = nullptr;
    if (matches_any(token, {":"}) && open_trailers.empty() && matches_any(line[0], {"if", "elif", "while", "with"}))
      targets.clear();
    if (token.kind == TokenKind::Name && !matches_any(previous_token, {"."})) {
      summary.mentioned_names.insert(token.text);
      if (binding_set != nullptr) binding_set->insert(token.text);
      if (matches_any(line[i + 1], {":="}) || matches_any(previous_token, {"def", "class"}))
        summary.bound_names.insert(token.text);
      if (open_trailers.empty() || !open_trailers.back()) {
        if (!matches_any(line[i + 1], {".", "[", "("})) targets.insert(token.text);
      }
    }
    if (matches_any(token, {"for", "as", "import", "del", "case"}) && open_trailers.empty())
      binding_set = &summary.bound_names;
    if (matches_any(token, {"global"})) binding_set = &summary.global_names;
    const bool is_assignment =
        token.kind == TokenKind::Operator && token.text.ends_with('=') && !matches_any(token, {"==", "!=", "<=", ">="});
    if (is_assignment && open_trailers.empty()) summary.bound_names.merge(targets);
  }
}

}  // namespace

BindingSummary summarize_bindings(std::span<const Token> tokens) {
  BindingSummary summary;
  std::size_t& token_index = summary.token_count;
  const auto take_line = [&] {
    const std::size_t line_start = token_index;
    while (tokens[token_index].kind != TokenKind::Newline && tokens[token_index].kind != TokenKind::End) ++token_index;
    summarize_line(tokens.subspan(line_start, token_index + 1 - line_start), summary);
    if (tokens[token_index].kind == TokenKind::Newline) ++token_index;
  };
  while (matches_any(tokens[token_index], {"@"})) take_line();
  const std::size_t header_index = token_index;
  const bool is_kernel = summary.is_kernel;
  int depth = 0;
  do {
    take_line();
    for (; tokens[token_index].kind == TokenKind::Indent || tokens[token_index].kind == TokenKind::Dedent;
         ++token_index)
      depth += tokens[token_index].kind == TokenKind::Indent ? 1 : -1;
  } while (depth > 0 && tokens[token_index].kind != TokenKind::End);
  summary.is_definition = matches_any(tokens[header_index], {"def", "class"});
  summary.is_kernel = is_kernel && summary.is_definition;
  if (summary.is_definition) summary.bound_names = {tokens[header_index + 1].text};
  return summary;
}

}  // namespace kiln::syntax
