// IR expressions: immutable trees whose only side effect is reading memory.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/intrinsic.h"
#include "ir/op.h"
#include "kiln/constant.h"
#include "support/diagnostic.h"

namespace kiln::ir {

struct ExprNode;
class Expr;

/// The extent of each axis, as a non-negative int64 scalar. Empty for a scalar.
using Shape = std::vector<Expr>;

/// A reference-counted handle to an immutable expression node. Its value is a scalar or a tile (an array of scalars).
///
///   const Var i("i", DType::Int64);
///   const Expr next = load(x, {i + index(1)});           // x[i + 1]
///   if (const Load* node = next.as<Load>()) { ... }
///
/// Invariants:
///  - Nodes are never modified, so subtrees may be shared. A rewrite builds new nodes.
///  - Every node except a `Variable` comes from `make_expr`, which infers its dtype and shape and folds constants.
///  - There are no implicit conversions: a dtype changes through `Op::Cast`, and a tile is broadcast by a `Slice`.
///  - A handle is null only in a field that is documented as optional.
///  - `are_identical` compares structure, and `get()` compares node identity.
class Expr {
 public:
  Expr() = default;
  explicit Expr(std::shared_ptr<const ExprNode> node) : node_(std::move(node)) {}

  explicit operator bool() const { return node_ != nullptr; }
  const ExprNode* operator->() const { return node_.get(); }
  [[nodiscard]] const ExprNode* get() const { return node_.get(); }

  template <class Node>
  [[nodiscard]] const Node* as() const;
  [[nodiscard]] DType dtype() const;
  [[nodiscard]] const Shape& shape() const;
  [[nodiscard]] int rank() const;
  [[nodiscard]] bool is_tile() const { return rank() > 0; }

 private:
  std::shared_ptr<const ExprNode> node_;
};

/// An expression that is a `Variable`. Variables are compared by node; the name is used only for printing.
class Var : public Expr {
 public:
  Var() = default;
  Var(std::string name, DType dtype, Shape shape = {});
  [[nodiscard]] const std::string& name() const;
  [[nodiscard]] std::uint64_t id() const;
};

/// Returns an increasing id, which orders variables and buffers deterministically across runs.
std::uint64_t allocate_unique_id();

/// A mutable multidimensional array: the only memory in the IR. `Buffer` is its handle.
///
///   const Buffer row = make_buffer("row", DType::Float32);
///   block.push_back(Allocate{row, {index(64)}});         // row: kiln.Var[(64,), "float32", "cache"]
///
/// Invariants:
///  - A buffer is declared once, by an `ArrayParam`, an `Allocate` or an `Alias`. The declaration holds its shape.
///  - Buffers are compared by pointer; `name` is used only for printing.
///  - `base` is set only for an alias. Analyses of memory must compare the results of `get_root_buffer`.
struct BufferNode {
  std::string name;
  DType dtype;
  std::shared_ptr<const BufferNode> base;  ///< The buffer whose memory an alias shares.
  std::uint64_t id = allocate_unique_id();
};
using Buffer = std::shared_ptr<const BufferNode>;

/// Returns the buffer that owns the memory of `buffer`, following aliases.
inline const BufferNode* get_root_buffer(const Buffer& buffer) {
  return buffer->base ? get_root_buffer(buffer->base) : buffer.get();
}

/// An index mapping that selects elements of a source buffer or tile. It represents any combination of NumPy's basic
/// indexing, transposition and broadcasting. Element (i, j, ...) is the source element at `origin`, offset by
/// `i * axes[0].step` along `axes[0].source_axis`, by `j * axes[1].step` along `axes[1].source_axis`, and so on.
///
///   x[3, 2:10:2]      origin = {3, 2}, axes = {{source_axis = 1, step = 2, extent = 4}}
///   v[None, :]        origin = {0},    axes = {{nullopt, 1, 1}, {0, 1, n}}
///
/// Invariants:
///  - `origin` has one entry per source axis, and `axes` has one entry per result axis.
///  - Every origin, step and extent is an int64 scalar.
///  - No two axes have the same `source_axis`.
struct StridedSlice {
  struct Axis {
    std::optional<int> source_axis;  ///< Nullopt for a broadcast axis, which repeats one element.
    Expr step, extent;
  };
  std::vector<Expr> origin;
  std::vector<Axis> axes;
};

/// A strided slice of a buffer. The sliced axes are in bounds. Along a source axis that is indexed instead of sliced,
/// an out-of-bounds origin is a run-time error at `loc`.
struct Region {
  Buffer buffer;
  StridedSlice strided_slice;
  SourceLoc loc;
};

/// An indexed access to a buffer: one element, or a gather or scatter if `indices` or `mask` contain tiles, which must
/// all have the same shape. An out-of-bounds index that is not masked off is a run-time error at `loc`.
struct Access {
  Buffer buffer;
  std::vector<Expr> indices;
  Expr mask;  ///< Optional.
  SourceLoc loc;
  bool is_checked = true;             ///< False once the indices are known to be in range.
  std::uint8_t proved_axis_mask = 0;  ///< Bit `k` is set if the index of axis `k` is proved to be in range.
  bool is_padded = false;  ///< Vector lanes past the end of the loop access only the padding of the same row.

