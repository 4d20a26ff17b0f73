#include "frontend/syntax/lexer.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "support/stated_limits.h"

namespace kiln::syntax {
namespace {

using TokenKind = Token::Kind;

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || (c & 0x80) != 0; }

void append_utf8(std::string& text, std::uint32_t code_point) {
  const int continuation_count = static_cast<int>(code_point >= 0x80) + static_cast<int>(code_point >= 0x800) +
                                 static_cast<int>(code_point >= 0x10000);
  constexpr unsigned leading_bytes[] = {0x00, 0xC0, 0xE0, 0xF0};
  text += static_cast<char>(leading_bytes[continuation_count] | (code_point >> (6 * continuation_count)));
  for (int i = continuation_count - 1; i >= 0; --i) text += static_cast<char>(0x80 | ((code_point >> (6 * i)) & 0x3F));
}

class Lexer {
 public:
  explicit Lexer(const std::shared_ptr<const SourceFile>& file) : file_(file), text_(file->text) {}

  std::vector<Token> lex_file() {
    while (position_ < text_.size()) lex_logical_line();
    for (; indents_.size() > 1; indents_.pop_back()) add_token(TokenKind::Dedent, "", position_);
    add_token(TokenKind::End, "", position_ == 0 ? 0 : position_ - 1);
    return std::move(tokens_);
  }

 private:
  [[noreturn]] void throw_syntax_error(std::size_t offset, std::string_view message,
                                       std::string_view kind = "syntax") const {
    throw_error({file_, offset}, kind, "{}", message);
  }

  [[nodiscard]] char peek_char(std::size_t lookahead = 0) const {
    return position_ + lookahead < text_.size() ? text_[position_ + lookahead] : '\0';
  }
  [[nodiscard]] bool is_next_text(std::string_view word) const { return text_.substr(position_).starts_with(word); }

  void add_token(TokenKind kind, std::string_view text, std::size_t offset) {
    tokens_.push_back({kind, std::string(text), offset, {}});
  }

  std::string_view take_word() {
    const std::size_t start = position_;
    while (is_letter(peek_char()) || is_digit(peek_char())) ++position_;
    return text_.substr(start, position_ - start);
  }

  void skip_spaces() { position_ = text_.find_first_not_of(" \t\f", position_); }

  void lex_comment() {
    if (is_next_text("#!")) {
      position_ += 2;
      skip_spaces();
      if (is_next_text("label:")) {
        position_ += 6;
        skip_spaces();
        label_ = take_word();
      }
    }
    position_ = text_.find('\n', position_);
  }

  void lex_logical_line() {
    int column = 0;
    for (; peek_char() == ' ' || peek_char() == '\t' || peek_char() == '\f'; ++position_) {
      column = peek_char() == '\t' ? ((column / 8) + 1) * 8 : column + 1;
      if (peek_char() == '\f') column = 0;
    }
    if (peek_char() == '#') lex_comment();
    if (peek_char() != '\n') {
      update_indentation(column);
      const std::size_t first_token_index = tokens_.size();
      std::string label = std::exchange(label_, {});
      lex_until('\n', position_, 0);
      add_token(TokenKind::Newline, "", position_);
      tokens_[first_token_index].label = std::move(label);
    }
    ++position_;
  }

  void update_indentation(int column) {
    if (indents_.empty()) indents_.push_back(column);
    if (column > indents_.back()) {
      indents_.push_back(column);
      add_token(TokenKind::Indent, "", position_);
    }
    for (; indents_.size() > 1 && column < indents_.back(); indents_.pop_back())
      add_token(TokenKind::Dedent, "", position_);
    if (column != indents_.back()) throw_syntax_error(position_, "this line's indentation matches no enclosing block");
  }

  /// Emits tokens up to `closing_char`, which matches the bracket at `opening_offset`.
  void lex_until(char closing_char, std::size_t opening_offset, int depth) {
    if (depth > limits::max_nesting_depth) {
      throw_syntax_error(opening_offset,
                         fmt::format("brackets are nested more than {} deep; assign subexpressions to variables",
                                     limits::max_nesting_depth),
                         "nesting-too-deep");
    }
    while (peek_char() != closing_char) {
      if (position_ >= text_.size())
        throw_syntax_error(opening_offset, depth > 0 ? "this bracket is never closed" : "unexpected end of file");
      const char c = peek_char();
      if (c == ' ' || c == '\t' || c == '\f' || c == '\n') {
        ++position_;
      } else if (is_next_text("\\\n")) {
        position_ += 2;
      } else if (c == '#') {
        lex_comment();
      } else if (const auto bracket_index = std::string_view("([{").find(c); bracket_index != std::string_view::npos) {
        lex_bracketed(")]}"[bracket_index], depth);
      } else {
        lex_token(depth);
      }
    }
  }

  void lex_bracketed(char closing_char, int depth) {
    const std::size_t opening_offset = position_++;
    add_token(TokenKind::Operator, text_.substr(opening_offset, 1), opening_offset);
    lex_until(closing_char, opening_offset, depth + 1);
    add_token(TokenKind::Operator, text_.substr(position_, 1), position_);
    ++position_;
  }

  void lex_token(int depth) {
    const std::size_t start = position_;
    if (is_digit(peek_char()) || (peek_char() == '.' && is_digit(peek_char(1)))) {
      lex_number();
      return;
    }
    const std::string_view word = take_word();
    if ((peek_char() == '"' || peek_char() == '\'') && word.size() <= 2 &&
        word.find_first_not_of("rRbBuUfF") == std::string_view::npos) {
      lex_string(start, word, depth);
    } else if (!word.empty()) {
      add_token(TokenKind::Name, word, start);
    } else {
      lex_operator();
    }
  }

