// Annotates each loop that carries no dependence as independent, so that later stages need not repeat the analysis.
#include "schedule/auto/auto_schedule.h"
#include "schedule/loops.h"

namespace kiln::schedule {
namespace {

using namespace ir;

struct IndependenceAnnotator final : Walker {
  using Walker::Walker;

  bool has_grid = false;

  [[nodiscard]] bool is_independent(const For& loop) const {
    if (loop.kind == LoopKind::Independent || !is_countable(loop)) return false;
    // A loop over tiles stays serial if the kernel has a grid, or if the loop is `Overlapping`.
    if ((has_grid || loop.kind == LoopKind::Overlapping) && has_tiles(loop.body)) return false;
    const analysis::LoopDependences dependences(loop, ranges);
    return !dependences.find_dependence({analysis::IterationOrder::Earlier}) && dependences.find_reductions().empty();
  }

  void transform_stmt(const Stmt& stmt, Block& out) override {
    out.push_back(stmt.as<For>() != nullptr && as_loop(stmt).is_vectorized ? stmt : visit_children(stmt));
    if (stmt.as<For>() == nullptr || !is_independent(as_loop(stmt))) return;
    For loop = as_loop(out.back());
    loop.kind = LoopKind::Independent;
    out.back() = Stmt(std::move(loop), stmt->loc);
  }
};

}  // namespace

Block annotate_independent_loops(const Function& function, const AutoOptions& options) {
  IndependenceAnnotator annotator(function);
  annotator.has_grid = options.has_grid;
  return annotator.rewrite_function();
}

}  // namespace kiln::schedule
