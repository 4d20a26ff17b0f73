// Builders and matchers for expressions. Every builder calls `make_expr`, so constants are folded.
#pragma once

#include "ir/stmt.h"

namespace kiln::ir {

Expr literal(Number value);
Expr index(std::int64_t value);
Expr boolean(bool value);
Expr constant(DType dtype, double value);

Expr apply(Op op, std::vector<Expr> operands);
Expr cast(DType dtype, Expr value);
Expr select(Expr condition, Expr true_value, Expr false_value);
Expr min(Expr a, Expr b);
Expr max(Expr a, Expr b);
Expr equal(Expr a, Expr b);
/// Builds `a / b` rounded up. `b` must be positive.
Expr ceildiv(const Expr& a, const Expr& b);

Expr operator+(Expr a, Expr b);
Expr operator-(Expr a, Expr b);
Expr operator*(Expr a, Expr b);
/// Floor division.
Expr operator/(Expr a, Expr b);
Expr operator%(Expr a, Expr b);
Expr operator<(Expr a, Expr b);
Expr operator<=(Expr a, Expr b);
Expr operator&(Expr a, Expr b);
Expr operator|(Expr a, Expr b);
Expr operator~(Expr a);

/// Builds a bitwise inequality test: true for +0.0 and -0.0, and false for NaNs with the same bits.
Expr differ_in_bits(const Expr& a, const Expr& b);
/// Returns `a & b`, where a null operand counts as true. Returns null if both are null.
Expr conjoin_optional(const Expr& a, const Expr& b);

/// Broadcasts the scalar `value` to `shape`.
Expr splat(Expr value, const Shape& shape);
/// Returns the scalar that `value` broadcasts, `value` itself if it is a scalar, or null for any other tile.
Expr get_splat_value(const Expr& value);
/// Rewrites `x + a @ b` to a matmul whose accumulator is `x`. Returns any other `value` unchanged.
Expr fuse_matmul_accumulator(const Expr& value);
/// Returns the identity element of `op`, which must be an operation that `make_combiner` accepts.
Expr get_identity_element(Op op, DType dtype);
/// Like `get_identity_element`, but returns -0.0 for a float sum, because adding -0.0 preserves the sign of zero.
Expr get_exact_identity_element(Op op, DType dtype);
Expr compute_element_count(const Shape& shape);
/// Returns the iteration count of `range(begin, end, step)`.
Expr compute_trip_count(const Expr& begin, const Expr& end, const Expr& step);

Buffer make_buffer(std::string name, DType dtype, Buffer base = nullptr);
/// Returns an access to `buffer` without a bounds check. `indices` must be in range.
Access make_unchecked_access(Buffer buffer, std::vector<Expr> indices);
Expr load(Buffer buffer, std::vector<Expr> indices);
Expr call(Intrinsic intrinsic, std::vector<Immediate> immediates, std::vector<Expr> operands,
          DType result_dtype = DType::Bool, Shape shape = {});
/// Returns the combiner for `op`, which must be Add, Mul, Min, Max, And or Or.
Combiner make_combiner(Op op, DType dtype);
Expr reduce(Op op, Expr tile, std::vector<int> axes);
Expr scan(Op op, Expr tile, int axis);
/// Builds a `CopyIn` of the entire `region`.
Expr read_region(Region region);
/// Builds `for index in range(extent)`.
For make_range_loop(Var index, Expr extent, Block body, LoopKind kind);
/// Builds a prefetch of `address`. `locality` ranges from 0 to 3, as in `__builtin_prefetch`.
Evaluate make_prefetch(Address address, bool is_write, int locality);
/// Builds an assertion that `0 <= position < extent` wherever the optional `mask` is true.
Assert make_bounds_check(const Expr& position, const Expr& extent, const Expr& mask, const std::string& tensor_name,
                         int axis);

/// Returns the value of `expr` if it is an integer or bool literal.
std::optional<std::int64_t> as_int(const Expr& expr);
bool is_int(const Expr& expr, std::int64_t value);
/// Returns the `Apply` node if `expr` applies `op`, and null otherwise.
const Apply* as_op(const Expr& expr, Op op);
/// Returns the `Call` node if `expr` calls `intrinsic`, and null otherwise.
const Call* as_call(const Expr& expr, Intrinsic intrinsic);
/// Returns the element count of `shape` if every extent is a literal. Saturates at INT64_MAX.
std::optional<std::int64_t> get_static_size(const Shape& shape);
/// Splits `condition` at its `&` operators and returns the conjuncts.
std::vector<Expr> split_conjunction(const Expr& condition);

}  // namespace kiln::ir
