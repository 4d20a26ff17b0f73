#include "ir/build.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "ir/strided_slice.h"
#include "support/number.h"

namespace kiln::ir {

Expr literal(Number value) {
  value.weak = false;
  return make_expr(Literal{value});
}

Expr index(std::int64_t value) { return literal(Number::from_value(value)); }
Expr boolean(bool value) { return literal(Number::from_value(value)); }
Expr constant(DType dtype, double value) { return literal(Number::from_value(value).cast_to(dtype)); }

Expr apply(Op op, std::vector<Expr> operands) {
  const DType result_dtype = is_comparison(op) ? DType::Bool : operands.back().dtype();
  return make_expr(Apply{op, std::move(operands), result_dtype});
}

Expr cast(DType dtype, Expr value) { return make_expr(Apply{Op::Cast, {std::move(value)}, dtype}); }

Expr select(Expr condition, Expr true_value, Expr false_value) {
  return apply(Op::Select, {std::move(condition), std::move(true_value), std::move(false_value)});
}

Expr min(Expr a, Expr b) { return apply(Op::Min, {std::move(a), std::move(b)}); }
Expr max(Expr a, Expr b) { return apply(Op::Max, {std::move(a), std::move(b)}); }
Expr equal(Expr a, Expr b) { return apply(Op::Eq, {std::move(a), std::move(b)}); }
Expr ceildiv(const Expr& a, const Expr& b) { return (a + (b - index(1))) / b; }

Expr operator+(Expr a, Expr b) { return apply(Op::Add, {std::move(a), std::move(b)}); }
Expr operator-(Expr a, Expr b) { return apply(Op::Sub, {std::move(a), std::move(b)}); }
Expr operator*(Expr a, Expr b) { return apply(Op::Mul, {std::move(a), std::move(b)}); }
Expr operator/(Expr a, Expr b) { return apply(Op::FloorDiv, {std::move(a), std::move(b)}); }
Expr operator%(Expr a, Expr b) { return apply(Op::Mod, {std::move(a), std::move(b)}); }
Expr operator<(Expr a, Expr b) { return apply(Op::Lt, {std::move(a), std::move(b)}); }
Expr operator<=(Expr a, Expr b) { return apply(Op::Le, {std::move(a), std::move(b)}); }
Expr operator&(Expr a, Expr b) { return apply(Op::And, {std::move(a), std::move(b)}); }
Expr operator|(Expr a, Expr b) { return apply(Op::Or, {std::move(a), std::move(b)}); }
Expr operator~(Expr a) { return apply(Op::Not, {std::move(a)}); }

Expr differ_in_bits(const Expr& a, const Expr& b) {
  if (!is_float(a.dtype())) return ~equal(a, b);
  const auto to_bits = [](const Expr& value) {
    return make_expr(Apply{Op::Bitcast, {value}, get_integer_dtype(get_dtype_size(value.dtype()), true)});
  };
  return ~equal(to_bits(a), to_bits(b));
}

Expr conjoin_optional(const Expr& a, const Expr& b) {
  if (a && b) return a & b;
  return a ? a : b;
}

Expr splat(Expr value, const Shape& shape) {
  StridedSlice strided_slice;
  for (const Expr& extent : shape) strided_slice.axes.push_back(make_broadcast_axis(extent));
  return make_expr(Slice{std::move(value), std::move(strided_slice)});
}

Expr get_splat_value(const Expr& value) {
  if (!value.is_tile()) return value;
  const auto* slice = value.as<Slice>();
  return slice != nullptr && !slice->tile.is_tile() ? slice->tile : Expr();
}

Expr fuse_matmul_accumulator(const Expr& value) {
  const Apply* sum = as_op(value, Op::Add);
  for (std::size_t side = 0; sum != nullptr && side < 2; ++side) {
    const auto* matmul = sum->operands[1 - side].as<Matmul>();
    const auto* initial_value = matmul != nullptr ? get_splat_value(matmul->acc).as<Literal>() : nullptr;
    if (initial_value == nullptr || initial_value->value.bits != 0) continue;
    const Expr& addend = sum->operands[side];
    return make_expr(
        Matmul{matmul->a, matmul->b, addend.is_tile() ? addend : splat(addend, value.shape()), matmul->allow_tf32});
  }
  return value;
}

Expr get_identity_element(Op op, DType dtype) {
  if (op == Op::And) return ~constant(dtype, 0);
  if (op != Op::Min && op != Op::Max) return constant(dtype, op == Op::Mul ? 1 : 0);
  if (is_float(dtype)) return constant(dtype, op == Op::Min ? HUGE_VAL : -HUGE_VAL);
  return literal(
      make_integer(dtype, static_cast<std::int64_t>(op == Op::Min ? get_max_value(dtype) : get_min_value(dtype))));
}

Expr get_exact_identity_element(Op op, DType dtype) {
  return op == Op::Add ? constant(dtype, -0.0) : get_identity_element(op, dtype);
}

Expr compute_element_count(const Shape& shape) {
  Expr count = index(1);
  for (const Expr& extent : shape) count = count * extent;
  return count;
}

Expr compute_trip_count(const Expr& begin, const Expr& end, const Expr& step) {
  if (const auto [begin_value, end_value, step_value] = std::tuple(as_int(begin), as_int(end), as_int(step));
      begin_value && end_value && step_value && step_value != 0) {
    const WideInt rounded_distance = WideInt{*end_value} - *begin_value + *step_value - (step_value > 0 ? 1 : -1);
    return index(static_cast<std::int64_t>(std::clamp<WideInt>(rounded_distance / *step_value, 0, INT64_MAX)));
  }
  const Expr distance = select(index(0) < step, end - begin, begin - end);
  const Expr stride = apply(Op::Abs, {step});
  // `ceildiv` is not used because its addition overflows for a very large `step`.
  return max(((distance - index(1)) / stride) + index(1), index(0));
}

Buffer make_buffer(std::string name, DType dtype, Buffer base) {
  return std::make_shared<const BufferNode>(BufferNode{std::move(name), dtype, std::move(base)});
}

Access make_unchecked_access(Buffer buffer, std::vector<Expr> indices) {
  return {.buffer = std::move(buffer), .indices = std::move(indices), .is_checked = false};
}

Expr load(Buffer buffer, std::vector<Expr> indices) {
  return make_expr(Load{make_unchecked_access(std::move(buffer), std::move(indices)), {}});
}

Expr call(Intrinsic intrinsic, std::vector<Immediate> immediates, std::vector<Expr> operands, DType result_dtype,
          Shape shape) {
  return make_expr(Call{intrinsic, std::move(immediates), std::move(operands), result_dtype, std::move(shape)});
}

Expr read_region(Region region) { return make_expr(CopyIn{.source = std::move(region)}); }

For make_range_loop(Var index, Expr extent, Block body, LoopKind kind) {
  return {std::move(index), ir::index(0), std::move(extent), ir::index(1), std::move(body), kind};
}

Evaluate make_prefetch(Address address, bool is_write, int locality) {
  return {call(Intrinsic::Prefetch, {is_write, locality}, {make_expr(std::move(address))})};
}

Assert make_bounds_check(const Expr& position, const Expr& extent, const Expr& mask, const std::string& tensor_name,
                         int axis) {
  const Expr in_bounds = (index(0) <= position) & (position < extent);
  Assert check{.condition = mask ? ~mask | in_bounds : in_bounds, .kind = "index-out-of-range"};
  check.message << "index " << position
                << fmt::format(" is out of range for axis {} of `{}`, whose extent is ", axis, tensor_name) << extent;
  return check;
}

std::optional<std::int64_t> as_int(const Expr& expr) {
  const auto* node = expr.as<Literal>();
  if (node == nullptr || is_float(node->value.dtype)) return std::nullopt;
  return node->value.bits;
}

bool is_int(const Expr& expr, std::int64_t value) { return as_int(expr) == value; }

const Apply* as_op(const Expr& expr, Op op) {
  const auto* node = expr.as<Apply>();
  return node != nullptr && node->op == op ? node : nullptr;
}

const Call* as_call(const Expr& expr, Intrinsic intrinsic) {
  const auto* node = expr.as<Call>();
  return node != nullptr && node->intrinsic == intrinsic ? node : nullptr;
}

std::optional<std::int64_t> get_static_size(const Shape& shape) {
  WideInt size = 1;
  for (const Expr& extent : shape) {
    const auto value = as_int(extent);
    if (!value) return std::nullopt;
    size = std::min<WideInt>(size * *value, INT64_MAX);
  }
  return static_cast<std::int64_t>(size);
}

std::vector<Expr> split_conjunction(const Expr& condition) {
  const Apply* node = as_op(condition, Op::And);
  if (node == nullptr) return {condition};
  std::vector<Expr> terms = split_conjunction(node->operands[0]);
  for (Expr& term : split_conjunction(node->operands[1])) terms.push_back(std::move(term));
  return terms;
}

}  // namespace kiln::ir