  void lex_operator() {
    static constexpr std::string_view multi_char_operators[] = {"**=", "//=", "<<=", ">>=", "...", "**", "//", "<<",
                                                                ">>",  "<=",  ">=",  "==",  "!=",  "->", ":=", "+=",
                                                                "-=",  "*=",  "/=",  "%=",  "&=",  "|=", "^=", "@="};
    const auto* it =
        std::ranges::find_if(multi_char_operators, [&](std::string_view symbol) { return is_next_text(symbol); });
    const std::string_view symbol = it != std::end(multi_char_operators) ? *it : text_.substr(position_, 1);
    if (symbol.find_first_of("+-*/%&|^~<>=@.,:;!") == std::string_view::npos) {
      throw_syntax_error(position_, peek_char() > ' '
                                        ? fmt::format("unexpected `{}`", symbol)
                                        : "unexpected control character; kernel source must be UTF-8 text");
    }
    add_token(TokenKind::Operator, symbol, position_);
    position_ += symbol.size();
  }

  void lex_number() {
    const std::size_t start = position_;
    const bool is_hexadecimal = is_next_text("0x") || is_next_text("0X");
    for (;;) {
      take_word();
      const bool is_in_exponent = position_ > start && !is_hexadecimal && (text_[position_ - 1] | 0x20) == 'e';
      if (peek_char() != '.' && (!is_in_exponent || (peek_char() != '+' && peek_char() != '-'))) break;
      ++position_;
    }
    add_token(TokenKind::Number, text_.substr(start, position_ - start), start);
  }

  void lex_string(std::size_t start, std::string_view prefix, int depth) {
    const bool is_raw = prefix.find_first_of("rR") != std::string_view::npos;
    const bool is_fstring = prefix.find_first_of("fF") != std::string_view::npos;
    const std::string quotes(peek_char(1) == peek_char() && peek_char(2) == peek_char() ? 3 : 1, peek_char());
    position_ += quotes.size();
    if (is_fstring) add_token(TokenKind::FormatStart, "", start);
    std::string value;
    while (!is_next_text(quotes)) {
      if (position_ >= text_.size() || (peek_char() == '\n' && quotes.size() == 1))
        throw_syntax_error(start, "this string is never closed");
      if (peek_char() == '\\') {
        lex_escape_sequence(value, is_raw);
      } else if (is_fstring && peek_char() == '{' && peek_char(1) != '{') {
        add_token(TokenKind::String, std::exchange(value, {}), start);
        lex_bracketed('}', depth);
      } else {
        value += peek_char();
        position_ += is_fstring && (is_next_text("{{") || is_next_text("}}")) ? 2 : 1;
      }
    }
    position_ += quotes.size();
    add_token(TokenKind::String, value, start);
    if (is_fstring) add_token(TokenKind::FormatEnd, "", position_);
  }

  void lex_escape_sequence(std::string& value, bool is_raw) {
    const char letter = peek_char(1);
    const auto simple_escape_index = std::string_view("ntrabfv\\'\"").find(letter);
    const auto numeric_escape_index = std::string_view("xuU").find(letter);
    const bool is_octal = letter >= '0' && letter <= '7';
    if (!is_raw && (is_octal || numeric_escape_index != std::string_view::npos)) {
      const std::string_view digits =
          text_.substr(position_ + (is_octal ? 1 : 2), is_octal ? 3 : 2U << numeric_escape_index);
      std::uint32_t code_point = 0;
      const char* end = std::from_chars(digits.begin(), digits.end(), code_point, is_octal ? 8 : 16).ptr;
      if ((!is_octal && end != digits.end()) || code_point > 0x10FFFF)
        throw_syntax_error(position_, "invalid escape sequence");
      append_utf8(value, code_point);
      position_ = end - text_.data();
      return;
    }
    if (!is_raw && simple_escape_index != std::string_view::npos) {
      value += "\n\t\r\a\b\f\v\\'\""[simple_escape_index];
    } else if (is_raw || letter != '\n') {
      value += {'\\', letter};
    }
    position_ += 2;
  }

  std::shared_ptr<const SourceFile> file_;
  std::string_view text_;
  std::size_t position_ = 0;
  std::vector<int> indents_;
  std::string label_;
  std::vector<Token> tokens_;
};

}  // namespace

std::shared_ptr<const SourceFile> make_source_file(SourceText source) {
  if (source.text.starts_with("\xFF\xFE") || source.text.starts_with("\xFE\xFF"))
    throw_error({}, "syntax", "{} is in UTF-16; save it as UTF-8", source.file);
  std::string text;
  char previous_char = '\0';
  for (const char c : std::string_view(source.text).substr(source.text.starts_with("\xEF\xBB\xBF") ? 3 : 0)) {
    if (c != '\n' || previous_char != '\r') text += c == '\r' ? '\n' : c;
    previous_char = c;
  }
  if (!text.ends_with('\n')) text += '\n';
  return std::make_shared<const SourceFile>(SourceFile{std::move(source.file), std::move(text), source.first_line});
}

std::vector<Token> tokenize_file(const std::shared_ptr<const SourceFile>& file) { return Lexer(file).lex_file(); }

}  // namespace kiln::syntax
