// Branches and loops. Compile-time control flow is evaluated away; run-time control flow merges the names it assigns.
#include <algorithm>

#include "frontend/elaborator.h"
#include "frontend/semantics/conversions.h"
#include "frontend/semantics/infinite_start.h"
#include "ir/build.h"
#include "ir/traverse.h"

namespace kiln::frontend {
namespace {

using namespace ir;

/// Returns whether `value` is safe to compute even when its branch is not taken.
bool can_speculate(const Value& value) {
  const auto* data = value.as<NumericValue>();
  return data != nullptr && !reads_memory(data->expr);
}

Expr make_select_or_logical(const Expr& condition, const Expr& true_value, const Expr& false_value) {
  if (true_value.dtype() != DType::Bool) return select(condition, true_value, false_value);
  if (is_int(false_value, 0) || are_identical(condition, false_value)) return condition & true_value;
  if (is_int(true_value, 1) || are_identical(condition, true_value)) return condition | false_value;
  return select(condition, true_value, false_value);
}

}  // namespace

Elaborator::IncomingPath Elaborator::make_incoming_path(const syntax::Names& names) {
  IncomingPath path{{}, &out_.emit_placeholder()};
  for (const std::string& name : names) {
    const auto it = frame_->env.find(name);
    if (it != frame_->env.end()) path.values.insert(*it);
    const auto flag_it = frame_->env.find(get_bound_flag_name(name));
    path.values[get_bound_flag_name(name)] =
        flag_it != frame_->env.end() ? flag_it->second : make_python_bool(it != frame_->env.end());
  }
  return path;
}

void Elaborator::emit_path_moves(const MergeVariableMap& merge_variables, const std::vector<IncomingPath>& paths) {
  for (const IncomingPath& path : paths) {
    *path.moves = out_.capture_block([&] {
      Moves moves;
      for (const auto& [name, merge_variable] : merge_variables) {
        if (const auto it = path.values.find(name); it != path.values.end())
          merge_variable.append_moves(out_, it->second, moves);
      }
      for (const Assign& move : moves) out_.emit_stmt(move);
    });
  }
}

/// Declares a merge variable for each name, before the statement that contains `paths`.
Elaborator::Env Elaborator::merge_paths(const std::vector<IncomingPath>& paths, std::uint64_t first_inner_id) {
  MergeVariableMap merge_variables;
  // Weakly typed numbers are added first, since they are promoted to the types of the other values.
  for (const bool is_weak : {true, false}) {
    for (const IncomingPath& path : paths) {
      for (const auto& [name, value] : path.values) {
        if ((value.is<NumericValue>() && value.as<NumericValue>()->is_weak) != is_weak) continue;
        merge_variables.try_emplace(name, name, first_inner_id).first->second.add_incoming(out_, value);
      }
    }
  }
  Env merged_values;
  for (auto& [name, merge_variable] : merge_variables) {
    if (std::ranges::any_of(paths, [&](const IncomingPath& path) { return !path.values.contains(name); }))
      merge_variable.add_unbound_incoming(out_);
    merged_values[name] = merge_variable.emit_declaration(out_, nullptr);
  }
  emit_path_moves(merge_variables, paths);
  return merged_values;
}

Value Elaborator::eval_conditional(const Expr& condition, const Thunk& eval_true, const Thunk& eval_false) {
  if (const auto constant_value = as_int(condition)) return *constant_value != 0 ? eval_true() : eval_false();
  const std::uint64_t first_inner_id = allocate_unique_id();
  std::vector<IncomingPath> paths;
  bool is_speculatable = true;
  const auto capture_branch = [&](const Thunk& evaluate_value) {
    return out_.capture_block([&] {
      Env result{{"", evaluate_value()}};
      is_speculatable &= out_.get_checkpoint() == 0 && can_speculate(result[""]);
      paths.push_back({std::move(result), &out_.emit_placeholder()});
    });
  };
  ++frame_->control_depth;
  If branch_stmt{condition, capture_branch(eval_true), capture_branch(eval_false)};
  --frame_->control_depth;
  if (is_speculatable) {
    const NumericValue& a = *paths[0].values[""].as<NumericValue>();
    const NumericValue& b = *paths[1].values[""].as<NumericValue>();
    if (auto result = try_select_with_infinity(out_, condition, a, b)) return *result;
    const ScalarType type = promote_types(out_, get_scalar_type(a), get_scalar_type(b));
    // Only the selected operand needs a range check.
    const auto convert_if_chosen = [&](const Expr& is_chosen, const NumericValue& data) {
      Expr converted_value;
      const Block checks = out_.capture_block([&] { converted_value = convert_operand(out_, data, type.dtype); });
      if (checks.empty()) return converted_value;
      out_.emit_stmt(If{is_chosen, checks, {}});
      return cast(type.dtype, data.expr);
    };
    const Expr x = convert_if_chosen(condition, a);
    const Expr y = convert_if_chosen(~condition, b);
    return NumericValue{out_.make_stable(make_select_or_logical(condition, x, y)), type.is_weak};
  }
  Value result = merge_paths(paths, first_inner_id)[""];
  out_.emit_stmt(std::move(branch_stmt));
  return result;
}

Elaborator::Completion Elaborator::exec_if(const Statement& statement) {
  const Expr condition = eval_condition(statement.parts[0]);
  if (const auto constant_value = as_int(condition))
    return exec_suite(*constant_value != 0 ? statement.body : statement.else_body);

  const syntax::Names& carried_names = frame_->definition->name_flow.carried_by_offset.at(statement.offset).names;
  const std::uint64_t first_inner_id = allocate_unique_id();
  const Env entry_env = frame_->env;
  std::vector<IncomingPath> paths;
  Env exit_env;
  const auto capture_branch = [&](const syntax::Suite& suite) {
    return out_.capture_block([&] {
      frame_->env = entry_env;
      if (exec_suite(suite) != Completion::FallsThrough) return;
      paths.push_back(make_incoming_path(carried_names));
      exit_env = frame_->env;
    });
  };
  ++frame_->control_depth;
  Block then_block = capture_branch(statement.body);
  const bool then_falls_through = !paths.empty();
  Block else_block = capture_branch(statement.else_body);
  --frame_->control_depth;

  if (paths.size() == 1) {
    // Only one branch falls through, so its statements are emitted after the `if` and no merge is needed.
    out_.emit_stmt(If{then_falls_through ? ~condition : condition, then_falls_through ? else_block : then_block, {}});
    out_.emit_stmt(then_falls_through ? then_block : else_block);
    frame_->env = std::move(exit_env);
    return Completion::FallsThrough;
  }
  frame_->env = entry_env;
  for (auto& [name, value] : merge_paths(paths, first_inner_id)) frame_->env[name] = std::move(value);
  for (const std::string& name : carried_names) {
    const auto flag_it = frame_->env.find(get_bound_flag_name(name));
    if (flag_it != frame_->env.end() && as_int(flag_it->second.as<NumericValue>()->expr)) frame_->env.erase(flag_it);
  }
  out_.emit_stmt(If{condition, std::move(then_block), std::move(else_block)});
  return paths.empty() ? Completion::Exits : Completion::FallsThrough;
}

Elaborator::Completion Elaborator::exec_for(const Statement& statement) {
  const Value iterable =
      out_.bind_to_name(eval_expr(statement.parts[1]), statement.parts[1].text.empty() ? "t" : statement.parts[1].text);
  if (const auto* list = iterable.as<List>()) return exec_unrolled(statement, list->items);
  const Iterable iteration = to_iteration(out_, iterable);
  return exec_loop(statement, &iteration);
}

Elaborator::Completion Elaborator::exec_unrolled(const Statement& statement, const std::vector<Value>& items) {
  frame_->loops.push_back({nullptr, frame_->control_depth});
  Completion flow = Completion::FallsThrough;
  for (auto item = items.begin(); item != items.end() && flow != Completion::Breaks && flow != Completion::Exits;
       ++item) {
    frame_->carried_type_cache.clear();
    assign_target(statement.parts[0], *item);
    flow = exec_suite(statement.body);
  }
  frame_->loops.pop_back();
  return flow == Completion::Exits ? flow : Completion::FallsThrough;
}

Elaborator::MergeVariableMap Elaborator::make_loop_variables(const Statement& loop, std::uint64_t first_inner_id) {
  const auto& carried_info = frame_->definition->name_flow.carried_by_offset.at(loop.offset);
  MergeVariableMap merge_variables;
  for (const std::string& name : carried_info.names) {
    const auto it = frame_->env.find(name);
    if (it == frame_->env.end()) continue;
    const Value& value = it->second;
    MergeVariable& merge_variable = merge_variables.try_emplace(name, name, first_inner_id).first->second;
    merge_variable.add_incoming(out_, value);
    if (!value.is<View>() || carried_info.rebound_names.contains(name)) merge_variable.mark_loop_carried(out_);
    const auto cached_type = frame_->carried_type_cache.find({loop.offset, name});
    if (cached_type != frame_->carried_type_cache.end() && value.is<NumericValue>() &&
        value.as<NumericValue>()->is_weak)
      merge_variable.add_incoming(out_, cached_type->second);
    const auto flag_it = frame_->env.find(get_bound_flag_name(name));
    if (flag_it != frame_->env.end())
      merge_variables.try_emplace(flag_it->first, flag_it->first, first_inner_id)
          .first->second.add_incoming(out_, flag_it->second);
  }
  return merge_variables;
}

/// Widens `merge_variables` for the values on `paths`, and returns whether any changed. A name that is first bound in
/// the body also gets a merge variable, since a later iteration may leave it unchanged.
bool Elaborator::widen_loop_variables(MergeVariableMap& merge_variables, const std::vector<IncomingPath>& paths,
                                      std::uint64_t first_inner_id, Env& initial_values) {
  bool is_widened = false;
  std::vector<std::string> new_names;
  for (const IncomingPath& path : paths) {
    for (const auto& [name, value] : path.values) {
      if (!merge_variables.contains(name) && path.values.contains(get_bound_flag_name(name))) {
        merge_variables.try_emplace(new_names.emplace_back(name), name, first_inner_id);
      }
      if (merge_variables.contains(name)) is_widened |= merge_variables.at(name).add_incoming(out_, value);
    }
  }
  for (const std::string& name : new_names) {
    merge_variables.at(name).add_unbound_incoming(out_);
    const std::string flag_name = get_bound_flag_name(name);
    merge_variables.try_emplace(flag_name, flag_name, first_inner_id)
        .first->second.add_incoming(out_, initial_values[flag_name] = make_python_bool(false));
    merge_variables.at(flag_name).mark_loop_carried(out_);
  }
  return is_widened;
}

void Elaborator::exec_loop_body(const Statement& loop, const Iterable* iteration, const Var& index) {
  const std::size_t loop_depth = frame_->loops.size() - 1;
  if (iteration != nullptr) {
    assign_target(loop.parts[0], iteration->get_item(index));
  } else if (const Expr condition = eval_condition(loop.parts[0]); !is_int(condition, 1)) {
    out_.emit_stmt(If{~condition, {Stmt(Jump::Break, out_.loc)}, {}});
    frame_->loops[loop_depth].has_break = true;
  }
  if (exec_suite(loop.body) == Completion::FallsThrough)
    frame_->loops[loop_depth].paths.push_back(make_incoming_path(*frame_->loops[loop_depth].carried_names));
}

/// Type-checks the body with the current type of each loop-carried name, and repeats until no type needs widening.
Elaborator::Completion Elaborator::exec_loop(const Statement& statement, const Iterable* iteration) {
  const std::uint64_t first_inner_id = allocate_unique_id();
  const Env entry_env = frame_->env;
  const std::size_t entry_return_count = frame_->return_paths.size();
  const Node& target = statement.parts[0];
  MergeVariableMap merge_variables = make_loop_variables(statement, first_inner_id);
  Env initial_values = entry_env;
  for (;;) {
    frame_->env = entry_env;
    frame_->return_paths.resize(entry_return_count);
    const Block declarations = out_.capture_block([&] {
      for (auto& [name, merge_variable] : merge_variables)
        frame_->env[name] =
            merge_variable.emit_declaration(out_, initial_values.contains(name) ? &initial_values.at(name) : nullptr);
    });
    Env exit_env = frame_->env;
    const Var index(target.kind == Node::Kind::Name && iteration != nullptr ? target.text : "i", DType::Int64);
    if (iteration != nullptr && out_.is_nonnegative(iteration->begin) && out_.is_nonnegative(iteration->step))
      out_.record_nonnegative(index);

    frame_->loops.push_back(
        {&frame_->definition->name_flow.carried_by_offset.at(statement.offset).names, ++frame_->control_depth});
    Block body = out_.capture_block([&] { exec_loop_body(statement, iteration, index); });
    --frame_->control_depth;
    const LoopContext loop = std::move(frame_->loops.back());
    frame_->loops.pop_back();

    if (widen_loop_variables(merge_variables, loop.paths, first_inner_id, initial_values)) continue;

    out_.emit_stmt(declarations);
    for (const auto& [name, merge_variable] : merge_variables) {
      if (auto prototype = merge_variable.get_prototype())
        frame_->carried_type_cache[{statement.offset, name}] = *std::move(prototype);
    }
    emit_path_moves(merge_variables, loop.paths);
    frame_->env = std::move(exit_env);
    if (iteration != nullptr) {
      For for_node = iteration->loop_options;
      std::tie(for_node.index, for_node.begin, for_node.end, for_node.step, for_node.body, for_node.label) =
          std::tuple(index, iteration->begin, iteration->end, iteration->step, std::move(body), statement.label);
      out_.emit_stmt(std::move(for_node));
    } else {
      out_.emit_stmt(Loop{std::move(body)});
    }
    const bool exits_only_by_return = iteration == nullptr && !loop.has_break;
    if (loop.has_return) {
      const Stmt break_stmt(Jump::Break, out_.loc);
      out_.emit_stmt(exits_only_by_return ? Block{break_stmt}
                                          : Block{Stmt(If{frame_->returned_flag, {break_stmt}, {}}, out_.loc)});
    }
    return exits_only_by_return ? Completion::Exits : Completion::FallsThrough;
  }
}

Elaborator::Completion Elaborator::exec_jump(Jump jump) {
  LoopContext& loop = frame_->loops.back();
  if (loop.carried_names == nullptr) {
    if (loop.control_depth == frame_->control_depth)
      return jump == Jump::Break ? Completion::Breaks : Completion::Continues;
    out_.throw_error("unsupported-syntax",
                     "a loop over a list is unrolled, so `break` and `continue` cannot depend on a run-time condition; "
                     "loop over `range`");
  }
  loop.paths.push_back(make_incoming_path(*loop.carried_names));
  loop.has_break |= jump == Jump::Break;
  out_.emit_stmt(jump);
  return Completion::Exits;
}

}  // namespace kiln::frontend
