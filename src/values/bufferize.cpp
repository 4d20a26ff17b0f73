// Decides for each value whether it is recomputed, updated in place or copied.
//
//   a_2, b_2 = for i in range(n) with (a_1 = a, b_1 = b):        for i in range(n):
//       t = a_1 * 2                                                  t = a * 2  # recomputed
//       u = t + b_1                                         =>       u = t + b
//       yield b_1, u                                                 a = b.copy()
//                                                                    b = u.copy()
//
// 1. A tile is recomputed if the target's policy asks for that, and no buffer that it reads is written while it is
//    live. Its operands then stay live until its last use, so the next step cannot overwrite them.
// 2. Values share a variable where their live ranges allow: see storage_classes.cpp.
// 3. The remaining transfers of each region exit form a parallel copy, which is sequentialized.
#include "values/bufferize.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "ir/build.h"
#include "ir/operands.h"
#include "ir/traverse.h"
#include "values/storage_classes.h"

namespace kiln::values {
namespace {

using ir::Block;
using ir::Expr;
using ir::Placement;
using ir::Var;

/// Visits the subexpressions of `expr` that are evaluated at each use if the tile is recomputed.
void walk_recomputed_subexprs(const Expr& expr, const ir::ExprVisitor& visit) {
  const auto walk_operand = [&](const Expr& subexpr) { walk_recomputed_subexprs(subexpr, visit); };
  if (is_elementwise(expr)) visit(expr);
  if (is_elementwise(expr) && expr.as<ir::Variable>() == nullptr) return for_each_operand(expr, walk_operand);
  std::ranges::for_each(expr.shape(), walk_operand);
}

RecomputeCandidate make_candidate(const ValueInfo& info) {
  const Scope* scope = info.definition.scope;
  const auto is_in_inner_loop = [&](const ProgramPoint& use) { return use.scope->loop_depth > scope->loop_depth; };
  RecomputeCandidate candidate{*info.as_define(), static_cast<int>(info.uses.size()),
                               std::ranges::any_of(info.uses, is_in_inner_loop)};
  for (; scope->loop_depth > 0; scope = scope->parent) {
    const auto* loop = std::get_if<Loop>(&scope->owner->kind);
    if (loop != nullptr && loop->header) candidate.enclosing_loops.push_back(&*loop->header);
  }
  return candidate;
}

ir::StorageSet choose_recomputed_tiles(Liveness& liveness, RecomputePolicy& policy) {
  ir::StorageSet recomputed_ids;
  std::unordered_map<ir::StorageId, ir::StorageSet> read_buffers;
  for (const ValueInfo& info : liveness.get_values()) {
    if (info.as_define() == nullptr || !info.value.is_tile() || info.is_transferred) continue;
    ir::StorageSet buffers;
    walk_recomputed_subexprs(info.as_define()->expr, [&](const Expr& subexpr) {
      ir::for_each_field<ir::Buffer>(subexpr->kind,
                                     [&](const ir::Buffer& buffer) { buffers.insert(get_root_buffer(buffer)); });
      if (const auto it = read_buffers.find(subexpr.get()); it != read_buffers.end())
        buffers.insert(it->second.begin(), it->second.end());
    });
    if (liveness.is_written_while_live(buffers, info) || !policy.should_recompute(make_candidate(info))) continue;
    recomputed_ids.insert(info.value.get());
    read_buffers[info.value.get()] = std::move(buffers);
  }
  for (const ValueInfo& info : std::views::reverse(liveness.get_values())) {
    if (!recomputed_ids.contains(info.value.get())) continue;
    walk_recomputed_subexprs(info.as_define()->expr,
                             [&](const Expr& subexpr) { liveness.extend_live_range(subexpr, info); });
  }
  return recomputed_ids;
}

/// Emits the source IR. The `Rewriter` base maps each value to its variable.
class VariableWriter final : ir::Rewriter {
 public:
  VariableWriter(const Liveness& liveness, const StorageClasses& classes, const ir::StorageSet& recomputed_ids,
                 Placement default_initial_placement)
      : liveness_(liveness),
        classes_(classes),
        recomputed_ids_(recomputed_ids),
        default_placement_(default_initial_placement) {
    ir::StorageSet seen_classes;
    for (const ValueInfo& info : liveness.get_values()) {
      const StorageClass* storage = classes.find_class(info.value);
      if (storage != nullptr && seen_classes.insert(storage).second) plan_declaration(*storage);
    }
  }

