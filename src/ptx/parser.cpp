#include "ptx/parser.h"

#include <fmt/format.h>
#include <llvm/ADT/StringExtras.h>

#include <bit>

namespace kiln::ptx {
namespace {

class Parser {
 public:
  explicit Parser(llvm::StringRef text) : text_(text) {}

  std::vector<Statement> parse_all() {
    std::vector<Statement> statements;
    while (skip_space(), !text_.empty()) {
      if (accept("{")) {
        statements.push_back({Statement::Kind::BeginScope});
      } else if (accept("}")) {
        statements.push_back({Statement::Kind::EndScope});
      } else if (accept(".pragma")) {
        text_ = text_.split(';').second;
      } else if (accept(".reg")) {
        statements.push_back(parse_declaration());
      } else if (!accept(";")) {
        statements.push_back(parse_instruction_or_label());
      }
    }
    return statements;
  }

 private:
  using Kind = Operand::Kind;

  static constexpr int max_depth = 32;
  static constexpr std::int64_t max_register_count = 1 << 12;

  [[noreturn]] void throw_expected(std::string_view expected) const {
    throw PtxError(
        fmt::format("expected {} in PTX, but found `{}`", expected, text_.split('\n').first.take_front(20).str()));
  }

  void skip_space() {
    while ((text_ = text_.ltrim()).starts_with("//") || text_.starts_with("/*"))
      text_ = text_.split(text_[1] == '/' ? "\n" : "*/").second;
  }

  bool accept(llvm::StringRef token) { return skip_space(), text_.consume_front(token); }

  void expect(llvm::StringRef token) {
    if (!accept(token)) throw_expected(fmt::format("`{}`", token.str()));
  }

  /// Reads a name, a number, or an opcode with modifiers such as "shared::cta".
  std::string read_word() {
    skip_space();
    std::size_t length = 0;
    while (length < text_.size() && (llvm::isAlnum(text_[length]) || llvm::StringRef("_$%.").contains(text_[length])))
      length += text_.substr(length + 1).starts_with("::") ? 3 : 1;
    if (length == 0) throw_expected("a name");
    std::string word = text_.take_front(length).str();
    text_ = text_.substr(length);
    return word;
  }

  std::string read_modifiers() {
    std::string modifiers;
    while (skip_space(), text_.starts_with(".")) modifiers += read_word();
    return modifiers;
  }

  [[nodiscard]] bool is_statement_end() { return skip_space(), text_.empty() || text_[0] == ';' || text_[0] == '}'; }

  Statement parse_declaration() {
    Statement declaration{Statement::Kind::Declaration, read_modifiers()};
    do {
      const std::string name = read_word();
      if (!accept("<")) {
        declaration.operands.push_back({Kind::Name, {}, name});
        continue;
      }
      const std::int64_t count = parse_primary().integer;
      if (count > max_register_count) throw_expected(fmt::format("at most {} registers", max_register_count));
      for (std::int64_t i = 0; i < count; ++i)
        declaration.operands.push_back({Kind::Name, {}, name + std::to_string(i)});
      expect(">");
    } while (accept(","));
    return declaration;
  }

  Statement parse_instruction_or_label() {
    Statement statement{Statement::Kind::Instruction};
    if (accept("@")) statement.guard = parse_primary();
    statement.name = read_word();
    if (accept(":")) return {Statement::Kind::Label, statement.name};
    statement.name += read_modifiers();
    if (!is_statement_end()) statement.operands = parse_list();
    if (!is_statement_end()) throw_expected("`;`");
    return statement;
  }

  std::vector<Operand> parse_list() {
    std::vector<Operand> operands;
    do {
      Operand operand = parse_expression();
      operands.push_back(accept("|") ? Operand{Kind::Pair, {operand, parse_primary()}} : std::move(operand));
    } while (accept(","));
    return operands;
  }

