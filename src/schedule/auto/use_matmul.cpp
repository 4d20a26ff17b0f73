// Replaces matmul nests by the matmul micro-kernel, after grouping the rows that use the same matrix. If sizes are
// known only at run time, matmuls too small to amortize packing run the original loops.
#include "ir/build.h"
#include "schedule/auto/auto_schedule.h"
#include "schedule/loops.h"
#include "schedule/matmul_nests.h"
#include "schedule/primitives.h"

namespace kiln::schedule {
namespace {

using namespace ir;

constexpr std::int64_t min_matmul_rows = 4;
constexpr std::int64_t min_matmul_columns = 8;
constexpr std::int64_t min_matmul_depth = 8;
/// Limits the group size on a GPU, which needs far more groups than there may be distinct keys.
constexpr std::int64_t max_gpu_group_rows = 32;

class MatmulSelector final : public Walker {
 public:
  MatmulSelector(const Function& function, bool is_gpu_target) : Walker(function), is_gpu_target_(is_gpu_target) {}

 private:
  void transform_stmt(const Stmt& stmt, Block& out) override {
    const auto matmul =
        stmt.as<For>() != nullptr && !has_annotated_loop({stmt}) ? find_matmul_nest(as_loop(stmt)) : std::nullopt;
    const auto new_stmts = !matmul       ? std::nullopt
                           : matmul->key ? try_group_and_raise(stmt, *matmul)
                                         : try_raise_matmul(context, stmt, *matmul);
    append_block(out, new_stmts ? *new_stmts : Block{visit_children(stmt)});
  }

  std::optional<Block> try_group_and_raise(const Stmt& stmt, const MatmulNest& matmul) {
    if (is_int(make_size_condition(as_loop(stmt), matmul), 0)) return std::nullopt;
    const auto grouping_result =
        try_primitive([&] { return group_by(context, stmt, matmul.key, is_gpu_target_ ? max_gpu_group_rows : 0); });
    if (!grouping_result) return std::nullopt;
    bool is_matmul = false;
    const auto is_member_loop = make_loop_matcher(grouping_result->loops[1]);
    const Block new_stmts = edit_block(
        context, grouping_result->block, is_member_loop, [&](Context& inner_context, const Block& member_stmts) {
          const auto group_matmul = find_matmul_nest(as_loop(member_stmts[0]));
          is_matmul = group_matmul && !group_matmul->key;
          return is_matmul ? try_raise_matmul(inner_context, member_stmts[0], *group_matmul).value_or(member_stmts)
                           : member_stmts;
        });
    return is_matmul ? std::optional(new_stmts) : std::nullopt;
  }

  [[nodiscard]] Expr make_size_condition(const For& row_loop, const MatmulNest& matmul) const {
    const auto make_min_trips_condition = [&](const For& loop, std::int64_t min_trip_count) {
      return index(min_trip_count) <= compute_loop_trip_count(loop, ranges);
    };
    return ranges.simplify_expr((is_gpu_target_ ? boolean(true) : make_min_trips_condition(row_loop, min_matmul_rows)) &
                                make_min_trips_condition(matmul.column_loop, min_matmul_columns) &
                                make_min_trips_condition(matmul.depth_loop, min_matmul_depth));
  }

  std::optional<Block> try_raise_matmul(Context& inner_context, const Stmt& stmt, const MatmulNest& matmul) {
    const Expr size_condition = make_size_condition(as_loop(stmt), matmul);
    if (is_int(size_condition, 0)) return std::nullopt;
    const std::size_t checkpoint = ranges.get_checkpoint();
    ranges.assume_condition(size_condition);
    const Block new_stmts = raise_matmuls(inner_context, stmt);
    ranges.restore_checkpoint(checkpoint);
    if (!contains<CopyOut>(new_stmts)) return std::nullopt;
    return is_int(size_condition, 1)
               ? new_stmts
               : Block{Stmt(If{size_condition, new_stmts, clone_block({stmt}, "_small")}, stmt->loc)};
  }

  bool is_gpu_target_;
};

}  // namespace

Block use_matmul(const Function& function, const AutoOptions& options) {
  return MatmulSelector(function, options.is_gpu_target).rewrite_function();
}

}  // namespace kiln::schedule