  Block write_region(const Region& region, const std::vector<Var>& receivers) {
    Block out;
    for (const Instruction& instruction : region.instructions) {
      SourceLoc loc = instruction.loc;
      loc.label = nullptr;
      if (const auto it = early_declarations_.find(&instruction); it != early_declarations_.end()) {
        for (const StorageClass* storage : it->second) declare_with_zero(*storage, loc, out);
      }
      std::visit([&](const auto& node) { write_instruction(node, instruction.loc, out); }, instruction.kind);
    }
    const Exit& exit = region.exit;
    write_parallel_copy(exit.jump ? *loop_arguments_ : receivers, exit.operands, exit.loc, out);
    if (exit.jump) out.emplace_back(*exit.jump, exit.loc);
    return out;
  }

 private:
  /// Declares the variable at its first value if that dominates the others, and otherwise before the loop or branch.
  void plan_declaration(const StorageClass& storage) {
    const ValueInfo& first_member = *storage.members.begin()->second;
    const auto is_argument = [](const ValueInfo& info) { return info.definition.scope->owner == info.instruction; };
    const Scope* scope =
        is_argument(first_member) ? first_member.definition.scope->parent : first_member.definition.scope;
    const Instruction* insertion_point =
        std::holds_alternative<Branch>(first_member.instruction->kind) ? first_member.instruction : nullptr;
    for (; scope->end < storage.members.rbegin()->first; scope = scope->parent) insertion_point = scope->owner;
    if (insertion_point != nullptr) early_declarations_[insertion_point].push_back(&storage);
  }

  Var declare_class(const StorageClass& storage) {
    Var variable = variables_[&storage] = declare_var(storage.representative);
    for (const ValueInfo* member : std::views::values(storage.members)) add_replacement(member->value, variable);
    return variable;
  }

  void declare_with_zero(const StorageClass& storage, const SourceLoc& loc, Block& out) {
    const Var variable = declare_class(storage);
    out.emplace_back(ir::Let{variable, splat(ir::constant(variable.dtype(), 0), variable.shape()),
                             variable.is_tile() ? default_placement_ : Placement::Stored},
                     loc);
  }

  void write_assignment(const StorageClass& storage, const Expr& source, const SourceLoc& loc, Block& out) {
    if (const auto it = variables_.find(&storage); it != variables_.end()) {
      out.emplace_back(ir::Assign{it->second, source}, loc);
    } else {
      out.emplace_back(ir::Let{declare_class(storage), source}, loc);
    }
  }

  /// Assigns a variable once no remaining move reads it. A cycle is broken with a temporary.
  void write_parallel_copy(const std::vector<Var>& receivers, const std::vector<Var>& operands, SourceLoc loc,
                           Block& out) {
    struct Move {
      const StorageClass* target;
      const StorageClass* source_class;
      Expr source;
    };
    loc.label = nullptr;
    std::vector<Move> moves;
    std::unordered_map<const StorageClass*, int> reader_counts;
    std::unordered_map<const StorageClass*, std::size_t> move_by_target;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const Move move{classes_.find_class(receivers[i]), classes_.find_class(operands[i]), visit_expr(operands[i])};
      if (move.target == move.source_class) continue;
      ++reader_counts[move.source_class];
      move_by_target[move.target] = moves.size();
      moves.push_back(move);
    }
    const auto write_chain = [&](const StorageClass* target) {
      while (reader_counts[target] == 0 && move_by_target.contains(target)) {
        const Move& move = moves[move_by_target.extract(target).mapped()];
        write_assignment(*target, move.source, loc, out);
        target = move.source_class;
        --reader_counts[target];
      }
    };
    for (const Move& move : moves) write_chain(move.target);
    for (Move& move : moves) {
      if (!move_by_target.contains(move.target)) continue;
      const Var temporary(move.source.as<ir::Variable>()->name, move.source.dtype(), move.source.shape());
      out.emplace_back(ir::Let{temporary, std::exchange(move.source, temporary)}, loc);
      const StorageClass* freed_class = std::exchange(move.source_class, nullptr);
      --reader_counts[freed_class];
      write_chain(freed_class);
    }
  }

