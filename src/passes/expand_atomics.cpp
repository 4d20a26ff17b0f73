// Lowers scalar atomics to calls on unsigned integers. Those without a native instruction become compare-and-swap
// loops:
//   old = atomic_max(x, i, v)   =>   old = x[i]; while (cur := cas(x + i, old, max(old, v))) != old: old = cur
// Expects bounds checks to be explicit.
#include "passes/expand_atomics.h"

#include <utility>

#include "ir/build.h"
#include "ir/traverse.h"

namespace kiln::passes {
namespace {

using namespace ir;

Expr reinterpret_as(DType dtype, const Expr& value) {
  const bool involves_bool = dtype == DType::Bool || value.dtype() == DType::Bool;
  return make_expr(Apply{involves_bool ? Op::Cast : Op::Bitcast, {value}, dtype});
}

Intrinsic get_intrinsic(AtomicOp op) {
  switch (op) {
    case AtomicOp::Add: return Intrinsic::AtomicAdd;
    case AtomicOp::Max: return Intrinsic::AtomicMax;
    case AtomicOp::Min: return Intrinsic::AtomicMin;
    case AtomicOp::Exchange: return Intrinsic::AtomicExchange;
    case AtomicOp::CompareExchange: break;
  }
  return Intrinsic::AtomicCas;
}

/// Returns the statements that perform the atomic `node` and assign the previous value to `node.old`.
Block lower_atomic(const Atomic& node, bool has_wide_atomics) {
  const DType dtype = node.old_value.dtype();
  const DType bits_dtype = get_integer_dtype(get_dtype_size(dtype), false);
  const Var observed_bits("observed", bits_dtype);
  const Access target = make_unchecked_access(node.destination.buffer, node.destination.indices);
  if (has_wide_atomics && get_dtype_size(dtype) >= 4 && node.op < AtomicOp::Exchange)
    return {Assign{node.old_value,
                   call(get_intrinsic(node.op), {}, {make_expr(Address{target, true}), node.value}, dtype)}};
  const auto make_atomic_call = [&](AtomicOp op, const Expr& expected, const Expr& value) {
    std::vector<Expr> operands{make_expr(Address{target, true}), reinterpret_as(bits_dtype, value)};
    if (expected) operands.insert(operands.begin() + 1, reinterpret_as(bits_dtype, expected));
    return Let{observed_bits, call(get_intrinsic(op), {}, std::move(operands), bits_dtype)};
  };
  const Assign assign_old_value{node.old_value, reinterpret_as(dtype, observed_bits)};
  if (node.op >= AtomicOp::Exchange || (node.op == AtomicOp::Add && is_integer(dtype) && !has_wide_atomics)) {
    return {make_atomic_call(node.op, node.expected_value, node.value), assign_old_value};
  }
  constexpr Op operations[] = {Op::Add, Op::Max, Op::Min};
  const Expr new_value = apply(operations[static_cast<int>(node.op)], {node.old_value, node.value});
  const Loop retry_loop{{make_atomic_call(AtomicOp::CompareExchange, node.old_value, new_value),
                         If{equal(observed_bits, reinterpret_as(bits_dtype, node.old_value)), {Jump::Break}, {}},
                         assign_old_value}};
  return {Assign{node.old_value, reinterpret_as(dtype, call(Intrinsic::AtomicLoad, {bits_dtype},
                                                            {make_expr(Address{target})}, bits_dtype))},
          retry_loop};
}

struct AtomicExpander final : Rewriter {
  bool has_wide_atomics = false;

  void visit_stmt(const Stmt& stmt, Block& out) override {
    if (stmt.as<Atomic>() == nullptr) {
      out.push_back(map_blocks(stmt, [&](const Block& child_block) { return visit_block(child_block); }));
      return;
    }
    Atomic node = *stmt.as<Atomic>();
    const auto bind_to_variable = [&](Expr& value, const std::string& name_hint) {
      const Var var(name_hint, value.dtype());
      out.emplace_back(Let{var, std::exchange(value, var)}, stmt->loc);
    };
    // A retry must not re-evaluate these operands, since they may read the memory that has just changed.
    bind_to_variable(node.value, "value");
    for (Expr& subscript : node.destination.indices) bind_to_variable(subscript, "index");
    out.emplace_back(Let{node.old_value, constant(node.old_value.dtype(), 0)}, stmt->loc);
    Block lowered_stmts = lower_atomic(node, has_wide_atomics);
    for (Stmt& lowered_stmt : lowered_stmts) lowered_stmt = Stmt(lowered_stmt->kind, stmt->loc);
    append_block(out, node.destination.mask ? Block{If{node.destination.mask, lowered_stmts, {}}} : lowered_stmts);
  }
};

}  // namespace

Block expand_atomics(const Function& function, bool has_wide_atomics) {
  AtomicExpander expander;
  expander.has_wide_atomics = has_wide_atomics;
  return expander.visit_block(function.body);
}

}  // namespace kiln::passes