  [[nodiscard]] bool needs_check(std::size_t axis) const { return is_checked && (proved_axis_mask >> axis & 1U) == 0; }
};

struct Literal {
  Number value;
};

struct Variable {
  std::string name;
  std::uint64_t id;
};

/// A block index, thread index or launch dimension.
struct LaunchIndex {
  enum class Kind : std::uint8_t { BlockIdx, BlockNum, ThreadIdx, BlockDim, SharedBytes } kind;
  int axis;

  [[nodiscard]] bool is_position() const { return kind == Kind::BlockIdx || kind == Kind::ThreadIdx; }
  /// Returns the launch dimension that bounds this index. Requires `is_position()`.
  [[nodiscard]] LaunchIndex get_extent() const {
    return {kind == Kind::BlockIdx ? Kind::BlockNum : Kind::BlockDim, axis};
  }
};

/// An element-wise operation. Each operand is a scalar or has the result's shape.
struct Apply {
  Op op;
  std::vector<Expr> operands;
  DType result_dtype;
};

/// The int64 tile `base + step * arange(extent)`.
struct Ramp {
  Expr base, step, extent;
};

/// A strided slice of `tile`, which may be a scalar. `strided_slice` is in bounds.
struct Slice {
  Expr tile;
  StridedSlice strided_slice;
};

/// The elements of `tile`, in row-major order, with a new `shape`.
struct Reshape {
  Expr tile;
  Shape shape;
};

/// An associative function of two scalars, with which a reduction or a scan folds its elements.
struct Combiner {
  Var left, right;
  Expr result;    ///< Reads only `left` and `right`, and has their dtype.
  Expr identity;  ///< A literal that is the result of an empty reduction.
  /// Set if `result` is just this operation: Add, Mul, Min, Max, And or Or. These are commutative too, so elements may
  /// be combined in any order. Without it, they keep their row-major order.
  std::optional<Op> op;

  [[nodiscard]] Expr combine(const Expr& a, const Expr& b) const;
  /// Returns `identity`, or -0.0 for a float sum, because adding -0.0 preserves the sign of zero.
  [[nodiscard]] Expr get_neutral_element() const;
};

/// Reduces `tile` along `axes`, which are in ascending order, and removes those axes.
struct Reduce {
  Combiner combiner;
  Expr tile;
  std::vector<int> axes;
};

/// The inclusive prefix reductions along `axis`.
struct Scan {
  Combiner combiner;
  Expr tile;
  int axis;
};

/// The int64 indices that sort `tile` along `axis`. The sort is stable, with NaN last.
struct Argsort {
  Expr tile;
  int axis;
};

/// `acc + a @ b` over the last two axes, computed in the dtype of `acc`. Leading axes are the same for all three.
struct Matmul {
  Expr a, b, acc;
  bool allow_tf32 = false;
};

/// Reads `source`. Masked-off elements access no memory and yield `masked_value`, which is set if and only if the
/// access has a mask.
struct Load {
  Access source;
  Expr masked_value;
};

/// A copy of the region `source`. If `offsets` is not empty, it is the tile of `shape` at those offsets, with
/// `pad_value` for elements outside the region.
struct CopyIn {
  Region source;
  std::vector<Expr> offsets;
  Shape shape;
  Expr pad_value;
};

/// The address of an element. Valid only as an operand of a `Call` or an `Invoke`.
struct Address {
  Access access;
  bool is_written = false;
};

/// A call to a function of the target's prelude. Only lowering passes create it.
struct Call {
  Intrinsic intrinsic;
  std::vector<Immediate> immediates;
  std::vector<Expr> operands;
  DType result_dtype;
  Shape shape;
};

using ExprKind = std::variant<Literal, Variable, LaunchIndex, Apply, Ramp, Slice, Reshape, Reduce, Scan, Argsort,
                              Matmul, Load, CopyIn, Address, Call>;

struct ExprNode {
  ExprKind kind;
  DType dtype;
  Shape shape;
  int node_count = 1;  ///< Number of nodes in the tree, saturating at 2^20.
};

template <class Node>
const Node* Expr::as() const {
  return node_ ? std::get_if<Node>(&node_->kind) : nullptr;
}
inline DType Expr::dtype() const { return node_->dtype; }
inline const Shape& Expr::shape() const { return node_->shape; }
inline int Expr::rank() const { return static_cast<int>(node_->shape.size()); }
inline const std::string& Var::name() const { return as<Variable>()->name; }
inline std::uint64_t Var::id() const { return as<Variable>()->id; }

/// Creates a node: infers its type, checks its operands and folds constants. `Var` constructs variables instead.
Expr make_expr(ExprKind kind);

/// Returns -1, 0 or 1 by a total structural order that does not depend on addresses. Null sorts first.
int compare_exprs(const Expr& a, const Expr& b);
inline bool are_identical(const Expr& a, const Expr& b) { return compare_exprs(a, b) == 0; }
bool are_identical(const std::vector<Expr>& a, const std::vector<Expr>& b);

struct ExprOrder {
  bool operator()(const Expr& a, const Expr& b) const { return compare_exprs(a, b) < 0; }
};

}  // namespace kiln::ir
