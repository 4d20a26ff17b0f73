// Evaluation of expressions.
#include <algorithm>

#include "frontend/builtins/builtins.h"
#include "frontend/elaborator.h"
#include "frontend/operators.h"
#include "frontend/semantics/conversions.h"
#include "frontend/semantics/indexing.h"
#include "frontend/symbols.h"
#include "ir/build.h"
#include "support/stated_limits.h"
#include "support/text.h"

namespace kiln::frontend {
namespace {

using NodeKind = syntax::Node::Kind;

/// The combined nesting limit for calls, blocks and operators. It bounds the stack usage of the walk.
constexpr int max_recursion_depth = 2 * limits::max_expression_depth;

bool is_annotation(const Value& value) {
  const auto* symbol = value.as<Symbol>();
  return symbol != nullptr && symbol->path.starts_with("kiln.") && std::isupper(symbol->path[5]) != 0;
}

}  // namespace

Elaborator::NodeScope::NodeScope(Elaborator& elaborator, std::size_t offset)
    : elaborator_(elaborator), saved_loc_(elaborator.out_.loc) {
  const Frame& frame = *elaborator.frame_;
  if (frame.definition == nullptr || !frame.definition->is_library) elaborator.out_.loc = {frame.file, offset};
  if (elaborator.recursion_depth_ >= max_recursion_depth) {
    elaborator.out_.throw_error("nesting-too-deep",
                                "calls, blocks and operators are nested more than {} levels deep in total",
                                max_recursion_depth);
  }
  ++elaborator.recursion_depth_;
}

Elaborator::NodeScope::~NodeScope() {
  --elaborator_.recursion_depth_;
  elaborator_.out_.loc = std::move(saved_loc_);
}

Value Elaborator::evaluate_standalone(const Node& node, const std::shared_ptr<const SourceFile>& file, Scope& scope,
                                      Env names) {
  Frame frame{.file = file, .scope = &scope, .env = std::move(names)};
  frame_ = &frame;
  Value value = eval_expr(node);
  frame_ = nullptr;
  return value;
}

Value Elaborator::eval_expr(const Node& node) {
  const NodeScope node_scope(*this, node.offset);
  // Operator chains recurse through this function, so the cases with large stack frames are in separate functions.
  if (node.kind != NodeKind::Binary) return node.children.empty() ? eval_leaf(node) : eval_compound(node);
  const std::vector<Value> operands = eval_in_order(node.children);
  return eval_binary_operator(out_, node.text, operands[0], operands[1]);
}

Value Elaborator::eval_leaf(const Node& node) {
  switch (node.kind) {
    case NodeKind::Name: return eval_name(node.text);
    case NodeKind::Integer: return make_python_int(node.integer_value);
    case NodeKind::Float: return make_python_float(node.float_value);
    case NodeKind::Bool: return make_python_bool(node.integer_value != 0);
    case NodeKind::String: return node.text;
    case NodeKind::Ellipsis: return Ellipsis();
    case NodeKind::List: return List{.is_mutable = node.integer_value != 0};
    default: return None();
  }
}

Value Elaborator::eval_compound(const Node& node) {
  const std::vector<Node>& children = node.children;
  switch (node.kind) {
    case NodeKind::Format: {
      ir::Message message;
      for (const Value& fragment : eval_in_order(children)) append_text(out_, message, fragment);
      return message.values.empty() ? Value(message.fragments[0]) : Value(message);
    }
    case NodeKind::List: return List{eval_items(children), node.integer_value != 0};
    case NodeKind::Attribute: return eval_attribute(eval_expr(children[0]), node.text);
    case NodeKind::Subscript: {
      const std::vector<Value> values = eval_in_order(children);
      if (!is_annotation(values[0])) return eval_subscript(out_, values[0], values[1]);
      return eval_binary_operator(out_, "+", List{{values[0]}},
                                  children[1].kind == NodeKind::List ? values[1] : List{{values[1]}});
    }
    case NodeKind::Slice: {
      const auto eval_bound = [&](const Node& bound_node) {
        const Value value = eval_expr(bound_node);
        return value.is<None>() ? ir::Expr() : to_index(out_, value, "a bound of a slice");
      };
      return SliceBounds{eval_bound(children[0]), eval_bound(children[1]), eval_bound(children[2])};
    }
    case NodeKind::Call: return eval_call(node);
    case NodeKind::Keyword: return eval_expr(children[0]);
    case NodeKind::Starred: return List{to_items(out_, eval_expr(children[0]))};
    case NodeKind::Unary:
      return node.text == "not" ? NumericValue{eval_condition(node), true}
                                : eval_unary_operator(out_, node.text, eval_expr(children[0]));
    case NodeKind::Logical: return eval_logical(node);
    case NodeKind::Compare: return eval_comparisons(eval_expr(children[0]), std::span(children).subspan(1));
    case NodeKind::Conditional:
      return eval_conditional(
          eval_condition(children[0]), [&] { return eval_expr(children[1]); }, [&] { return eval_expr(children[2]); });
    case NodeKind::Comprehension: return eval_comprehension(node);
    default: throw_internal_error("a leaf of the syntax tree has children");
  }
}

std::vector<Value> Elaborator::eval_in_order(std::span<const Node> nodes) {
  std::vector<Value> values;
  std::vector<std::size_t> checkpoints;
  for (const Node& node : nodes) {
    values.push_back(eval_expr(node));
    checkpoints.push_back(out_.get_checkpoint());
  }
  for (std::size_t i = values.size(); i-- > 0;) out_.snapshot_at_checkpoint(checkpoints[i], values[i]);
  return values;
}

std::vector<Value> Elaborator::eval_items(std::span<const Node> nodes) {
  std::vector<Value> items;
  const std::vector<Value> values = eval_in_order(nodes);
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for (const Value& item :
         nodes[i].kind == NodeKind::Starred ? values[i].as<List>()->items : std::vector{values[i]}) {
      items.push_back(item);
    }
  }
  check_list_size(out_, std::ssize(items), count_items(items));
  return items;
}

