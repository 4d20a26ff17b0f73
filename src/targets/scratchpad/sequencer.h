// Interprets the scalar part of a lowered program, which unrolls the rest into instructions with concrete addresses.
#pragma once

#include "targets/scratchpad/buffer_plan.h"
#include "targets/scratchpad/stream.h"

namespace kiln::scratchpad {

/// The current location and layout of a buffer.
struct TensorDescriptor {
  int memory_index = global_memory;
  std::int64_t address = 0;
  bool is_contended = true;  ///< If false, its accesses need no flags.
  int rank = 0;
  std::array<std::int64_t, max_rank> shape{}, strides{};  ///< Strides are in bytes.

  /// Returns the byte range from the lowest element to the highest.
  [[nodiscard]] MemoryAccess get_access_range(DType dtype, bool is_write) const;
};

class Sequencer {
 public:
  /// `workspace` is the address of the plan's global memory. The caller binds array arguments with `bind_array`.
  Sequencer(const ir::Function& function, const BufferPlan& plan, const Grid& grid, Arguments arguments,
            std::int64_t workspace, Host& launch_host);
  virtual ~Sequencer() = default;

  void bind_array(const ir::ArrayParam& array, const TensorDescriptor& tensor);
  /// Runs every `step`-th block of the grid, starting at `first_block`.
  void run_blocks(std::int64_t first_block, std::int64_t step);

 protected:
  /// Issues `stmt` and returns true, or returns false if `stmt` is not an instruction.
  virtual bool try_issue(const ir::Stmt& stmt) = 0;
  /// Returns the host address of an `element` that the issuer itself reads or writes.
  virtual void* access_element(const TensorDescriptor& tensor, const MemoryAccess& element) = 0;
  /// Runs the pending instructions. Called before any output or error, so that their errors are reported first.
  virtual void flush_pending() {}

  Number evaluate_expr(const ir::Expr& expr);
  std::int64_t evaluate_integer(const ir::Expr& expr) { return evaluate_expr(expr).bits; }
  [[nodiscard]] const TensorDescriptor& get_tensor(const ir::Buffer& buffer) const { return tensors_.at(buffer.get()); }
  void check_index(const ir::Access& access, int axis, std::int64_t subscript);

  Host& host;
  std::int64_t operation_count = 0;  ///< The scalar operations since the last reset.

 private:
  using ExitKind = std::optional<ir::Jump>;

  ExitKind run_block(const ir::Block& block);
  ExitKind run_stmt(const ir::Stmt& stmt);
  ExitKind run_loop(const ir::For& loop);
  void bind_local_buffer(const ir::Buffer& buffer, const ir::Shape& shape, const SourceLoc& loc);
  void run_atomic(const ir::Atomic& atomic);
  /// Returns the host address of the element of `access`, or null if it is masked off.
  void* resolve_access(const ir::Access& access, bool is_write);
  std::string format_message(const ir::Message& message);

  const ir::Function& function_;
  const BufferPlan& plan_;
  const Grid& grid_;
  std::int64_t workspace_;
  Extents block_{};
  std::int64_t executed_block_count_ = 0;
  std::unordered_map<const ir::ExprNode*, Number> values_;
  std::unordered_map<ir::StorageId, TensorDescriptor> tensors_;
  std::unordered_map<const ir::For*, std::int64_t> iteration_counts_;
};

}  // namespace kiln::scratchpad
