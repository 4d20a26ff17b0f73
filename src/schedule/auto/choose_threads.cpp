// Binds to CPU threads each outermost loop that is independent except for reductions.
#include <algorithm>

#include "schedule/auto/auto_schedule.h"
#include "schedule/loops.h"

namespace kiln::schedule {
namespace {

using namespace ir;

struct ParallelLoopSelector final : Walker {
  using Walker::Walker;

  [[nodiscard]] bool should_parallelize(const For& loop) const {
    if (!is_countable(loop)) return false;
    const analysis::LoopDependences dependences(loop, ranges);
    // Contended atomics are slower on several cores than on one.
    return !dependences.find_dependence({analysis::IterationOrder::Earlier}) &&
           std::ranges::none_of(dependences.find_reductions(), &analysis::Reduction::is_atomic);
  }

  void transform_stmt(const Stmt& stmt, Block& out) override {
    const auto* loop = stmt.as<For>();
    if (loop != nullptr && (loop->binding != Binding::None || loop->kind == LoopKind::Overlapping)) {
      out.push_back(stmt);
    } else if (loop != nullptr && should_parallelize(*loop)) {
      For bound_loop = *loop;
      bound_loop.binding = Binding::Cpu;
      out.emplace_back(std::move(bound_loop), stmt->loc);
    } else {
      out.push_back(loop != nullptr && loop->is_vectorized ? stmt : visit_children(stmt));
    }
  }
};

}  // namespace

Block choose_threads(const Function& function, const AutoOptions& options) {
  return options.has_grid ? function.body : ParallelLoopSelector(function).rewrite_function();
}

}  // namespace kiln::schedule
