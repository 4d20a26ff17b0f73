// What is known of a function's integers and arrays, wherever they are in scope.
#pragma once

#include "analysis/ranges.h"

namespace kiln::cuda {

/// Stands for a bound that is not known.
inline constexpr std::int64_t unbounded = std::int64_t{1} << 40;

/// Stops at `unbounded`.
std::int64_t capped_product(std::int64_t a, std::int64_t b);
inline std::int64_t divide_up(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }

class Sizes final : analysis::RangeRewriter {
 public:
  explicit Sizes(const ir::Function& function);

  /// For an extent, and at least 1.
  [[nodiscard]] std::int64_t most(const ir::Expr& extent) const;
  [[nodiscard]] std::int64_t most(const ir::Shape& shape) const;
  /// A power of two that divides the value, up to 16.
  [[nodiscard]] int multiple(const ir::Expr& value) const;

  [[nodiscard]] bool is_fixed(const ir::Expr& value) const { return ranges.is_fixed(value); }
  /// Whether the buffer is an argument's memory.
  [[nodiscard]] bool is_argument(const ir::Buffer& buffer) const { return ranges.is_argument(get_root_buffer(buffer)); }
  /// Whether the access moves to the next element as `index` grows by one.
  [[nodiscard]] bool is_contiguous(const ir::Access& access, const ir::Expr& index) const;
  /// How many neighbouring values of `own`, which runs over `range(extent)`, one instruction can access. A local
  /// buffer's rows are taken to be aligned.
  [[nodiscard]] int widest(const ir::Access& access, const ir::Expr& own, const ir::Expr& extent) const;

 private:
  void visit_stmt(const ir::Stmt& stmt, ir::Block& out) override;
  [[nodiscard]] ir::Expr offset_of(const ir::Access& access) const;
  [[nodiscard]] int uniform_run(const ir::Expr& condition, const ir::Expr& own) const;

  std::unordered_map<ir::StorageId, int> multiples_;
  std::unordered_map<ir::Buffer, std::vector<ir::Expr>> strides_;
  ir::StorageSet unaligned_;
};

}  // namespace kiln::cuda
