// Prefetches indirectly indexed rows, which hardware prefetchers cannot predict, a few iterations ahead.
//   for p: ... x[ids[p], j in lanes] ...   =>   for p: ... x[ids[p], j] ...; prefetch x[ids[min(p + 8, last)], j]
// The index load is clamped, and follows the statement, which proves the array nonempty. Expects checks to be explicit.
#include "targets/cpu/passes/prefetch_gathers.h"

#include <algorithm>

#include "analysis/accesses.h"
#include "ir/build.h"
#include "schedule/context.h"

namespace kiln::cpu {
namespace {

using namespace ir;

// Prefetch distances in iterations, for loops whose iterations access one vector of a row or a whole row.
constexpr std::int64_t gather_distance_vectors = 12;
constexpr std::int64_t gather_distance_rows = 2;
constexpr int max_gather_index_size = 40;

class GatherPrefetcher final : public schedule::Walker {
 public:
  using Walker::Walker;

 private:
  void transform_stmt(const Stmt& stmt, Block& out) override {
    out.push_back(visit_children(stmt));
    const auto* let = stmt.as<Let>();
    if (let != nullptr && let->var.dtype() == DType::Int64 && ranges.is_fixed(let->var)) {
      if (const Expr value = definitions_.visit_expr(let->value); value->node_count <= max_gather_index_size)
        definitions_.add_replacement(let->var, value);
    }
    const auto vector_loop = std::ranges::find_if(context.loops, &For::is_vectorized);
    if (vector_loop == context.loops.end() || context.loops.size() < 2 || contains<For>({stmt}) ||
        contains<If>({stmt}) || contains<Loop>({stmt}))
      return;
    const bool is_inside_vector_loop = vector_loop + 1 != context.loops.end();
    const For& loop = *context.loops.end()[is_inside_vector_loop ? -1 : -2];
    std::vector<Expr> prefetched_addresses;
    analysis::for_each_access(stmt, [&](const Access& access, bool is_write) {
      const Expr future_address = compute_future_address(
          access, (*vector_loop)->index, loop, is_inside_vector_loop ? gather_distance_vectors : gather_distance_rows);
      if (!future_address || std::ranges::any_of(prefetched_addresses, [&](const Expr& other_address) {
            return are_identical(other_address, future_address);
          }))
        return;
      prefetched_addresses.push_back(future_address);
      // Binding the indices to variables lets them be hoisted out of the vector loop.
      Access row = future_address.as<Address>()->access;
      for (Expr& subscript : row.indices) {
        if (!reads_memory(subscript) || uses_var(subscript, (*vector_loop)->index)) continue;
        const Var index_var("prefetch_index", DType::Int64);
        out.emplace_back(Let{index_var, std::exchange(subscript, index_var)}, stmt->loc);
      }
      out.emplace_back(make_prefetch({row}, is_write, 3), stmt->loc);
    });
  }

  Expr compute_future_address(const Access& access, const Var& lane, const For& loop, std::int64_t distance) {
    const auto contiguous_axis = context.get_contiguous_axis(access.buffer, access.indices.size());
    if (!ranges.is_argument(access.buffer.get()) || !contiguous_axis ||
        !is_int(analysis::compute_stride(access.indices[*contiguous_axis], lane), 1))
      return {};
    Access future_access = make_unchecked_access(access.buffer, access.indices);
    bool is_gather = false;
    bool is_safe = !access.mask;
    const ExprMapper clamp_loads = [&](const Expr& subexpr) {
      const Expr result = map_operands(subexpr, clamp_loads);
      if (result.as<Load>() == nullptr) return result;
      Load clamped_load = *result.as<Load>();
      is_gather |= uses_var(result, loop.index);
      is_safe &= !clamped_load.source.mask && !uses_var(result, lane);
      for (std::size_t axis = 0; axis < clamped_load.source.indices.size(); ++axis) {
        Expr& subscript = clamped_load.source.indices[axis];
        subscript = min(max(subscript, index(0)), context.shapes.at(clamped_load.source.buffer)[axis] - index(1));
      }
      return make_expr(std::move(clamped_load));
    };
    for (Expr& subscript : future_access.indices)
      subscript = clamp_loads(
          substitute_var(definitions_.visit_expr(subscript), loop.index, loop.index + loop.step * index(distance)));
    return is_gather && is_safe ? make_expr(Address{future_access}) : Expr();
  }

  Rewriter definitions_;
};

}  // namespace

Block prefetch_gathers(const Function& function) { return GatherPrefetcher(function).rewrite_function(); }

}  // namespace kiln::cpu
