// At a control-flow merge point, a name with different incoming values becomes a variable that each path assigns.
#pragma once

#include "frontend/semantics/arithmetic.h"

namespace kiln::frontend {

/// The assignments on one path into a merge point. They form a parallel copy, so each source is a temporary.
using Moves = std::vector<ir::Assign>;

/// The storage of one merged name. `add_incoming` widens its type for each path, and then it is declared.
class MergeVariable {
 public:
  /// Variables and buffers with an id of at least `first_inner_id` are local to the statement, and out of scope after
  /// it.
  MergeVariable(const std::string& name, std::uint64_t first_inner_id)
      : name_(name.ends_with('?') ? name.substr(0, name.size() - 1) + "_is_bound" : name),
        first_inner_id_(first_inner_id) {}

  /// Widens the type for `value` and returns whether it changed. Throws CompileError if there is no common type.
  bool add_incoming(const Emitter& out, const Value& value);
  /// Adds a path on which the name is unbound, and therefore cannot be read.
  void add_unbound_incoming(const Emitter& out);
  /// Forces a number into a variable, even if all incoming values so far are equal.
  void mark_loop_carried(const Emitter& out);

  /// Emits the variables, set to `initial_value` if it is not null and else to zero. Returns the name's new value.
  Value emit_declaration(Emitter& out, const Value* initial_value);
  void append_moves(Emitter& out, const Value& value, Moves& moves) const;

  /// Returns a value of the merged type, if that is a strongly typed scalar or a tile with a static shape.
  [[nodiscard]] std::optional<Value> get_prototype() const;

 private:
  enum class Kind : std::uint8_t {
    Empty,
    Invariant,    ///< The same value on all paths.
    Number,       ///< A scalar or a tile, in a variable.
    StridedView,  ///< Views of one storage. The scalar operands of the strided slice are merged as parts.
    List,
  };

  [[nodiscard]] bool uses_inner_variable(const ir::Expr& expr) const;
  [[nodiscard]] bool outlives_statement(const Value& value) const;
  [[noreturn]] void reject_type_change(const Emitter& out, const Value& value) const;
  void generalize_kind(const Emitter& out, const Value& other_value);
  [[nodiscard]] ScalarType promote_weak_type(const Emitter& out, ScalarType weak_type, ScalarType incoming_type) const;
  bool add_incoming_number(const Emitter& out, const Value& value);
  bool add_incoming_parts(const Emitter& out, const Value& value);
  [[nodiscard]] bool has_exact_part() const { return may_be_infinite_ && has_exact_values_; }
  /// Converts `value` and returns the sources for `var_` and for `exact_var_`. The second is null if there is none.
  [[nodiscard]] std::pair<ir::Expr, ir::Expr> bind_converted(Emitter& out, const Value& value) const;

  std::string name_;
  std::uint64_t first_inner_id_;
  Kind kind_ = Kind::Empty;
  Value first_value_;
  ScalarType type_{};
  ir::Shape shape_;
  ir::Var var_;
  std::vector<MergeVariable> parts_;
  // See frontend/semantics/infinite_start.h.
  bool may_be_infinite_ = false, has_exact_values_ = true;
  ir::Var exact_var_;
  bool is_carried_ = false;  ///< Whether the name is loop-carried.
};

}  // namespace kiln::frontend