ir::Expr Elaborator::eval_condition(const Node& node) {
  const NodeScope node_scope(*this, node.offset);
  if (node.kind == NodeKind::Unary && node.text == "not") return ~eval_condition(node.children[0]);
  if (node.kind != NodeKind::Logical) return to_condition(out_, eval_expr(node));
  const ir::Expr lhs_condition = eval_condition(node.children[0]);
  const Thunk eval_rhs = [&] { return NumericValue{eval_condition(node.children[1]), true}; };
  const Thunk eval_short_circuit = [&] { return make_python_bool(node.text == "or"); };
  return to_condition(out_, node.text == "and" ? eval_conditional(lhs_condition, eval_rhs, eval_short_circuit)
                                               : eval_conditional(lhs_condition, eval_short_circuit, eval_rhs));
}

Value Elaborator::eval_logical(const Node& node) {
  const Value lhs = out_.bind_to_name(eval_expr(node.children[0]), "t");
  const Thunk eval_rhs = [&] { return eval_expr(node.children[1]); };
  const Thunk eval_short_circuit = [&] { return lhs; };
  const ir::Expr lhs_condition = to_condition(out_, lhs);
  return node.text == "and" ? eval_conditional(lhs_condition, eval_rhs, eval_short_circuit)
                            : eval_conditional(lhs_condition, eval_short_circuit, eval_rhs);
}

