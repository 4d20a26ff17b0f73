#include "targets/cpu/passes/instrument.h"

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"

namespace kiln::cpu {
namespace {

using namespace ir;
using Event = Print::Event;

Print make_event(Event kind, const std::string& name, const std::vector<Expr>& values) {
  Print print{Message() << name, kind};
  for (const Expr& value : values) print.message << value;
  return print;
}

Block add_iteration_events(const Block& block) {
  Block out;
  for (const Stmt& original : block) {
    const Stmt stmt = map_blocks(original, add_iteration_events);
    if (!is_declared_independent(stmt)) {
      out.push_back(stmt);
      continue;
    }
    For loop = *stmt.as<For>();
    loop.body.emplace(loop.body.begin(), make_event(Event::Iteration, loop.index.name(), {loop.index}), stmt->loc);
    append_block(out,
                 {make_event(Event::EnterLoop, "", {}), Stmt(loop, stmt->loc), make_event(Event::LeaveLoop, "", {})});
  }
  return out;
}

struct AccessInstrumenter final : Rewriter {
  StorageSet written_arguments;

  void emit_access_event(Event kind, const Access& access, const Expr& value, const SourceLoc& loc, Block& out) const {
    if (!written_arguments.contains(get_root_buffer(access.buffer))) return;
    std::vector<Expr> values{make_expr(Address{make_unchecked_access(access.buffer, access.indices)}),
                             value ? value : index(0)};
    values.insert(values.end(), access.indices.begin(), access.indices.end());
    const Stmt print(make_event(kind, access.buffer->name, values), access.loc.file ? access.loc : loc);
    out.push_back(access.mask ? Stmt(If{access.mask, {print}, {}}) : print);
  }

  void visit_stmt(const Stmt& stmt, Block& out) override {
    for_each_operand(stmt, [&](const Expr& operand) {
      walk_preorder(operand, [&](const Expr& subexpr) {
        if (const auto* load = subexpr.as<Load>()) emit_access_event(Event::Read, load->source, {}, stmt->loc, out);
      });
    });
    if (const auto* store = stmt.as<Store>())
      emit_access_event(Event::Write, store->destination, store->value, stmt->loc, out);
    if (const auto* atomic = stmt.as<Atomic>())
      emit_access_event(Event::Atomic, atomic->destination, {}, stmt->loc, out);
    out.push_back(map_blocks(stmt, [&](const Block& child_block) { return visit_block(child_block); }));
  }
};

}  // namespace

bool is_declared_independent(const Stmt& stmt) {
  const auto* loop = stmt.as<For>();
  return loop != nullptr && (loop->kind == LoopKind::Overlapping || loop->kind == LoopKind::Independent);
}

Block instrument_iterations(const Function& function, int grid_rank) {
  std::vector<Expr> block_indices;
  block_indices.reserve(grid_rank);
  for (int axis = 0; axis < grid_rank; ++axis)
    block_indices.push_back(make_expr(LaunchIndex{LaunchIndex::Kind::BlockIdx, axis}));
  Block body{make_event(Event::Iteration, "", block_indices)};
  append_block(body, add_iteration_events(function.body));
  return body;
}

Block instrument_accesses(const Function& function) {
  AccessInstrumenter instrumenter;
  const Effects effects = compute_effects(function.body);
  for (const Param& param : function.params) {
    if (param.as_array() != nullptr && effects.writes.contains(param.as_array()->buffer.get()))
      instrumenter.written_arguments.insert(param.as_array()->buffer.get());
  }
  return instrumenter.visit_block(function.body);
}

}  // namespace kiln::cpu
