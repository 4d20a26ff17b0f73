// Collects the statements of the function being built, and implements reads and writes of storage.
#pragma once

#include <map>
#include <set>
#include <unordered_map>

#include "frontend/semantics/check_aliases.h"
#include "frontend/semantics/value.h"

namespace kiln::frontend {

class Emitter {
 public:
  /// The source location of the construct being elaborated.
  SourceLoc loc;
  /// Returns whether an extent belongs to an argument and is 1 in the call being specialized.
  std::function<bool(const ir::Expr&)> is_unit_in_arguments = [](const ir::Expr&) { return false; };

  /// The extents of slices such as `i:i + 1`, which are 1 unless clamping makes the slice empty.
  std::set<ir::Expr, ir::ExprOrder> unit_slice_extents;

  bool uses_threads = false;
  /// The buffer that the kernel's `return` statements store to. Null if they return no value.
  ir::Buffer result_buffer;
  /// Pairs (written, read) of arguments that must not be the same view at launch.
  std::vector<std::pair<ir::Buffer, ir::Buffer>> disjoint_arguments;

  template <class... Values>
  [[noreturn]] void throw_error(std::string_view kind, fmt::format_string<Values...> format, Values&&... values) const {
    kiln::throw_error(loc, kind, format, std::forward<Values>(values)...);
  }

  void emit_stmt(ir::StmtKind stmt);
  void emit_stmt(const ir::Block& stmts) { append_block(block_, stmts); }
  /// Calls `body` and returns the statements that it emits, without adding them to the current block.
  ir::Block capture_block(const std::function<void()>& body);
  /// Counts one statement toward the limit on a kernel's size.
  void count_statement();

  /// Emits a placeholder for statements that are generated later, and returns the block to append them to.
  ir::Block& emit_placeholder();

  /// Returns the current position in the current block.
  [[nodiscard]] std::size_t get_checkpoint() const { return block_.size(); }
  /// Attaches `label` to the last statement, if any was emitted after `checkpoint`.
  void label_last_stmt(std::size_t checkpoint, const std::string& label);
  /// Copies `value` to a temporary at `checkpoint` if memory has been written since, to preserve evaluation order.
  void snapshot_at_checkpoint(std::size_t checkpoint, Value& value);

  /// Returns a literal or a variable that holds the current value of `value`.
  ir::Expr bind_to_variable(const ir::Expr& value, const std::string& name = "t");
  /// Like `bind_to_variable`, but returns a small expression that reads no memory unchanged.
  ir::Expr make_stable(const ir::Expr& value, const std::string& name = "t");
  /// Returns `expr` with each int64 variable whose id is at least `first_id` replaced by its definition, if
  /// `bind_to_variable` created it from an expression that reads no memory.
  [[nodiscard]] ir::Expr inline_definitions(const ir::Expr& expr, std::uint64_t first_id) const;
  /// Returns what `name` refers to after it is assigned `value`, emitting the definitions that this needs.
  Value bind_to_name(const Value& value, const std::string& name);

  /// Emits `assertion` as a run-time check, or throws CompileError if its condition is a constant false.
  void emit_check(ir::Assert assertion);
  /// Throws CompileError if a tile of `shape` has too many axes or elements.
  void check_tile_size(const ir::Shape& shape) const;
  void record_nonnegative(const ir::Expr& extent);
  /// Returns whether the int64 `value` is known to be non-negative.
  [[nodiscard]] bool is_nonnegative(const ir::Expr& value) const;

  /// Returns a view of the entire `tile`, which must already be declared.
  static View make_view(const ir::Var& tile);
  static View make_view(const ir::Buffer& buffer, const ir::Shape& shape);
  /// Returns a view of an entire argument or shared-memory array.
  View make_argument_view(const ir::Buffer& buffer, const ir::Shape& shape);
  /// Allocates a local tensor and returns a view of it.
  View allocate_tensor(const std::string& name, DType dtype, const ir::Shape& shape, bool is_zeroed,
                       const std::string& scope = "");
  /// Binds `tile`, which is a copy where NumPy would have a reference to `source`. See `CopiedReference`.
  ir::Var bind_reference(const ir::Expr& tile, const Value& source, const std::string& name, bool is_temporary);

  ir::Expr read_view(const View& view);
  /// Writes `value`, which must have the dtype of `view` and be a scalar or have its shape.
  void write_view(const View& view, const ir::Expr& value);
  /// Returns the buffer behind `view`, creating one for a tile. If `is_write`, checks that the view is writable.
  const ir::Buffer& get_buffer(const View& view, bool is_write);

  /// Emits the kernel's own `return value`. The result has the widest dtype of all returned values.
  void emit_result(const NumericValue& value);

  /// Returns the function body, with placeholders filled in, shared memory declared first, and tiles that need a
  /// buffer converted to local tensors.
  ir::Block finalize_body();

 private:
  void check_writable(const View& view) const;
  [[nodiscard]] ir::Block fill_placeholders(const ir::Block& block) const;

  ir::Block block_;
  int statement_count_ = 0;
  std::map<std::int64_t, ir::Block> placeholders_;
  std::vector<std::pair<ir::Block*, ir::Expr>> results_;
  std::vector<std::shared_ptr<Storage>> tiles_in_memory_;
  AliasFacts alias_facts_;
  std::unordered_map<const ir::ExprNode*, ir::Expr> nonnegative_exprs_;
  std::unordered_map<std::uint64_t, ir::Expr> index_definitions_;  ///< Keyed by variable id.
};

}  // namespace kiln::frontend
