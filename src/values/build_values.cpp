// Builds the value form in one walk, as structured control flow allows (Brandis and Moessenboeck, "Single-pass
// generation of static single-assignment form for structured languages", 1994).
//   v = v + 1   =>   v_1 = v + 1, and `v` now maps to v_1
//   v = w       =>   no instruction, and `v` now maps to the value of `w`
// A loop or a branch carries each outer variable that it assigns.
#include "values/build_values.h"

#include <algorithm>
#include <utility>

#include "ir/effects.h"
#include "ir/traverse.h"

namespace kiln::values {
namespace {

using ir::Block;
using ir::Expr;
using ir::Stmt;
using ir::Var;
using Variables = std::vector<Var>;

class ValueBuilder final : ir::Cloner {
 public:
  Region build_body(const Block& body) {
    find_assigned_variables(body);
    return build_region(body, {});
  }

 private:
  /// Sibling blocks may declare the same variable. The first keeps its identity.
  Var declare_var(const Var& variable) override {
    return declared_ids_.insert(variable.get()).second
               ? Rewriter::declare_var(variable)  // NOLINT(bugprone-parent-virtual-call)
               : Cloner::declare_var(variable);
  }

  /// Returns the variables that `block` assigns and does not declare. Records the same for each statement with blocks.
  Variables find_assigned_variables(const Block& block) {
    Variables assigned_variables;
    ir::StorageSet seen_ids;
    const auto add_variable = [&](const Var& variable) {
      if (seen_ids.insert(variable.get()).second) assigned_variables.push_back(variable);
    };
    for (const Stmt& stmt : block) {
      if (const auto* assign = stmt.as<ir::Assign>()) add_variable(assign->var);
      if (const Var* variable = get_declared_var(stmt)) seen_ids.insert(variable->get());
      Variables nested_variables;
      ir::StorageSet nested_seen_ids;
      if (const auto* loop = stmt.as<ir::For>()) nested_seen_ids.insert(loop->index.get());
      for_each_block(stmt, [&](const Block& nested_block) {
        for (const Var& variable : find_assigned_variables(nested_block)) {
          if (nested_seen_ids.insert(variable.get()).second) nested_variables.push_back(variable);
        }
      });
      std::ranges::for_each(nested_variables, add_variable);
      if (!nested_variables.empty()) assigned_variables_[stmt.operator->()] = std::move(nested_variables);
    }
    return assigned_variables;
  }

  Var get_value(const Var& variable) {
    Var value;
    static_cast<Expr&>(value) = visit_expr(variable);
    return value;
  }

  Variables get_values(const Variables& variables) {
    Variables values;
    for (const Var& variable : variables) values.push_back(get_value(variable));
    return values;
  }

  void set_values(const Variables& variables, const Variables& values) {
    for (std::size_t i = 0; i < variables.size(); ++i) add_replacement(variables[i], values[i]);
  }

  /// Creates a new value for `variable`. All values of one variable have the same shape.
  Var make_value(const Var& variable) { return {variable.name(), variable.dtype(), get_value(variable).shape()}; }

  Variables make_values(const Variables& variables) {
    Variables values;
    for (const Var& variable : variables) values.push_back(make_value(variable));
    return values;
  }

  /// Builds the region for `block`. Its exit passes `yielded_variables` to the enclosing loop or branch.
  Region build_region(const Block& block, const Variables& yielded_variables) {
    Region region;
    for (const Stmt& stmt : block) {
      if (const auto* jump = stmt.as<ir::Jump>()) {
        region.exit = {*jump, *jump == ir::Jump::Return ? Variables() : get_values(*loop_variables_), stmt->loc};
        return region;
      }
      add_instruction(stmt, region.instructions);
    }
    region.exit = {std::nullopt, get_values(yielded_variables), block.empty() ? SourceLoc() : block.back()->loc};
    region.exit.loc.label = nullptr;
    return region;
  }

