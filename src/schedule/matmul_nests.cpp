#include "schedule/matmul_nests.h"

#include <algorithm>
#include <set>

#include "analysis/updates.h"
#include "ir/build.h"
#include "ir/strided_slice.h"
#include "schedule/band.h"
#include "schedule/loops.h"
#include "schedule/primitives.h"
#include "schedule/tensors.h"
#include "schedule/tile_builder.h"

namespace kiln::schedule {
namespace {

using namespace ir;

constexpr int max_operand_size = 400;
constexpr std::int64_t max_cached_elements = 1 << 20;
constexpr std::int64_t register_block_rows = 6;
constexpr std::int64_t max_unblocked_rows = 32;

/// Adds to `definitions` the definitions among the first `stmt_count` statements of `block`.
void collect_definitions(Rewriter& definitions, const Block& block, std::size_t stmt_count,
                         const Effects& nest_effects) {
  for (const Stmt& stmt : std::span(block).first(stmt_count)) {
    const auto* let = stmt.as<Let>();
    if (let == nullptr || nest_effects.writes.contains(let->var.get()) || has_tiles({stmt})) continue;
    const Expr value = definitions.visit_expr(let->value);
    if (value->node_count <= max_operand_size && !reads_any(value, nest_effects.writes))
      definitions.add_replacement(let->var, value);
  }
}

/// Returns the only integer load through which `value` depends on `index`, or null if there is no such load.
Expr find_unique_key(const Expr& value, const Var& index, const StorageSet& inner_indices) {
  std::set<Expr, ExprOrder> keys;
  const std::function<bool(const Expr&)> is_keyed = [&](const Expr& subexpr) {
    if (!uses_var(subexpr, index)) return true;
    if (subexpr.as<Load>() != nullptr && is_integer(subexpr.dtype()) && !reads_any(subexpr, inner_indices))
      return keys.insert(subexpr), true;
    bool are_operands_keyed = subexpr.as<Variable>() == nullptr;
    for_each_operand(subexpr, [&](const Expr& operand) { are_operands_keyed &= is_keyed(operand); });
    return are_operands_keyed;
  };
  return is_keyed(value) && keys.size() == 1 ? *keys.begin() : Expr();
}

std::optional<MatmulNest> match_matmul_nest(const For& row_loop, std::size_t column_loop_position,
                                            std::size_t depth_loop_position) {
  MatmulNest matmul{column_loop_position, depth_loop_position, as_loop(row_loop.body[column_loop_position])};
  const For& column_loop = matmul.column_loop;
  const For& depth_loop = matmul.depth_loop = as_loop(column_loop.body[depth_loop_position]);
  const auto is_definition_or_check = [](const Stmt& stmt) {
    return stmt.as<Let>() != nullptr || stmt.as<Assert>() != nullptr;
  };
  if (depth_loop.body.empty() ||
      !std::all_of(depth_loop.body.begin(), depth_loop.body.end() - 1, is_definition_or_check) ||
      has_tiles(depth_loop.body) || !is_accumulation_loop(depth_loop.index, depth_loop.body))
    return std::nullopt;
  const auto update = analysis::match_update(depth_loop.body.back());
  Effects nest_effects = compute_effects(row_loop.body);
  nest_effects.declarations.insert(row_loop.index.get());
  for (const For* loop : {&row_loop, &column_loop, &depth_loop}) {
    if (!is_int(loop->step, 1) || !is_countable(*loop) || nest_effects.may_affect(loop->begin) ||
        nest_effects.may_affect(loop->end))
      return std::nullopt;
  }
  if (!update || update->op != Op::Add) return std::nullopt;

  Rewriter definitions;
  collect_definitions(definitions, row_loop.body, column_loop_position, nest_effects);
  collect_definitions(definitions, column_loop.body, depth_loop_position, nest_effects);
  // The definitions in A may read values that the iteration computed earlier; fission later makes that safe.
  const Effects column_loop_effects = compute_effects(row_loop.body[column_loop_position]);
  collect_definitions(definitions, depth_loop.body, depth_loop.body.size(), column_loop_effects);
  const Expr term = definitions.visit_expr(update->operand);
  const Apply* negation = as_op(term, Op::Neg);
  const Expr& magnitude = negation != nullptr ? negation->operands[0] : term;
  // A product of 16-bit floats need not be rounded before it is added, since multiply-add may fuse.
  const Apply* cast_op = as_op(magnitude, Op::Cast);
  const bool is_half_product = cast_op != nullptr && is_half(cast_op->operands[0].dtype()) && is_float(term.dtype());
  const Apply* multiplication = as_op(is_half_product ? cast_op->operands[0] : magnitude, Op::Mul);
  if (multiplication == nullptr) return std::nullopt;
  std::tie(matmul.a, matmul.b) =
      std::pair(cast(term.dtype(), multiplication->operands[0]), cast(term.dtype(), multiplication->operands[1]));
  if (uses_var(matmul.a, column_loop.index)) std::swap(matmul.a, matmul.b);
  if (negation != nullptr) matmul.a = apply(Op::Neg, {matmul.a});
  const StorageSet inner_indices{column_loop.index.get(), depth_loop.index.get()};
  if (uses_var(matmul.a, column_loop.index) || !uses_var(matmul.a, depth_loop.index) ||
      !uses_var(matmul.b, column_loop.index) || !uses_var(matmul.b, depth_loop.index))
    return std::nullopt;

  const auto evaluate_at_origin = [&](Expr value) {
    for (const For* loop : {&row_loop, &column_loop, &depth_loop}) value = substitute_var(value, loop->index, index(0));
    return value;
  };
  matmul.needs_fission = nest_effects.may_affect(evaluate_at_origin(matmul.a));
  if (nest_effects.may_affect(evaluate_at_origin(matmul.b)) ||
      column_loop_effects.may_affect(evaluate_at_origin(matmul.a)) ||
      (!matmul.needs_fission && !uses_var(matmul.a, row_loop.index)))
    return std::nullopt;
  if (!uses_var(matmul.b, row_loop.index)) return matmul;
  matmul.key = find_unique_key(matmul.b, row_loop.index, inner_indices);
  return matmul.key ? std::optional(matmul) : std::nullopt;
}

class MatmulRaiser {
 public:
  MatmulRaiser(Context& context, const Stmt& stmt, const MatmulNest& matmul)
      : context_(context),
        loc_(stmt->loc),
        row_loop_(as_loop(stmt)),
        matmul_(matmul),
        tile_builder_(context, loc_, contains<Assert>({stmt})),
        i_(make_tile_axis(row_loop_, "rows")),
        j_(make_tile_axis(matmul.column_loop, "columns")),
        k_(make_tile_axis(matmul.depth_loop, "depth")) {}

