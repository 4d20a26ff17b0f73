// Reorders iterations so that those with equal keys run consecutively. The order within each group is preserved.
//   for b: S(b, kinds[b])   =>   order = argsort(kinds); find where each run of equal keys starts
//                                for group: key = ...; for member: S(order[member], key)
#include "ir/build.h"
#include "ir/masking.h"
#include "ir/strided_slice.h"
#include "schedule/loops.h"
#include "schedule/primitives.h"
#include "schedule/tensors.h"

namespace kiln::schedule {
namespace {

using namespace ir;

struct KeyReplacer final : Rewriter {
  Expr key, value;

  Expr visit_expr(const Expr& expr) override { return are_identical(expr, key) ? value : rebuild_node(expr); }
};

/// Returns a use of `key` in `block` and a condition under which every iteration evaluates it, or two nulls.
std::pair<Expr, Expr> find_unconditional_use(const Block& block, const Expr& key, const Effects& loop_effects) {
  Expr key_use;
  const Expr condition = find_execution_condition(block, loop_effects, [&](const Stmt& stmt) {
    for_each_operand(stmt, [&](const Expr& operand) {
      walk_preorder(operand, [&](const Expr& subexpr) { key_use = are_identical(subexpr, key) ? subexpr : key_use; });
    });
    return static_cast<bool>(key_use);
  });
  return {key_use, condition};
}

/// Returns `key` with each out-of-bounds load replaced by zero. Adds explicit checks for those loads to `body`.
Expr make_speculatable(const Context& context, const Expr& key, Block& body) {
  const Expr result = map_operands(key, [&](const Expr& operand) { return make_speculatable(context, operand, body); });
  if (result.as<Load>() == nullptr) return result;
  Load load = *result.as<Load>();
  const Shape& shape = context.shapes.at(load.source.buffer);
  body = rewrite_accesses(body, load.source.buffer, shape, [](Access&) {});
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    load.source.mask = conjoin_optional(
        load.source.mask, (index(0) <= load.source.indices[axis]) & (load.source.indices[axis] < shape[axis]));
  if (load.source.mask && !load.masked_value) load.masked_value = constant(result.dtype(), 0);
  return make_expr(std::move(load));
}

}  // namespace

PrimitiveResult group_by(Context& context, const Stmt& stmt, const Expr& key, std::int64_t max_group_size) {
  const For& loop = as_loop(stmt);
  const SourceLoc& loc = stmt->loc;
  const std::string action = "group " + describe_loop(loop);
  require_countable(stmt, action);
  if (key.is_tile() || is_float(key.dtype())) reject(loc, action, "the key must be a scalar integer");
  if (compute_effects(loop.body).may_affect(key))
    reject(loc, action, "the loop modifies a value that the key depends on");
  const analysis::LoopDependences dependences(loop, context.ranges);
  if (const auto conflict = dependences.find_dependence({analysis::IterationOrder::Earlier}))
    reject(loc, action, *conflict);
  const LoopKind kind = dependences.find_reductions().empty() ? LoopKind::Independent : LoopKind::Serial;

  const Expr iteration_count = compute_loop_trip_count(loop, context.ranges);
  // Sorting evaluates every key, but must not fail where the original loop would not.
  Block checked_body = loop.body;
  const auto [key_use, use_condition] = find_unconditional_use(loop.body, key, compute_effects(stmt));
  const Expr safe_key = key_use ? mask_loads(key_use, context.ranges.simplify_expr(use_condition))
                                : make_speculatable(context, key, checked_body);
  const Buffer keys = make_buffer("keys", key.dtype());
  const Buffer order = make_buffer("order", DType::Int64);
  const Buffer ranks = make_buffer("ranks", DType::Int64);
  const Buffer starts = make_buffer("starts", DType::Int64);
  const auto make_access = [&](const Buffer& buffer, const Expr& position) {
    return make_proved_access(buffer, {position}, loc);
  };
  const auto load_element = [&](const Buffer& buffer, const Expr& position) {
    return make_expr(Load{make_access(buffer, position), {}});
  };
  const auto make_block = [&](auto... kinds) { return Block{Stmt(std::move(kinds), loc)...}; };

  const Var key_index("keyed", DType::Int64);
  const Var sorted_position("at", DType::Int64);
  const Var start("start", DType::Int64);
  const Var group_count("groups", DType::Int64);
  const auto is_group_start = [&](const Expr& sorted_index) {
    return equal(max_group_size != 0 ? sorted_index % index(max_group_size) : sorted_index, index(0)) |
           ~equal(load_element(keys, load_element(order, sorted_index)),
                  load_element(keys, load_element(order, max(sorted_index - index(1), index(0)))));
  };
  Block stmts = make_block(
      Allocate{keys, {iteration_count}, false},
      make_range_loop(key_index, iteration_count,
                      make_block(Store{make_access(keys, key_index),
                                       substitute_var(safe_key, loop.index, loop.begin + key_index * loop.step)}),
                      LoopKind::Serial),
      Allocate{order, {iteration_count}, false},
      CopyOut{{order, make_full_slice({iteration_count}), loc},
              {},
              make_expr(Argsort{read_region({keys, make_full_slice({iteration_count}), loc}), 0})},
      Allocate{ranks, {iteration_count}, false},
      make_range_loop(
          sorted_position, iteration_count,
          make_block(Store{make_access(ranks, sorted_position), cast(DType::Int64, is_group_start(sorted_position))}),
          LoopKind::Independent),
      CopyOut{{ranks, make_full_slice({iteration_count}), loc},
              {},
              scan(Op::Add, read_region({ranks, make_full_slice({iteration_count}), loc}), 0)},
      Allocate{starts, {iteration_count + index(1)}, false},
      make_range_loop(
          start, iteration_count,
          make_block(If{is_group_start(start),
                        make_block(Store{make_access(starts, load_element(ranks, start) - index(1)), start})}),
          LoopKind::Independent),
      Let{group_count, mask_loads(load_element(ranks, iteration_count - index(1)), index(0) < iteration_count)},
      Store{make_access(starts, group_count), iteration_count});

  const Var group_index(get_loop_name(loop) + "_group", DType::Int64);
  const Var member_index(get_loop_name(loop) + "_member", DType::Int64);
  const Var group_begin("first", DType::Int64);
  const Var group_size("size", DType::Int64);
  const Var group_key("key", key.dtype());
  const Var original_index(loop.index.name(), DType::Int64);
  KeyReplacer key_replacer;
  std::tie(key_replacer.key, key_replacer.value) = std::pair(key, group_key);
  key_replacer.add_replacement(loop.index, original_index);
  Block body =
      make_block(Let{original_index, loop.begin + load_element(order, group_begin + member_index) * loop.step});
  append_block(body, key_replacer.visit_block(checked_body));
  For member_loop = make_range_loop(member_index, group_size, std::move(body), kind);
  member_loop.is_vectorized = loop.is_vectorized;
  const Expr length = max(load_element(starts, group_index + index(1)) - group_begin, index(0));
  For group_loop = make_range_loop(
      group_index, group_count,
      make_block(Let{group_begin, load_element(starts, group_index)},
                 Let{group_size, max_group_size != 0 ? min(length, index(max_group_size)) : length},
                 Let{group_key, load_element(keys, load_element(order, group_begin))}, std::move(member_loop)),
      kind);
  group_loop.binding = loop.binding;
  append_block(stmts, make_block(std::move(group_loop)));
  return {stmts, {group_index, member_index}};
}

}  // namespace kiln::schedule