Value Elaborator::eval_comparisons(const Value& left, std::span<const Node> remaining_operands) {
  const NodeScope node_scope(*this, remaining_operands[0].offset);
  const std::size_t checkpoint = out_.get_checkpoint();
  Value right = eval_expr(remaining_operands[0]);
  Value left_snapshot = left;
  out_.snapshot_at_checkpoint(checkpoint, left_snapshot);
  if (remaining_operands.size() == 1)
    return eval_comparison_operator(out_, remaining_operands[0].text, left_snapshot, right);
  right = out_.bind_to_name(right, "t");
  return eval_conditional(
      to_condition(out_, eval_comparison_operator(out_, remaining_operands[0].text, left_snapshot, right)),
      [&] { return eval_comparisons(right, remaining_operands.subspan(1)); }, [] { return make_python_bool(false); });
}

Value Elaborator::eval_comprehension(const Node& node) {
  const std::vector<Node>& children = node.children;
  const Env outer_env = frame_->env;
  List list{.is_mutable = true};
  std::int64_t nested_item_count = 0;
  for (const Value& item : to_items(out_, out_.bind_to_name(eval_expr(children[2]), "item"))) {
    out_.count_statement();
    assign_target(children[1], item);
    if (children.size() == 3 || to_static_bool(out_, eval_expr(children[3]), "the condition of a comprehension")) {
      list.items.push_back(out_.bind_to_name(eval_expr(children[0]), "item"));
      check_list_size(out_, std::ssize(list.items), nested_item_count += count_items({&list.items.back(), 1}));
    }
  }
  frame_->env = outer_env;
  return list;
}

Value Elaborator::resolve_constant(const Constant& constant, std::vector<std::string> path, Scope* scope) {
  if (const auto* opaque = constant.as<Opaque>()) return HostObject{opaque->description, std::move(path), scope};
  if (const auto* items = constant.as<Constant::List>()) {
    List list{.id = List::global_id};
    for (const Constant& item : *items) list.items.push_back(resolve_constant(item, {}, nullptr));
    return list;
  }
  const auto* symbol = constant.as<Symbol>();
  if (symbol == nullptr) return to_value(constant);
  if (auto resolved_value = resolve_symbol(symbol->path)) return *resolved_value;
  out_.throw_error("undefined-name",
                   "`{}` is not part of the kernel language; docs/language.md lists the supported names", symbol->path);
}

Value Elaborator::eval_name(const std::string& name) {
  if (const auto it = frame_->env.find(name); it != frame_->env.end()) {
    if (const auto flag_it = frame_->env.find(get_bound_flag_name(name)); flag_it != frame_->env.end()) {
      out_.emit_check({flag_it->second.as<NumericValue>()->expr,
                       ir::Message() << fmt::format("`{}` is read, but it is not assigned on the executed path", name),
                       "unbound-name"});
    }
    return it->second;
  }
  if (frame_->definition != nullptr && frame_->definition->name_flow.local_names.contains(name)) {
    out_.throw_error("unbound-name", "`{}` is read before it is assigned; initialize it first", name);
  }
  if (const auto it = frame_->extents.find(name); it != frame_->extents.end()) return it->second;
  std::vector<std::string> path{name};
  if (const auto constant = frame_->scope->lookup(path))
    return resolve_constant(*constant, std::move(path), frame_->scope);
  if (auto builtin = name == "math" || name == "numpy" ? std::nullopt : resolve_symbol(name)) return *builtin;
  out_.throw_error("undefined-name", "`{}` is not defined, or is not part of the kernel language", name);
}

Value Elaborator::eval_attribute(const Value& object, const std::string& name) {
  if (const auto* symbol = object.as<Symbol>()) return resolve_constant(Symbol{symbol->path + "." + name}, {}, nullptr);
  const auto* host_object = object.as<HostObject>();
  if (host_object == nullptr || host_object->scope == nullptr) return get_attribute(out_, object, name);
  std::vector<std::string> path = host_object->path;
  path.push_back(name);
  const auto constant = host_object->scope->lookup(path);
  if (!constant)
    out_.throw_error("unknown-attribute", "`{}` has no attribute `{}`", join(host_object->path, std::identity(), "."),
                     name);
  return resolve_constant(*constant, std::move(path), host_object->scope);
}

}  // namespace kiln::frontend
