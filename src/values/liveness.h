// Liveness analysis: the definition and uses of each value, and the writes to each buffer.
//
// Instructions are numbered in program order, so a region is an interval of positions. A query walks outwards through
// the regions around a point, and takes time in proportion to their depth.
#pragma once

#include <deque>
#include <unordered_map>

#include "ir/effects.h"
#include "values/form.h"

namespace kiln::values {

/// A region's interval of positions.
struct Scope {
  const Scope* parent = nullptr;       ///< Null for the function's body.
  const Instruction* owner = nullptr;  ///< The loop or branch.
  int begin = 0, end = 0;
  int owner_end = 0;  ///< The last position of all the owner's regions.
  int depth = 0, loop_depth = 0;
  bool ends_in_jump = false;

  [[nodiscard]] bool is_loop_body() const { return parent != nullptr && loop_depth > parent->loop_depth; }
};

struct ProgramPoint {
  const Scope* scope;
  int position;
};

struct ValueInfo {
  ir::Var value;
  ProgramPoint definition;
  const Instruction* instruction;  ///< The defining instruction. Null for a parameter.
  std::vector<ProgramPoint> uses;  ///< In program order, with one entry per occurrence.
  bool is_transferred = false;     ///< It is an operand of an exit, or the initial value of a loop.

  [[nodiscard]] const Define* as_define() const {
    return instruction != nullptr ? std::get_if<Define>(&instruction->kind) : nullptr;
  }
};

class Liveness {
 public:
  /// Analyzes `function`, which must outlive this object.
  explicit Liveness(const Function& function);

  [[nodiscard]] const ValueInfo& get_info(const ir::Expr& value) const { return *info_by_value_.at(value.get()); }
  /// Returns all values in definition order.
  [[nodiscard]] const std::deque<ValueInfo>& get_values() const { return values_; }

  /// Returns whether `value` may be read after `point` without being redefined.
  [[nodiscard]] static bool is_live_after(const ValueInfo& value, ProgramPoint point);
  /// Returns a position at and after which `value` is not live.
  [[nodiscard]] static int find_live_range_end(const ValueInfo& value);
  /// Returns whether one of `buffers` may be written between the definition of `value` and one of its uses.
  [[nodiscard]] bool is_written_while_live(const ir::StorageSet& buffers, const ValueInfo& value) const;

  /// Keeps `subexpr` of the definition of `user` (a value, or a buffer's extents) live until each use of `user`.
  void extend_live_range(const ir::Expr& subexpr, const ValueInfo& user);

 private:
  void define_value(const ir::Var& value, const Scope& scope, const Instruction* instruction);
  void add_uses(const ir::Expr& expr, const Scope& scope);
  void add_buffer_uses(const ir::Buffer& buffer, const Scope& scope);
  void add_transfer(const ir::Var& operand, const Scope& scope);
  Scope& open_scope(const Scope& parent, const Instruction& owner);
  void visit_region(const Region& region, Scope& scope);
  void visit_instruction(const Define& node, const Instruction& instruction, const Scope& scope);
  void visit_instruction(const Effect& node, const Instruction& instruction, const Scope& scope);
  void visit_instruction(const Loop& node, const Instruction& instruction, const Scope& scope);
  void visit_instruction(const Branch& node, const Instruction& instruction, const Scope& scope);

  int position_ = 0;
  std::deque<Scope> scopes_;
  std::deque<ValueInfo> values_;
  std::unordered_map<ir::StorageId, ValueInfo*> info_by_value_;
  std::unordered_map<ir::Buffer, const ir::Shape*> buffer_shapes_;
  std::unordered_map<ir::StorageId, std::vector<int>> write_positions_;
};

}  // namespace kiln::values