  /// Returns a matmul that writes directly to the target, or nullopt if the nest does anything besides storing it.
  std::optional<Block> try_raise_in_place() {
    const Block& body = matmul_.column_loop.body;
    const auto* initializer = matmul_.depth_loop_position == 1 ? &body[0] : nullptr;
    const Stmt& update = matmul_.depth_loop.body.back();
    const auto* target = (update.as<Store>() != nullptr ? update : body.back()).as<Store>();
    if (row_loop_.body.size() != 1 || matmul_.depth_loop_position > 1 || target == nullptr || contains<Assert>(body))
      return std::nullopt;
    Expr initial_value;
    if (const auto* accumulator_update = update.as<Assign>()) {
      const auto* let = initializer != nullptr ? initializer->as<Let>() : nullptr;
      if (body.size() != 3 || let == nullptr || !are_identical(let->var, accumulator_update->var) ||
          !are_identical(target->value, accumulator_update->var))
        return std::nullopt;
      initial_value = let->value;
    } else if (initializer != nullptr) {
      const auto* store = initializer->as<Store>();
      if (store == nullptr ||
          !are_identical(make_expr(Load{store->destination, {}}), make_expr(Load{target->destination, {}})))
        return std::nullopt;
      initial_value = store->value;
    }
    if ((update.as<Store>() != nullptr && body.size() != matmul_.depth_loop_position + 1) ||
        (initial_value && initial_value.as<Literal>() == nullptr))
      return std::nullopt;
    Effects nest_effects = compute_effects(row_loop_.body);
    nest_effects.declarations.erase(j_.index.get());
    if (std::ranges::any_of(target->destination.indices,
                            [&](const Expr& subscript) { return nest_effects.may_affect(subscript); }))
      return std::nullopt;
    const auto region = tile_builder_.build_region(target->destination, {i_, j_});
    if (!region) return std::nullopt;
    const Expr initial_tile = initial_value ? splat(initial_value, {i_.extent, j_.extent}) : read_region(*region);
    Block stmts = emit_matmul(*region, initial_tile);
    const Expr has_elements = simplify_expr((index(0) < i_.extent) & (index(0) < j_.extent));
    const Expr has_terms = simplify_expr(index(0) < k_.extent);
    // If the depth is zero, only the initial value is stored, and A and B are not read.
    const Block zero_depth_nest = initial_value ? clone_block({remove_depth_loop(nullptr)}, "_empty") : Block();
    Block result = extent_definitions_;
    append_block(result, make_branch(has_elements & has_terms, stmts, zero_depth_nest));
    return result;
  }

