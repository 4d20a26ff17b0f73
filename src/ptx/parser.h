// Parses the text of one `asm` statement. In that text, `#3` stands for the statement's fourth operand.
#pragma once

#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace kiln::ptx {

/// PTX that is malformed or that the CPU cannot run. The caller adds the location.
struct PtxError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Operand {
  enum class Kind : std::uint8_t {
    Argument,  ///< `#3`, with its index in `integer`.
    Name,      ///< A register, a special register, a label, or the sink `_`.
    Integer,
    Float,
    Sum,      ///< `a + 16`
    Not,      ///< `!p`
    Pair,     ///< `d|p`
    Vector,   ///< `{a, b}`
    Address,  ///< `[a + 16]` or `[map, {x, y}]`
  };

  Kind kind;
  std::vector<Operand> elements;
  std::string name;
  std::int64_t integer = 0;
  double real = 0;

  [[nodiscard]] bool is_sink() const { return kind == Kind::Name && name == "_"; }
};

struct Statement {
  enum class Kind : std::uint8_t { Instruction, Label, Declaration, BeginScope, EndScope };

  Kind kind;
  std::string name;  ///< An opcode with its modifiers, a label, or the types of a declaration: "ld.global.f32", ".b32".
  std::optional<Operand> guard;
  std::vector<Operand> operands;  ///< For a declaration, the names of its registers.
};

/// Throws PtxError for a syntax error.
std::vector<Statement> parse_statements(std::string_view text);

}  // namespace kiln::ptx
