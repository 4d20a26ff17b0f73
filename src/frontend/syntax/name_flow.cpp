// Backward liveness over the syntax tree.
#include "frontend/syntax/name_flow.h"

#include <ranges>

namespace kiln::syntax {
namespace {

using StatementKind = Statement::Kind;

void merge_into(Names& names, const Names& other_names) { names.insert(other_names.begin(), other_names.end()); }

void add_bound_names(const Node& target, Names& names) {
  if (target.kind == Node::Kind::Name) names.insert(target.text);
  if (target.kind != Node::Kind::List) return;
  for (const Node& item : target.children) add_bound_names(item, names);
}

void add_reads(const Node& node, Names& names) {
  if (node.kind == Node::Kind::Name) names.insert(node.text);
  if (node.kind != Node::Kind::Comprehension) {
    for (const Node& child : node.children) add_reads(child, names);
    return;
  }
  Names inner_reads;
  Names comprehension_targets;
  for (const Node& child : node.children) add_reads(child, &child == &node.children[2] ? names : inner_reads);
  add_bound_names(node.children[1], comprehension_targets);
  std::erase_if(inner_reads, [&](const std::string& name) { return comprehension_targets.contains(name); });
  merge_into(names, inner_reads);
}

/// Updates `live_names` backwards across an assignment to `target`.
void kill_target(const Node& target, Names& live_names) {
  if (target.kind == Node::Kind::Name) {
    live_names.erase(target.text);
  } else if (target.kind == Node::Kind::List) {
    for (const Node& item : target.children | std::views::reverse) kill_target(item, live_names);
  } else {
    add_reads(target, live_names);
  }
}

/// Returns whether `statement` binds its name. `t: kiln.Var[...]` does, unless its role marks it as an argument.
bool declares_value(const Statement& statement) {
  const Node& annotation = statement.parts[1];
  if (statement.parts.size() == 3 || annotation.kind != Node::Kind::Subscript) return statement.parts.size() == 3;
  const std::vector<Node>& items = annotation.children[1].children;
  return items.size() == 2 || (items.size() > 2 && items[2].text == "cache");
}

void add_modified_names(const Statement& statement, Names& rebound_names, Names& updated_names) {
  if (statement.kind == StatementKind::Update) add_bound_names(statement.parts[0], updated_names);
  if (statement.kind == StatementKind::For || statement.kind == StatementKind::Declare)
    add_bound_names(statement.parts[0], rebound_names);
  if (statement.kind == StatementKind::Assign) {
    for (std::size_t i = 0; i + 1 < statement.parts.size(); ++i) add_bound_names(statement.parts[i], rebound_names);
  }
  for (const Suite* suite : {&statement.body, &statement.else_body}) {
    for (const Statement& nested_statement : *suite) add_modified_names(nested_statement, rebound_names, updated_names);
  }
}

/// If `flow` is null, this computes only the names that are live on entry, which takes one visit of each loop body.
struct NameLiveness {
  NameFlow* flow;
  Names live_at_break, live_at_continue;

  [[nodiscard]] Names compute_live_in(const Suite& suite, Names live_names) const {
    for (const Statement& statement : suite | std::views::reverse) transfer_statement(statement, live_names);
    return live_names;
  }

  void record_carried_names(const Statement& statement, const Names& live_names) const {
    if (flow == nullptr) return;
    NameFlow::CarriedNames& carried_names = flow->carried_by_offset[statement.offset];
    add_modified_names(statement, carried_names.rebound_names, carried_names.names);
    merge_into(carried_names.names, carried_names.rebound_names);
    std::erase_if(carried_names.names, [&](const std::string& name) { return !live_names.contains(name); });
  }

  void transfer_loop(const Statement& loop, Names& live_names) const {
    Names live_at_header = NameLiveness{}.compute_live_in(loop.body, {});
    if (loop.kind == StatementKind::For) {
      kill_target(loop.parts[0], live_at_header);
    } else {
      add_reads(loop.parts[0], live_at_header);
    }
    merge_into(live_at_header, live_names);
    record_carried_names(loop, live_at_header);
    if (flow != nullptr)
      std::ignore = NameLiveness{flow, live_names, live_at_header}.compute_live_in(loop.body, live_at_header);
    live_names = std::move(live_at_header);
    add_reads(loop.parts.back(), live_names);
  }

  void transfer_statement(const Statement& statement, Names& live_names) const {
    std::size_t target_count = 0;
    switch (statement.kind) {
      case StatementKind::For:
      case StatementKind::While: transfer_loop(statement, live_names); return;
      case StatementKind::If: {
        record_carried_names(statement, live_names);
        const Names else_live_names = compute_live_in(statement.else_body, live_names);
        live_names = compute_live_in(statement.body, std::move(live_names));
        merge_into(live_names, else_live_names);
        break;
      }
      case StatementKind::Break: live_names = live_at_break; break;
      case StatementKind::Continue: live_names = live_at_continue; break;
      case StatementKind::Return: live_names.clear(); break;
      case StatementKind::Assign: target_count = statement.parts.size() - 1; break;
      case StatementKind::Declare: target_count = declares_value(statement) ? 1 : 0; break;
      default: break;
    }
    for (std::size_t i = 0; i < target_count; ++i) kill_target(statement.parts[i], live_names);
    for (std::size_t i = target_count; i < statement.parts.size(); ++i) add_reads(statement.parts[i], live_names);
  }
};

}  // namespace

NameFlow::NameFlow(const Function& function) {
  for (const Statement& statement : function.body) add_modified_names(statement, local_names, local_names);
  for (const Parameter& parameter : function.parameters) local_names.insert(parameter.name);
  std::ignore = NameLiveness{.flow = this}.compute_live_in(function.body, {});
}

}  // namespace kiln::syntax
