// The syntax tree of the kernel language.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "support/number.h"

namespace kiln::syntax {

/// An expression. The comment on each kind lists its `children`.
struct Node {
  enum class Kind : std::uint8_t {
    Name,
    Integer,
    Float,
    Bool,
    String,
    None,
    Ellipsis,
    Format,         ///< The strings and values of an f-string.
    List,           ///< The items of a list or tuple; `integer_value` is 1 for a list.
    Attribute,      ///< The object; `text` is the name.
    Subscript,      ///< The object, the index.
    Slice,          ///< Start, stop, step; None where omitted.
    Call,           ///< The callee, then the arguments.
    Keyword,        ///< The value; `text` is the keyword.
    Starred,        ///< The value that is unpacked.
    Unary,          ///< The operand; `text` is the operator.
    Binary,         ///< The operands; `text` is the operator.
    Logical,        ///< The operands; `text` is "and" or "or".
    Compare,        ///< The first operand, then a Keyword for each operator and operand.
    Conditional,    ///< Condition, true value, false value.
    Comprehension,  ///< Item, target, iterable, and an optional condition.
  };
  Kind kind = Kind::None;
  std::size_t offset = 0;
  std::string text;
  std::vector<Node> children;
  WideInt integer_value = 0;
  double float_value = 0;
  int depth = 1;
};

struct Statement;
using Suite = std::vector<Statement>;

/// A statement. The comment on each kind lists its `parts`.
struct Statement {
  enum class Kind : std::uint8_t {
    Expression,  ///< The expression.
    Assign,      ///< The targets, then the value.
    Update,      ///< Target, value; `text` is the operator without its `=`.
    Declare,     ///< Name, annotation, and an optional value.
    For,         ///< Target, iterable.
    While,       ///< The condition.
    If,          ///< The condition.
    Break,
    Continue,
    Pass,
    Return,  ///< The value.
    Assert,  ///< Condition, message.
  };
  Kind kind;
  std::size_t offset;
  std::vector<Node> parts;
  std::string text;
  Suite body, else_body;
  std::string label;
};

struct Parameter {
  std::string name;
  std::size_t offset;
  bool is_keyword_only;
  std::optional<Node> annotation, default_value;
};

struct Function {
  std::string name;
  std::size_t offset;
  std::vector<Node> decorators;
  std::vector<Parameter> parameters;
  Suite body;
};

/// Binds `name` to the dotted `path`.
struct Import {
  std::string name, path;
};

}  // namespace kiln::syntax
