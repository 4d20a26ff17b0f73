// Gives each iteration a copy of the part of a tensor that it uses.
//   for i: ... x[i, j] ...   =>   for i: c = x[i, :]; ... c[j] ...; x[i, :] = c
// Only modified elements are written back, since another core may be writing the others.
#include <algorithm>

#include "analysis/accesses.h"
#include "analysis/updates.h"
#include "ir/build.h"
#include "schedule/loops.h"
#include "schedule/primitives.h"
#include "schedule/tensors.h"

namespace kiln::schedule {
namespace {

using namespace ir;

/// Instruments each store to `cache_buffer` to also set the corresponding element of `dirty_flags`.
struct DirtyFlagInserter final : Rewriter {
  Buffer cache_buffer, dirty_flags;

  void visit_stmt(const Stmt& stmt, Block& out) override {
    // The flag is set first, since the store may change memory that its indices read.
    if (const auto* store = stmt.as<Store>(); store != nullptr && store->destination.buffer == cache_buffer) {
      Access flag = store->destination;
      flag.buffer = dirty_flags;
      // The flag is set by a reduction update, so that iterations which set the same flag have no dependence.
      out.emplace_back(Store{flag, make_expr(Load{flag, {}}) | constant(DType::UInt8, 1)},
                       SourceLoc{stmt->loc.file, stmt->loc.offset});
    }
    out.push_back(rebuild_node(stmt));
  }
};

class CacheBuilder {
 public:
  CacheBuilder(Context& context, const Stmt& stmt, const Buffer& tensor, const std::string& action)
      : context_(context), loop_(as_loop(stmt)), loc_(stmt->loc), tensor_(tensor), loop_scope_(context.ranges, loop_) {
    const Effects effects = compute_effects(loop_.body);
    if (!effects.may_access(get_root_buffer(tensor))) reject(loc_, action, "the loop does not access the tensor");
    if (!context.shapes.contains(tensor) || effects.declarations.contains(tensor.get()))
      reject(loc_, action, "the tensor is declared inside the loop");
    require_countable(stmt, action);
    require_scalar_accesses(loop_.body, tensor, loc_, action);
    walk_preorder(loop_.body, [&](const Stmt& body_stmt) {
      if (body_stmt.as<Atomic>() != nullptr && body_stmt.as<Atomic>()->destination.buffer == tensor)
        reject(body_stmt->loc, action, "the tensor is updated atomically");
    });
    // Definitions at the start of the body stay before the copy, so that its bounds can use them.
    const auto first_user = std::ranges::find_if(loop_.body, [&](const Stmt& body_stmt) {
      return body_stmt.as<Let>() == nullptr || compute_effects(body_stmt).may_access(tensor.get());
    });
    leading_stmts_.assign(loop_.body.begin(), first_user);
    users_.assign(first_user, loop_.body.end());
  }

  /// Restricts caching to the statements of the loop body from `first_index` to `last_index`, inclusive.
  void restrict_to_range(std::ptrdiff_t first_index, std::ptrdiff_t last_index) {
    const auto begin = loop_.body.begin();
    std::tie(leading_stmts_, users_, trailing_stmts_) =
        std::tuple(Block(begin, begin + first_index), Block(begin + first_index, begin + last_index + 1),
                   Block(begin + last_index + 1, loop_.body.end()));
  }

  /// Builds the cached loop. If `op` is set, the cache starts as its neutral element and is reduced into the tensor.
  PrimitiveResult build_cached_loop(const std::string& scope, std::optional<Op> op) {
    const Shape shape = context_.shapes.at(tensor_);
    const TensorFootprint footprint_region(context_, users_, tensor_, shape);
    PrimitiveResult result{.tensor = make_buffer(tensor_->name + (op ? "_partial" : "_cache"), tensor_->dtype)};
    const auto make_cache_access = [&](const Buffer& buffer, const auto& position) {
      return make_proved_access(buffer, position, loc_);
    };
    const auto make_tensor_access = [&](const auto& position) {
      return make_proved_access(tensor_, footprint_region.to_tensor_indices(position), loc_);
    };

    Block body = leading_stmts_;
    body.emplace_back(
        Allocate{
            .buffer = result.tensor, .shape = footprint_region.allocated_shape, .is_zeroed = false, .scope = scope},
        loc_);
    append_block(
        body, footprint_region.build_loop_nest(result.tensor->name, loc_, result.loops, [&](const auto& position) {
          const Expr initial_value =
              op ? get_exact_identity_element(*op, tensor_->dtype) : make_expr(Load{make_tensor_access(position), {}});
          return Block{Stmt(Store{make_cache_access(result.tensor, position), initial_value}, loc_)};
        }));
    DirtyFlagInserter flag_inserter;
    flag_inserter.cache_buffer = result.tensor;
    Block users = rewrite_accesses(users_, tensor_, shape,
                                   [&](Access& access) { footprint_region.rebase_access(access, result.tensor); });
    const bool is_written = compute_effects(users_).writes.contains(tensor_.get());
    const bool is_sparse = is_written && !writes_every_element();
    if (is_sparse && !op) {
      flag_inserter.dirty_flags = make_buffer(tensor_->name + "_written", DType::UInt8);
      body.emplace_back(
          Allocate{.buffer = flag_inserter.dirty_flags, .shape = footprint_region.allocated_shape, .scope = scope},
          loc_);
      users = flag_inserter.visit_block(users);
    }
    append_block(body, users);
    std::vector<Var> write_back_loops;
    if (is_written) {
      append_block(
          body,
          footprint_region.build_loop_nest(
              result.tensor->name + "_out", loc_, write_back_loops, [&](const auto& position) {
                const Expr value = make_expr(Load{make_cache_access(result.tensor, position), {}});
                const Stmt store(
                    Store{make_tensor_access(position),
                          op ? apply(*op, {make_expr(Load{make_tensor_access(position), {}}), value}) : value},
                    loc_);
                if (!is_sparse) return Block{store};
                const Expr dirty_state =
                    op ? value : make_expr(Load{make_cache_access(flag_inserter.dirty_flags, position), {}});
                return Block{Stmt(If{differ_in_bits(dirty_state, op ? get_exact_identity_element(*op, value.dtype())
                                                                    : constant(DType::UInt8, 0)),
                                     {store}},
                                  loc_)};
              }));
    }
    append_block(body, trailing_stmts_);
    For loop = loop_;
    loop.body = std::move(body);
    result.block = {Stmt(std::move(loop), loc_)};
    return result;
  }