  /// Returns a matmul into a temporary tensor, followed by the nest rewritten to read that tensor.
  Block raise_to_temporary() {
    const Buffer result_buffer = make_buffer("product", matmul_.a.dtype());
    const Shape shape{i_.extent, j_.extent};
    Block stmts = extent_definitions_;
    stmts.emplace_back(Allocate{result_buffer, shape, false}, loc_);
    const Expr has_terms = simplify_expr((index(0) < i_.extent) & (index(0) < j_.extent) & (index(0) < k_.extent));
    append_block(stmts, make_branch(has_terms,
                                    emit_matmul({result_buffer, make_full_slice(shape), loc_},
                                                splat(constant(result_buffer->dtype, 0), shape)),
                                    {}));
    stmts.push_back(remove_depth_loop(result_buffer));
    return stmts;
  }

 private:
  TileAxis make_tile_axis(const For& loop, const std::string& name) {
    const Expr iteration_count = compute_loop_trip_count(loop, context_.ranges);
    if (iteration_count->node_count == 1) return {loop.index, loop.begin, iteration_count};
    const Var extent(name, DType::Int64);
    extent_definitions_.emplace_back(Let{extent, iteration_count}, loc_);
    context_.ranges.define_var(extent, iteration_count);
    return {loop.index, loop.begin, extent};
  }
  [[nodiscard]] Expr simplify_expr(const Expr& expr) const { return context_.ranges.simplify_expr(expr); }

  [[nodiscard]] Block make_branch(const Expr& condition, const Block& then_block, const Block& else_block) const {
    return is_int(condition, 1) ? then_block : Block{Stmt(If{condition, then_block, else_block}, loc_)};
  }

  Expr bind_tile(const Expr& tile, const std::string& name) {
    if (tile.as<CopyIn>() != nullptr) return tile;
    const Var var(name, tile.dtype(), tile.shape());
    tile_builder_.prologue.emplace_back(Let{var, tile}, loc_);
    return var;
  }

  Block emit_matmul(const Region& result, const Expr& initial_tile) {
    const Expr value =
        make_expr(Matmul{bind_tile(tile_builder_.build_tile(matmul_.a, {i_, k_}), "left"),
                         bind_tile(tile_builder_.build_tile(matmul_.b, {k_, j_}), "right"), initial_tile});
    Block stmts = tile_builder_.prologue;
    stmts.emplace_back(CopyOut{result, {}, value}, matmul_.depth_loop.body.back()->loc);
    return stmts;
  }

  /// Returns the nest with the loop over k replaced by a load of `result_buffer`, or removed if that is null. Its
  /// assertions are kept.
  [[nodiscard]] Stmt remove_depth_loop(const Buffer& result_buffer) const {
    For depth_loop = matmul_.depth_loop;
    const Stmt update = depth_loop.body.back();
    depth_loop.body.pop_back();
    Block replacement;
    if (contains<Assert>(depth_loop.body)) replacement = clone_block({Stmt(depth_loop, loc_)}, "");
    if (result_buffer) {
      const Expr sum =
          make_expr(Load{make_proved_access(result_buffer, {i_.index - i_.begin, j_.index - j_.begin}, loc_), {}});
      StmtKind kind = update->kind;
      if (auto* store = std::get_if<Store>(&kind)) store->value = make_expr(Load{store->destination, {}}) + sum;
      if (auto* assign = std::get_if<Assign>(&kind)) assign->value = assign->var + sum;
      // The target's indices may use definitions of the loop over k, but not its index variable.
      Rewriter definitions;
      collect_definitions(definitions, depth_loop.body, depth_loop.body.size(), {});
      append_block(replacement, make_branch(simplify_expr(index(0) < k_.extent),
                                            definitions.visit_block({Stmt(kind, update->loc)}), {}));
    }
    For column_loop = matmul_.column_loop;
    const auto insertion_point =
        column_loop.body.erase(column_loop.body.begin() + static_cast<std::ptrdiff_t>(matmul_.depth_loop_position));
    column_loop.body.insert(insertion_point, replacement.begin(), replacement.end());
    For row_loop = row_loop_;
    row_loop.body[matmul_.column_loop_position] =
        Stmt(std::move(column_loop), row_loop.body[matmul_.column_loop_position]->loc);
    return {std::move(row_loop), loc_};
  }

