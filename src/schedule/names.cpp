#include "schedule/names.h"

#include <algorithm>

#include "frontend/formula.h"
#include "ir/build.h"
#include "schedule/loops.h"

namespace kiln::schedule {
namespace {

using namespace ir;

std::string add_backticks(const std::string& name) { return "`" + name + "`"; }

}  // namespace

Var find_loop(const Function& function, const LoopRef& loop) {
  Block all_loops;
  walk_preorder(function.body, [&](const Stmt& stmt) {
    if (stmt.as<For>() != nullptr) all_loops.push_back(stmt);
  });
  const auto filter_loops = [&](const auto& predicate) {
    Block filtered_loops;
    std::ranges::copy_if(all_loops, std::back_inserter(filtered_loops),
                         [&](const Stmt& stmt) { return predicate(as_loop(stmt)); });
    return filtered_loops;
  };
  Block matching_loops = filter_loops([&](const For& candidate) {
    return loop.id ? candidate.index.id() == loop.id : candidate.label == loop.name && !loop.name.empty();
  });
  if (matching_loops.empty() && !loop.id)
    matching_loops = filter_loops([&](const For& candidate) { return candidate.index.name() == loop.name; });
  if (matching_loops.size() == 1) return as_loop(matching_loops[0]).index;
  if (matching_loops.empty()) {
    throw_error<ScheduleError>(function.loc, "unknown-loop", "`{}` has no loop `{}`{}; its loops are: {}",
                               function.name, loop.name, loop.id ? " any more" : "",
                               all_loops.empty() ? "none" : join(all_loops, [](const Stmt& candidate) {
                                 return add_backticks(get_loop_name(as_loop(candidate)));
                               }));
  }
  Diagnostic diagnostic{
      "ambiguous-name",
      make_remark(function.loc, fmt::format("{} loops are named `{}`; add `#! label: name` above the intended loop",
                                            matching_loops.size(), loop.name))};
  for (const Stmt& candidate : matching_loops)
    diagnostic.notes.push_back(make_remark(candidate->loc, "a loop with this name is here"));
  throw ScheduleError(std::move(diagnostic));
}

Buffer find_tensor(const Function& function, const TensorRef& tensor) {
  std::vector<Buffer> all_tensors;
  for (const Param& param : function.params) {
    if (param.as_array() != nullptr) all_tensors.push_back(param.as_array()->buffer);
  }
  walk_preorder(function.body, [&](const Stmt& stmt) {
    if (const Buffer buffer = get_declared_buffer(stmt).first) all_tensors.push_back(buffer);
  });
  const auto is_match = [&](const Buffer& candidate) {
    return tensor.id ? candidate->id == tensor.id : candidate->name == tensor.name;
  };
  const auto match_count = std::ranges::count_if(all_tensors, is_match);
  if (match_count == 1) return *std::ranges::find_if(all_tensors, is_match);
  if (match_count > 1)
    throw_error<ScheduleError>(function.loc, "ambiguous-name", "{} tensors are named `{}`; give each a unique name",
                               match_count, tensor.name);
  throw_error<ScheduleError>(function.loc, "unknown-tensor", "`{}` has no tensor `{}`; its tensors are: {}",
                             function.name, tensor.name,
                             join(all_tensors, [](const Buffer& candidate) { return add_backticks(candidate->name); }));
}

std::size_t find_in_body(const Function& function, const Stmt& loop, const LoopRef& target) {
  const auto has_label = [&](const Stmt& stmt) {
    return !target.id && stmt->loc.label && *stmt->loc.label == target.name;
  };
  const Var index = contains(function.body, has_label) ? Var() : find_loop(function, target);
  const auto is_target = [&](const Stmt& stmt) { return index ? make_loop_matcher(index)(stmt) : has_label(stmt); };
  const Block& body = as_loop(loop).body;
  for (std::size_t position = body.size(); position-- > 0;) {
    if (contains({body[position]}, is_target)) return position;
  }
  throw_error<ScheduleError>(loop->loc, "unknown-loop", "`{}` is not inside {}", target.name,
                             describe_loop(as_loop(loop)));
}

Expr parse_key(const Context& context, const Stmt& stmt, const std::string& text) {
  const For& loop = as_loop(stmt);
  std::map<std::string, frontend::Value> names;
  const auto bind_name = [&](const Expr& var, const Expr& value) {
    if (var.as<Variable>() != nullptr && !var.is_tile())
      names[var.as<Variable>()->name] = frontend::NumericValue{value, var.dtype() == DType::Int64};
  };
  for (const Param& param : context.function.params) {
    if (param.as_scalar() != nullptr) bind_name(param.as_scalar()->var, param.as_scalar()->var);
    for (const Expr& extent : param.as_array() != nullptr ? param.as_array()->shape : Shape())
      bind_name(extent, extent);
  }
  Rewriter definitions;
  const auto contains_loop = [&](const Stmt& body_stmt) {
    return compute_effects(body_stmt).declarations.contains(loop.index.get());
  };
  const std::function<void(const Block&)> collect_names = [&](const Block& block) {
    for (const Stmt& body_stmt : block) {
      if (const auto [buffer, shape] = get_declared_buffer(body_stmt); buffer)
        names[buffer->name] = frontend::make_full_view(buffer, *shape);
      if (const Var* var = get_declared_var(body_stmt);
          var != nullptr && (body_stmt.as<For>() == nullptr || contains_loop(body_stmt)))
        bind_name(*var, *var);
      if (!contains_loop(body_stmt)) continue;
      for_each_block(body_stmt, [&](const Block& child_block) {
        std::ranges::any_of(child_block, contains_loop) ? collect_names(child_block) : void();
      });
      return;
    }
  };
  for (const Param& param : context.function.params) {
    if (const auto* array = param.as_array()) names[param.name] = frontend::make_full_view(array->buffer, array->shape);
  }
  collect_names(context.function.body);
  // The key may also refer to definitions in the loop body, which are inlined.
  const Effects body_effects = compute_effects(loop.body);
  for (const Stmt& body_stmt : loop.body) {
    const auto* let = body_stmt.as<Let>();
    if (let == nullptr || body_effects.writes.contains(let->var.get()) || has_tiles({body_stmt})) continue;
    definitions.add_replacement(let->var, definitions.visit_expr(let->value));
    bind_name(let->var, definitions.visit_expr(let->var));
  }
  try {
    const frontend::Formula key = frontend::evaluate_formula(text, names);
    for (const Stmt& body_stmt : key.prologue) {
      if (body_stmt.as<Let>() == nullptr)
        reject(stmt->loc, "group " + describe_loop(loop),
               "the key must be an expression without side effects or control flow");
      definitions.add_replacement(body_stmt.as<Let>()->var, definitions.visit_expr(body_stmt.as<Let>()->value));
    }
    return definitions.visit_expr(key.value.expr);
  } catch (const CompileError& error) {
    throw ScheduleError(error.diagnostic());
  }
}

}  // namespace kiln::schedule