  void add_instruction(const Stmt& stmt, std::vector<Instruction>& out) {
    if (const auto* let = stmt.as<ir::Let>()) {
      const Expr initial_value = visit_expr(let->value);
      add_definition(let->var, declare_var(let->var), initial_value, stmt->loc, out);
    } else if (const auto* assign = stmt.as<ir::Assign>()) {
      add_definition(assign->var, make_value(assign->var), visit_expr(assign->value), stmt->loc, out);
    } else if (const auto* branch = stmt.as<ir::If>()) {
      out.push_back({build_branch(*branch, assigned_variables_[stmt.operator->()]), stmt->loc});
    } else if (stmt.as<ir::For>() != nullptr || stmt.as<ir::Loop>() != nullptr) {
      out.push_back({build_loop(stmt, assigned_variables_[stmt.operator->()]), stmt->loc});
    } else {
      out.push_back({Effect{rebuild_node(stmt)}, stmt->loc});
    }
  }

  void add_definition(const Var& variable, const Var& value, const Expr& definition, const SourceLoc& loc,
                      std::vector<Instruction>& out) {
    // A labeled copy is kept because a schedule may refer to it.
    const bool is_copy = definition.as<ir::Variable>() != nullptr && are_identical(definition.shape(), value.shape());
    if (is_copy && !loc.label) return add_replacement(variable, definition);
    out.push_back({Define{value, definition}, loc});
    add_replacement(variable, value);
  }

  Branch build_branch(const ir::If& source, const Variables& variables) {
    Branch branch{.condition = visit_expr(source.condition), .results = make_values(variables)};
    const Variables entry_values = get_values(variables);
    branch.then_region = build_region(source.then_block, variables);
    set_values(variables, entry_values);
    branch.else_region = build_region(source.else_block, variables);
    set_values(variables, branch.results);

    // Variables that are assigned only in a region that ends in a jump need no branch result.
    for (const auto& [jumping_region, fallthrough_region] :
         {std::pair(&branch.then_region, &branch.else_region), {&branch.else_region, &branch.then_region}}) {
      if (!jumping_region->exit.jump || fallthrough_region->exit.jump ||
          !are_same_values(fallthrough_region->exit.operands, entry_values))
        continue;
      set_values(variables, entry_values);
      fallthrough_region->exit.operands.clear();
      branch.results.clear();
    }
    return branch;
  }

  static bool are_same_values(const Variables& a, const Variables& b) {
    return std::ranges::equal(a, b, {}, &Var::get, &Var::get);
  }

  Loop build_loop(const Stmt& stmt, const Variables& variables) {
    Loop loop;
    const auto* range = stmt.as<ir::For>();
    if (range != nullptr) {
      ir::For header = *range;
      header.body.clear();
      loop.header = *rebuild_node(Stmt(std::move(header))).as<ir::For>();
    }
    for (const Var& variable : variables)
      loop.carried_values.push_back({get_value(variable), make_value(variable), make_value(variable)});
    for (std::size_t i = 0; i < variables.size(); ++i) add_replacement(variables[i], loop.carried_values[i].argument);
    const Variables* outer_variables = std::exchange(loop_variables_, &variables);
    loop.body = build_region(range != nullptr ? range->body : stmt.as<ir::Loop>()->body, variables);
    loop_variables_ = outer_variables;
    for (std::size_t i = 0; i < variables.size(); ++i) add_replacement(variables[i], loop.carried_values[i].result);
    return loop;
  }

  ir::StorageSet declared_ids_;
  std::unordered_map<const ir::StmtNode*, Variables> assigned_variables_;
  const Variables* loop_variables_ = nullptr;  ///< The variables that the innermost loop carries.
};

}  // namespace

Function build_values(const ir::Function& function) {
  Function result{function, ValueBuilder().build_body(function.body)};
  result.signature.body.clear();
  return result;
}

}  // namespace kiln::values
