// Execution of statements that do not branch.
#include <algorithm>

#include "frontend/declaration.h"
#include "frontend/elaborator.h"
#include "frontend/operators.h"
#include "frontend/semantics/broadcasting.h"
#include "frontend/semantics/conversions.h"
#include "frontend/semantics/indexing.h"
#include "ir/build.h"
#include "ir/strided_slice.h"

namespace kiln::frontend {
namespace {

using StatementKind = syntax::Statement::Kind;

/// Names each new tile in `value` after the `target` that it will be bound to, including inside tuples.
Value bind_to_target_names(Emitter& out, const syntax::Node& target, const Value& value) {
  const auto* list = value.as<List>();
  if (target.kind != syntax::Node::Kind::List || list == nullptr || list->items.size() != target.children.size()) {
    return out.bind_to_name(value, target.kind == syntax::Node::Kind::Name ? target.text : "t");
  }
  List bound_list;
  for (std::size_t i = 0; i < list->items.size(); ++i)
    bound_list.items.push_back(bind_to_target_names(out, target.children[i], list->items[i]));
  return bound_list;
}

bool refers_to(const Value& value, const List& list) {
  const auto* other_list = value.as<List>();
  return other_list != nullptr &&
         (other_list->id == list.id ||
          std::ranges::any_of(other_list->items, [&](const Value& item) { return refers_to(item, list); }));
}

}  // namespace

Elaborator::Completion Elaborator::exec_suite(const syntax::Suite& suite) {
  for (const Statement& statement : suite) {
    const std::size_t checkpoint = out_.get_checkpoint();
    const Completion completion = exec_statement(statement);
    if (!statement.label.empty() && statement.kind != StatementKind::For)
      out_.label_last_stmt(checkpoint, statement.label);
    if (completion != Completion::FallsThrough) return completion;
  }
  return Completion::FallsThrough;
}

Elaborator::Completion Elaborator::exec_statement(const Statement& statement) {
  const NodeScope node_scope(*this, statement.offset);
  out_.count_statement();
  const std::vector<Node>& children = statement.parts;
  switch (statement.kind) {
    case StatementKind::For: return exec_for(statement);
    case StatementKind::While: return exec_loop(statement, nullptr);
    case StatementKind::If: return exec_if(statement);
    case StatementKind::Break: return exec_jump(ir::Jump::Break);
    case StatementKind::Continue: return exec_jump(ir::Jump::Continue);
    case StatementKind::Return:
      return exec_return(eval_expr(children[0]));
      // The value is bound so that an out-of-range index in it is still reported.
    case StatementKind::Expression: out_.bind_to_name(eval_expr(children[0]), "_"); break;
    case StatementKind::Assign: {
      Value value = eval_expr(children.back());
      if (children.size() > 2 || children[0].kind != Node::Kind::Subscript)
        value = bind_to_target_names(out_, children[0], value);
      for (const Node& target : std::span(children).first(children.size() - 1)) assign_target(target, value);
      break;
    }
    case StatementKind::Update: exec_update(statement); break;
    case StatementKind::Declare: exec_declare(statement); break;
    case StatementKind::Assert: exec_assert(statement); break;
    case StatementKind::Pass: break;
  }
  return Completion::FallsThrough;
}

void Elaborator::assign_target(const Node& target, const Value& value) {
  const NodeScope node_scope(*this, target.offset);
  if (target.kind == Node::Kind::Name) {
    frame_->env[target.text] = out_.bind_to_name(value, target.text);
    frame_->env.erase(get_bound_flag_name(target.text));
  } else if (target.kind == Node::Kind::Subscript) {
    const std::size_t checkpoint = out_.get_checkpoint();
    const std::vector<Value> object_and_key = eval_in_order(target.children);
    Value value_snapshot = value;
    out_.snapshot_at_checkpoint(checkpoint, value_snapshot);
    assign_subscript(out_, object_and_key[0], object_and_key[1], value_snapshot);
  } else if (target.kind == Node::Kind::List) {
    const Value items = bind_to_target_names(out_, target, List{to_items(out_, value)});
    if (items.as<List>()->items.size() != target.children.size()) {
      out_.throw_error("wrong-unpacking", "cannot unpack {} into {}",
                       format_count(items.as<List>()->items.size(), "value", "values"),
                       format_count(target.children.size(), "name", "names"));
    }
    for (std::size_t i = 0; i < target.children.size(); ++i)
      assign_target(target.children[i], items.as<List>()->items[i]);
  } else {
    out_.throw_error("unsupported-syntax",
                     "a kernel cannot assign to this expression; assign to a name, a subscript or a tuple of those");
  }
}

void Elaborator::exec_update(const Statement& statement) {
  const Node& target = statement.parts[0];
  std::vector<Value> object_and_key;
  if (target.kind == Node::Kind::Subscript) {
    object_and_key = eval_in_order(target.children);
    object_and_key[1] = out_.bind_to_name(object_and_key[1], "index");
    // Creating the buffer first makes the read a bounds-checked access, like the write.
    if (const auto* view = object_and_key[0].as<View>()) out_.get_buffer(*view, true);
  }
  Value old_value =
      object_and_key.empty() ? eval_expr(target) : eval_subscript(out_, object_and_key[0], object_and_key[1]);
  const std::size_t checkpoint = out_.get_checkpoint();
  const Value operand = eval_expr(statement.parts[1]);
  out_.snapshot_at_checkpoint(checkpoint, old_value);
  const Value result = eval_binary_operator(out_, statement.text, old_value, operand);

  const View* view = old_value.as<View>();
  if (view == nullptr) {
    if (old_value.is<List>() && result.as<List>()->is_mutable) check_list_is_unshared(statement, *old_value.as<List>());
    object_and_key.empty() ? assign_target(target, result)
                           : assign_subscript(out_, object_and_key[0], object_and_key[1], result);
    return;
  }
  const DType dtype = view->storage->dtype();
  if (!result.is_numeric() || !can_update_in_place(dtype, get_value_dtype(result))) {
    out_.throw_error("wrong-type", "in-place `{}=` cannot cast {} to {}; write `a = a {} b`", statement.text,
                     describe_value(result), describe_value(old_value), statement.text);
  }
  out_.write_view(*view, broadcast_value(out_, convert_to_dtype(out_, to_numeric(out_, result), dtype),
                                         get_slice_shape(view->strided_slice)));
}

/// Rejects `+=` on a shared list: Python mutates the list in place, but a kernel rebinds the name to a new list.
void Elaborator::check_list_is_unshared(const Statement& update, const List& list) const {
  const std::string& name = update.parts[0].text;
  bool is_shared = list.id == List::global_id;
  for (const Frame* frame = frame_; frame != nullptr; frame = frame->caller) {
    for (const auto& [other_name, value] : frame->env)
      is_shared |= (frame != frame_ || other_name != name) && refers_to(value, list);
  }
  if (!is_shared) return;
  out_.throw_error(
      "stale-copy",
      "`{0}=` changes the list `{1}` in place, but another name refers to it and would not observe the change; write "
      "`{1} = {1} {0} ...`",
      update.text, name);
}

void Elaborator::check_declared(const std::string& name, const Declaration& declaration, const Value& value) {
  if (!value.is_numeric() || get_value_dtype(value) != declaration.dtype ||
      get_value_shape(value).size() != declaration.shape.size()) {
    out_.throw_error("wrong-type", "`{}` is declared as {} with {}, but it is {}", name,
                     declaration.dtype.value_or(DType::Bool), format_count(declaration.shape.size(), "axis", "axes"),
                     describe_value(value));
  }
  const ir::Shape actual_shape = get_value_shape(value);
  ir::Shape declared_shape;
  for (const auto& extent : declaration.shape) {
    const auto* label = std::get_if<std::string>(&extent);
    if (label != nullptr) frame_->extents.try_emplace(*label, make_python_int(actual_shape[declared_shape.size()]));
    declared_shape.push_back(label != nullptr ? frame_->extents.at(*label).as<NumericValue>()->expr
                                              : std::get<ir::Expr>(extent));
  }
  for (std::size_t axis = 0; axis < actual_shape.size(); ++axis)
    require_same_extent(out_, actual_shape[axis], declared_shape[axis], actual_shape, declared_shape);
}

void Elaborator::exec_declare(const Statement& statement) {
  const Node& target = statement.parts[0];
  if (statement.parts.size() == 3) {
    assign_target(target, eval_expr(statement.parts[2]));
    return;
  }
  const Declaration declaration = to_declaration(out_, eval_expr(statement.parts[1]));
  if (declaration.kind != Declaration::Kind::Array) return;
  if (declaration.role) {
    check_declared(target.text, declaration, eval_expr(target));
    return;
  }
  ir::Shape shape;
  for (const auto& extent : declaration.shape) {
    const auto* label = std::get_if<std::string>(&extent);
    shape.push_back(label != nullptr ? to_shape(out_, eval_name(*label))[0] : std::get<ir::Expr>(extent));
  }
  assign_target(target, out_.allocate_tensor(target.text, declaration.dtype.value_or(DType::Float32), shape, true,
                                             declaration.scope));
}

void Elaborator::exec_assert(const Statement& statement) {
  const Node& condition_node = statement.parts[0];
  ir::Expr condition;
  if (condition_node.kind == Node::Kind::Logical || condition_node.text == "not") {
    condition = eval_condition(condition_node);
  } else {
    const Value value = eval_expr(condition_node);
    condition =
        value.is_numeric() ? convert_to_dtype(out_, to_numeric(out_, value), DType::Bool) : to_condition(out_, value);
  }
  if (is_int(condition, 1)) return;
  ir::Assert assertion{condition};
  append_text(out_, assertion.message, eval_expr(statement.parts[1]));
  for (ir::Expr& message_value : assertion.message.values)
    message_value = broadcast_value(out_, message_value, condition.shape());
  // Inside a run-time branch, even an assertion that is always false may never execute.
  bool may_be_skipped = false;
  for (const Frame* frame = frame_; frame != nullptr; frame = frame->caller) {
    may_be_skipped |= frame->control_depth > 0 || !frame->return_paths.empty();
  }
  may_be_skipped && !frame_->definition->is_library ? out_.emit_stmt(std::move(assertion))
                                                    : out_.emit_check(std::move(assertion));
}

}  // namespace kiln::frontend