  void write_instruction(const Define& node, const SourceLoc& loc, Block& out) {
    const bool is_unused_constant = liveness_.get_info(node.value).uses.empty() && !loc.label &&
                                    get_splat_value(node.expr).as<ir::Literal>() != nullptr;
    if (is_unused_constant) return;
    const Expr source = visit_expr(node.expr);
    if (const StorageClass* storage = classes_.find_class(node.value))
      return write_assignment(*storage, source, loc, out);
    const Placement placement = recomputed_ids_.contains(node.value.get()) ? Placement::Recomputed : Placement::Stored;
    out.emplace_back(ir::Let{declare_var(node.value), source, placement}, loc);
  }

  void write_instruction(const Effect& node, const SourceLoc& /*loc*/, Block& out) {
    out.push_back(rebuild_node(node.stmt));
  }

  void write_instruction(const Branch& node, const SourceLoc& loc, Block& out) {
    out.emplace_back(ir::If{visit_expr(node.condition), write_region(node.then_region, node.results),
                            write_region(node.else_region, node.results)},
                     loc);
  }

  void write_instruction(const Loop& node, const SourceLoc& loc, Block& out) {
    std::vector<Var> arguments;
    std::vector<Var> initial_values;
    for (const CarriedValue& carried : node.carried_values) {
      arguments.push_back(carried.argument);
      initial_values.push_back(carried.initial_value);
    }
    write_parallel_copy(arguments, initial_values, loc, out);
    const std::vector<Var>* outer_arguments = std::exchange(loop_arguments_, &arguments);
    if (node.header) {
      ir::For loop = *rebuild_node(ir::Stmt(*node.header)).as<ir::For>();
      loop.body = write_region(node.body, arguments);
      out.emplace_back(std::move(loop), loc);
    } else {
      out.emplace_back(ir::Loop{write_region(node.body, arguments)}, loc);
    }
    loop_arguments_ = outer_arguments;
  }

  const Liveness& liveness_;
  const StorageClasses& classes_;
  const ir::StorageSet& recomputed_ids_;
  Placement default_placement_;  ///< Used for a tile that is declared before it has a value.
  std::unordered_map<const Instruction*, std::vector<const StorageClass*>> early_declarations_;
  std::unordered_map<const StorageClass*, Var> variables_;
  const std::vector<Var> no_arguments_;
  const std::vector<Var>* loop_arguments_ = &no_arguments_;
};

}  // namespace

bool is_elementwise(const Expr& expr) {
  return expr.as<ir::Reduce>() == nullptr && expr.as<ir::Scan>() == nullptr && expr.as<ir::Argsort>() == nullptr &&
         expr.as<ir::Matmul>() == nullptr && expr.as<ir::Reshape>() == nullptr;
}

ir::Function bufferize(const Function& function, RecomputePolicy* policy) {
  Liveness liveness(function);
  const ir::StorageSet recomputed_ids =
      policy != nullptr ? choose_recomputed_tiles(liveness, *policy) : ir::StorageSet();
  const StorageClasses classes(function, liveness, recomputed_ids);
  ir::Function result = function.signature;
  result.body = VariableWriter(liveness, classes, recomputed_ids,
                               policy != nullptr ? Placement::Uninitialized : Placement::Stored)
                    .write_region(function.body, {});
  return result;
}

}  // namespace kiln::values