  /// Parses operators from `level` on, in ascending precedence. Only an addition may have a register as an operand.
  Operand parse_expression(std::size_t level = 0) {
    static const std::vector<std::vector<llvm::StringRef>> operators{{"<<"}, {"+", "-"}, {"*", "/"}};
    if (level == operators.size()) return parse_primary();
    Operand lhs = parse_expression(level + 1);
    for (int count = 0;; ++count) {
      const auto symbol = llvm::find_if(operators[level], [&](llvm::StringRef token) { return accept(token); });
      if (symbol == operators[level].end()) return lhs;
      if (count == max_depth) throw_expected("a shorter expression");
      lhs = combine_operands(symbol->front(), lhs, parse_expression(level + 1));
    }
  }

  [[nodiscard]] Operand combine_operands(char symbol, const Operand& lhs, Operand rhs) const {
    if (symbol == '-') rhs = negate_operand(rhs);
    const bool is_sum = symbol == '+' || symbol == '-';
    if (lhs.kind != Kind::Integer || rhs.kind != Kind::Integer) {
      if (!is_sum) throw_expected("a constant expression");
      return {Kind::Sum, {lhs, rhs}};
    }
    const std::uint64_t a = lhs.integer;
    if (symbol == '/' && rhs.integer <= 0) throw_expected("a positive divisor");
    const std::uint64_t value = is_sum          ? a + rhs.integer
                                : symbol == '*' ? a * rhs.integer
                                : symbol == '/' ? lhs.integer / rhs.integer
                                                : a << (rhs.integer & 63);
    return {.kind = Kind::Integer, .integer = static_cast<std::int64_t>(value)};
  }

  [[nodiscard]] Operand negate_operand(Operand operand) const {
    if (operand.kind != Kind::Integer && operand.kind != Kind::Float) throw_expected("a constant after `-`");
    operand.integer = static_cast<std::int64_t>(-static_cast<std::uint64_t>(operand.integer));
    operand.real = -operand.real;
    return operand;
  }

  Operand parse_primary() {
    if (++depth_ > max_depth) throw_expected("less nesting");
    Operand operand = parse_unnested_primary();
    --depth_;
    return operand;
  }

  Operand parse_unnested_primary() {
    if (accept("!")) return {Kind::Not, {parse_primary()}};
    if (accept("-")) return negate_operand(parse_primary());
    if (accept("#")) return {.kind = Kind::Argument, .integer = parse_primary().integer};
    if (accept("(")) return close_with(parse_expression(), ")");
    if (accept("{")) return close_with({Kind::Vector, parse_list()}, "}");
    if (accept("[")) return close_with({Kind::Address, parse_list()}, "]");
    std::string word = read_word();
    if (!llvm::isDigit(word[0])) return {Kind::Name, {}, word};
    if (word.ends_with('e') && word.find('.') != std::string::npos)
      word += accept("-") ? "-" + read_word() : (accept("+"), read_word());
    return parse_number(word);
  }

  Operand close_with(Operand operand, llvm::StringRef token) {
    expect(token);
    return operand;
  }

  static Operand parse_number(llvm::StringRef word) {
    std::uint64_t bits = 0;
    double real = 0;
    if (word.starts_with_insensitive("0f") && !word.drop_front(2).getAsInteger(16, bits))
      return {.kind = Kind::Float, .real = std::bit_cast<float>(static_cast<std::uint32_t>(bits))};
    if (word.starts_with_insensitive("0d") && !word.drop_front(2).getAsInteger(16, bits))
      return {.kind = Kind::Float, .real = std::bit_cast<double>(bits)};
    if (!word.rtrim("uU").getAsInteger(0, bits))
      return {.kind = Kind::Integer, .integer = static_cast<std::int64_t>(bits)};
    if (!word.getAsDouble(real)) return {.kind = Kind::Float, .real = real};
    throw PtxError(fmt::format("`{}` is not a PTX number", word.str()));
  }

  llvm::StringRef text_;
  int depth_ = 0;
};

}  // namespace

std::vector<Statement> parse_statements(std::string_view text) { return Parser(text).parse_all(); }

}  // namespace kiln::ptx