 private:
  /// Returns whether the stores are unconditional and cover a dense box of elements that contains all the accesses.
  [[nodiscard]] bool writes_every_element() const {
    const Effects user_effects = compute_effects(users_);
    std::optional<std::vector<Expr>> indices;
    bool is_dense = !contains<If>(users_) && !contains<Loop>(users_) && !contains<Jump>(users_);
    analysis::for_each_access(users_, [&](const Access& access, bool) {
      if (access.buffer != tensor_) return;
      is_dense &= !access.mask && are_identical(access.indices, indices.value_or(access.indices));
      indices = access.indices;
    });
    StorageSet unit_step_indices;
    walk_preorder(users_, [&](const Stmt& stmt) {
      const auto* loop = stmt.as<For>();
      if (loop != nullptr && is_int(loop->step, 1) && !user_effects.may_affect(loop->begin) &&
          !user_effects.may_affect(loop->end))
        unit_step_indices.insert(loop->index.get());
    });
    for (const Expr& subscript : *indices) {
      int varying_term_count = 0;
      for (const auto& [term, coefficient] : analysis::to_linear_form(subscript).terms) {
        if (user_effects.may_affect(term))
          is_dense &= ++varying_term_count == 1 && coefficient == 1 && unit_step_indices.erase(term.get()) == 1;
      }
      is_dense &= !reads_memory(subscript) && context_.ranges.is_fixed(subscript);
    }
    return is_dense;
  }

  Context& context_;
  const For& loop_;
  SourceLoc loc_;
  Buffer tensor_;
  LoopRangeScope loop_scope_;
  Block leading_stmts_, users_, trailing_stmts_;
};

}  // namespace

PrimitiveResult cache(Context& context, const Stmt& loop, const Buffer& tensor, const std::string& scope) {
  const std::string action = fmt::format("cache `{}` in {}", tensor->name, describe_loop(as_loop(loop)));
  return CacheBuilder(context, loop, tensor, action).build_cached_loop(scope, std::nullopt);
}

PrimitiveResult cache_reduction(Context& context, const Stmt& loop, const Buffer& tensor, const std::string& scope) {
  const std::string action =
      fmt::format("reduce into a cache of `{}` in {}", tensor->name, describe_loop(as_loop(loop)));
  CacheBuilder builder(context, loop, tensor, action);
  std::vector<analysis::Use> uses = analysis::collect_uses(as_loop(loop));
  std::erase_if(uses, [&](const analysis::Use& use) { return use.storage_id != get_root_buffer(tensor); });
  const auto is_update = [](const analysis::Use& use) { return use.update_op.has_value(); };
  const auto first_update = std::ranges::find_if(uses, is_update);
  if (first_update == uses.end())
    reject(loop->loc, action, "the loop does not update the tensor with a reduction operator, such as `+=`");
  // Statements before the first update or after the last one keep accessing the original tensor.
  const std::size_t last_position = std::find_if(uses.rbegin(), uses.rend(), is_update)->stmt_index;
  const std::optional<Op> op = first_update->update_op;
  for (const analysis::Use& use : uses) {
    if (use.update_op != op && use.stmt_index >= first_update->stmt_index && use.stmt_index <= last_position)
      reject(use.loc, action,
             "this access lies between updates of the tensor, but is not an update with the same operator");
  }
  builder.restrict_to_range(static_cast<std::ptrdiff_t>(first_update->stmt_index),
                            static_cast<std::ptrdiff_t>(last_position));
  return builder.build_cached_loop(scope, op);
}

}  // namespace kiln::schedule