  Context& context_;
  SourceLoc loc_;
  const For& row_loop_;
  const MatmulNest& matmul_;
  TileBuilder tile_builder_;
  Block extent_definitions_;
  TileAxis i_, j_, k_;
};

Block raise_unblocked_matmuls(Context& context, const Stmt& row_loop) {
  const auto matmul = find_matmul_nest(as_loop(row_loop));
  if (!matmul || matmul->key) return {row_loop};
  Block stmts;
  if (!matmul->needs_fission) {
    if (auto in_place_stmts = MatmulRaiser(context, row_loop, *matmul).try_raise_in_place()) return *in_place_stmts;
    stmts = MatmulRaiser(context, row_loop, *matmul).raise_to_temporary();
  } else if (const auto fission_result = try_primitive(
                 [&] { return fission(context, row_loop, matmul->column_loop_position, PreservedLoop::Second); })) {
    stmts = fission_result->block;
    const auto remaining_matmul = find_matmul_nest(as_loop(stmts.back()));
    if (!remaining_matmul || remaining_matmul->needs_fission) return {row_loop};
  } else {
    return {row_loop};
  }
  const Stmt last_stmt = stmts.back();
  stmts.pop_back();
  for (const Stmt& stmt : stmts) context.record_shape(stmt);
  append_block(stmts, raise_unblocked_matmuls(context, last_stmt));
  return stmts;
}

}  // namespace

std::optional<MatmulNest> find_matmul_nest(const For& row_loop) {
  for (std::size_t column_loop_position = 0; column_loop_position < row_loop.body.size(); ++column_loop_position) {
    const auto* column_loop = row_loop.body[column_loop_position].as<For>();
    for (std::size_t depth_loop_position = 0; column_loop != nullptr && depth_loop_position < column_loop->body.size();
         ++depth_loop_position) {
      if (column_loop->body[depth_loop_position].as<For>() == nullptr) continue;
      if (auto matmul = match_matmul_nest(row_loop, column_loop_position, depth_loop_position)) return matmul;
    }
  }
  return std::nullopt;
}

Block raise_matmuls(Context& context, const Stmt& row_loop) {
  const MatmulNest matmul = *find_matmul_nest(as_loop(row_loop));
  const For& loop = as_loop(row_loop);
  const auto* left_load = matmul.a.as<Load>();
  const bool is_in_place =
      !matmul.needs_fission && left_load != nullptr && std::ranges::none_of(left_load->source.indices, reads_memory);
  if (auto stmts = is_in_place ? MatmulRaiser(context, row_loop, matmul).try_raise_in_place() : std::nullopt)
    return *stmts;

  // A block of A or of the result is no larger than a cache or than half of B.
  const Expr column_count = compute_loop_trip_count(matmul.column_loop, context.ranges);
  const Expr depth = compute_loop_trip_count(matmul.depth_loop, context.ranges);
  const Expr max_cached_rows =
      max(index(max_cached_elements) / max(max(column_count, depth), index(1)), min(column_count, depth) / index(2));
  const Expr block_row_count = context.ranges.simplify_expr(
      min(max(max_cached_rows / index(register_block_rows), index(1)) * index(register_block_rows),
          index(max_matmul_block_rows)));
  const Expr iteration_count = compute_loop_trip_count(loop, context.ranges);
  if (context.ranges.can_prove_less_equal(iteration_count, block_row_count) ||
      context.ranges.can_prove_less_equal(iteration_count, index(max_unblocked_rows)))
    return raise_unblocked_matmuls(context, row_loop);
  const Var block_size("block_rows", DType::Int64);
  For block_loop{
      Var(get_loop_name(loop) + "_first", DType::Int64), index(0), iteration_count, block_size, {}, loop.kind};
  block_loop.binding = loop.binding;
  const Var inner_index(get_loop_name(loop) + "_inner", DType::Int64);
  For inner_loop = make_range_loop(inner_index, min(iteration_count - block_loop.index, block_size),
                                   instantiate_body(loop, block_loop.index + inner_index), loop.kind);
  inner_loop.is_vectorized = loop.is_vectorized;
  context.ranges.define_var(block_size, block_row_count);
  const LoopRangeScope loop_scope(context.ranges, block_loop);
  block_loop.body = raise_unblocked_matmuls(context, Stmt(std::move(inner_loop), row_loop->loc));
  return {Stmt(Let{block_size, block_row_count}, row_loop->loc), Stmt(std::move(block_loop), row_loop->loc)};
}

std::optional<Block> sink_accumulation_loops(Context& context, const Stmt& loop) {
  if (!is_countable(as_loop(loop))) return std::nullopt;
  const Band band(loop);
  // A condition that skips a whole loop would be re-evaluated in each iteration of that loop.
  if (band.has_data_dependent_guard()) return std::nullopt;
  const Block body = band.get_full_body();
  Band::Permutation order = band.get_identity_order();
  std::ranges::stable_partition(order, [&](std::size_t i) { return !is_accumulation_loop(band.loops[i].index, body); });
  return std::ranges::is_sorted(order) || band.find_violation(order, context.ranges) ? std::nullopt
                                                                                     : band.permute_loops(order);
}

}  // namespace kiln::schedule
