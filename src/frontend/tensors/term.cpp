// Terms: formulas for one element. The kernel language's front end type-checks each operation.
#include <algorithm>
#include <ranges>
#include <utility>

#include "frontend/builtins/builtins.h"
#include "frontend/semantics/conversions.h"
#include "frontend/symbols.h"
#include "frontend/syntax/lexer.h"
#include "frontend/syntax/parser.h"
#include "frontend/tensors/state.h"
#include "ir/build.h"
#include "ir/effects.h"
#include "ir/printer.h"
#include "support/stated_limits.h"
#include "support/text.h"

namespace kiln {
namespace {

using namespace ir;
using frontend::NumericValue;

constexpr int max_formula_node_count = 20'000;

Term make_term(Term::State state) { return Term(std::make_shared<const Term::State>(std::move(state))); }

template <class T, class Key>
void add_missing(std::vector<T>& items, const std::vector<T>& new_items, const Key& key) {
  for (const T& item : new_items) {
    if (std::ranges::find(items, key(item), key) == items.end()) items.push_back(item);
  }
}

Op parse_reduction_op(const std::string& name) {
  static const std::map<std::string, Op> reduction_ops{
      {"sum", Op::Add}, {"prod", Op::Mul}, {"max", Op::Max}, {"min", Op::Min}};
  if (!reduction_ops.contains(name))
    throw_error({}, "wrong-arguments", "unknown reduction {}; expected sum, prod, max or min", quote_string(name));
  return reduction_ops.at(name);
}

}  // namespace

void Term::State::add_dependencies(const State& other) {
  add_missing(prologue, other.prologue, [](const Stmt& stmt) { return stmt.operator->(); });
  add_missing(inputs, other.inputs, [](const auto& tensor) { return tensor.get(); });
  add_missing(extents, other.extents, [](const Var& var) { return var.get(); });
  depth = std::max(depth, other.depth);
}

void frontend::require_identifier(const std::string& name) {
  try {
    const syntax::Node node = syntax::parse_expression(syntax::make_source_file({name}));
    if (node.kind == syntax::Node::Kind::Name && node.text == name && name != "kiln" && name != "range") return;
  } catch (const CompileError&) {  // NOLINT(bugprone-empty-catch): the error below is more specific.
  }
  throw_error({}, "bad-name", "{} is not a valid name; use letters, digits and `_`, as for a Python variable",
              quote_string(name));
}

Term frontend::evaluate_with_operands(const std::string& text, const std::vector<Term>& operands,
                                      std::map<std::string, Value> names) {
  Term::State result;
  for (const Term& operand : operands) {
    names[fmt::format("a{}", &operand - operands.data())] = operand.state().value;
    result.add_dependencies(operand.state());
  }
  try {
    const Formula formula = evaluate_formula(text, names);
    result.value = formula.value;
    append_block(result.prologue, formula.prologue);
  } catch (const CompileError& error) {
    throw_error({}, error.diagnostic().kind, "{}", error.diagnostic().error.message);
  }
  if (++result.depth > limits::max_expression_depth || result.value.expr->node_count > max_formula_node_count) {
    throw_error(
        {}, "nesting-too-deep",
        "a formula is limited to a depth of {} and a total of {} operations; move part of it to a separate `compute`",
        limits::max_expression_depth, max_formula_node_count);
  }
  return make_term(std::move(result));
}

Term frontend::to_extent(const Term& term) {
  const Term::State& state = term.state();
  StorageSet extent_ids;
  for (const Var& extent : state.extents) extent_ids.insert(extent.get());
  const StorageSet reads = compute_effects(state.value.expr).reads;
  if (!is_integer(term.dtype()) || term.as_integer().value_or(0) < 0 || !state.prologue.empty() ||
      !std::ranges::all_of(reads, [&](StorageId storage_id) { return extent_ids.contains(storage_id); }))
    throw_error({}, "bad-shape",
                "an extent must be a non-negative integer, a name, or a formula of those, but it is {}", term.text());
  Term::State result = state;
  const Expr extent = cast(DType::Int64, state.value.expr);
  const Apply* max_node = as_op(extent, Op::Max);
  result.value = make_python_int(extent->node_count == 1 || (max_node != nullptr && is_int(max_node->operands[1], 0))
                                     ? extent
                                     : max(extent, index(0)));
  return make_term(std::move(result));
}

Term::Term(Number number) : Term(make_term({{*frontend::to_value(number).as<NumericValue>()}})) {}

Term::Term(const std::string& extent) {
  frontend::require_identifier(extent);
  const Var var(extent, DType::Int64);
  *this = make_term({{frontend::make_python_int(var)}, {}, {var}});
}

DType Term::dtype() const { return frontend::get_default_dtype(state_->value); }

Term Term::astype(DType dtype) const {
  return frontend::evaluate_with_operands("kiln.number(a0, dtype)", {*this}, {{"dtype", dtype}});
}

std::optional<std::int64_t> Term::as_integer() const { return as_int(state_->value.expr); }

std::string Term::text() const { return to_string(state_->value.expr); }

Term evaluate(const std::string& function, const std::vector<Term>& operands) {
  static constexpr std::string_view operators[] = {"+", "-", "*", "/", "//", "%", "**", "<<", ">>", "&",
                                                   "|", "^", "~", "<", "<=", ">", ">=", "==", "!="};
  if (std::ranges::count(operators, function) > 0 && (operands.size() == 1 || operands.size() == 2))
    return frontend::evaluate_with_operands(operands.size() == 1 ? function + "a0" : "a0 " + function + " a1",
                                            operands);
  const auto callee = frontend::resolve_symbol("kiln." + function);
  if (!callee) throw_error({}, "undefined-name", "the kernel language has no function {}", quote_string(function));
  const auto format_operand_name = [&](const Term& operand) { return fmt::format("a{}", &operand - operands.data()); };
  return frontend::evaluate_with_operands("callee(" + join(operands, format_operand_name) + ")", operands,
                                          {{"callee", *callee}});
}

ReduceAxis::operator LoopRef() const {
  const Variable& index = *state().value.expr.as<Variable>();
  return {index.name, index.id};
}

ReduceAxis reduce_axis(const Term& extent, const std::string& name) {
  frontend::require_identifier(name);
  return {make_term({{frontend::make_python_int(Var(name, DType::Int64))}}), frontend::to_extent(extent)};
}

Term reduce(const std::string& reduction, const Term& value, const std::vector<ReduceAxis>& axes) {
  const Op op = parse_reduction_op(reduction);
  const DType dtype = value.dtype() == DType::Bool && op <= Op::Mul ? DType::Int64 : value.dtype();
  const Term operand = value.astype(is_half(dtype) ? DType::Float32 : dtype == DType::Bool ? DType::UInt8 : dtype);
  Term::State result = operand.state();
  StorageSet axis_dependent_ids;
  for (const ReduceAxis& axis : axes) {
    if (!axis_dependent_ids.insert(axis.state().value.expr.get()).second)
      throw_error({}, "wrong-arguments", "the axis `{}` is repeated", axis.text());
    result.add_dependencies(axis.extent.state());
  }
  // Statements that do not depend on the axes stay outside the loops, where other formulas can share them.
  Block body;
  for (const Stmt& stmt : std::exchange(result.prologue, {})) {
    Effects effects = compute_effects(stmt);
    std::erase_if(effects.reads, [&](StorageId storage_id) { return effects.declarations.contains(storage_id); });
    const bool depends_on_axes = has_intersection(effects.reads, axis_dependent_ids);
    if (depends_on_axes && stmt.as<For>() != nullptr) {
      // The accumulator of an inner reduction moves into the loop with it.
      const auto is_accumulator_init = [&](const Stmt& candidate) {
        return candidate.as<Let>() != nullptr && effects.writes.contains(candidate.as<Let>()->var.get());
      };
      std::ranges::copy_if(result.prologue, std::back_inserter(body), is_accumulator_init);
      std::erase_if(result.prologue, is_accumulator_init);
    }
    (depends_on_axes ? body : result.prologue).push_back(stmt);
    if (!depends_on_axes) continue;
    axis_dependent_ids.merge(effects.declarations);
    axis_dependent_ids.merge(effects.writes);
  }
  const Var accumulator(reduction == "max" || reduction == "min" ? reduction + "imum" : "total", operand.dtype());
  body.emplace_back(Assign{accumulator, apply(op, {accumulator, result.value.expr})});
  for (const ReduceAxis& axis : std::views::reverse(axes)) {
    For loop = make_range_loop({}, axis.extent.state().value.expr, body, LoopKind::Serial);
    static_cast<Expr&>(loop.index) = axis.state().value.expr;
    body = {std::move(loop)};
  }
  result.prologue.emplace_back(Let{accumulator, get_identity_element(op, accumulator.dtype())});
  append_block(result.prologue, body);
  result.value = NumericValue{cast(dtype, accumulator)};
  return make_term(std::move(result));
}

}  // namespace kiln
