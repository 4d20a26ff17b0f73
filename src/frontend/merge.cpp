#include "frontend/merge.h"

#include <algorithm>

#include "frontend/semantics/broadcasting.h"
#include "frontend/semantics/conversions.h"
#include "frontend/semantics/infinite_start.h"
#include "ir/build.h"
#include "ir/operands.h"
#include "ir/strided_slice.h"
#include "ir/traverse.h"

namespace kiln::frontend {
namespace {

using namespace ir;

/// Returns the items of a list, or the scalar operands of a view's strided slice.
std::vector<Value> get_value_parts(const Value& value) {
  if (const auto* list = value.as<List>()) return list->items;
  std::vector<Value> slice_operands;
  for_each_field<Expr>(value.as<View>()->strided_slice,
                       [&](const Expr& slice_operand) { slice_operands.emplace_back(make_python_int(slice_operand)); });
  return slice_operands;
}

bool have_same_layout(const Value& a, const Value& b) {
  if (a.is<List>() && b.is<List>()) return a.as<List>()->items.size() == b.as<List>()->items.size();
  const View* x = a.as<View>();
  const View* y = b.as<View>();
  return x != nullptr && y != nullptr && x->storage == y->storage &&
         std::ranges::equal(x->strided_slice.axes, y->strided_slice.axes, {}, &StridedSlice::Axis::source_axis,
                            &StridedSlice::Axis::source_axis);
}

bool are_same_values(const Value& a, const Value& b) {
  if (have_same_layout(a, b)) return std::ranges::equal(get_value_parts(a), get_value_parts(b), are_same_values);
  const NumericValue* x = a.as<NumericValue>();
  const NumericValue* y = b.as<NumericValue>();
  if (x != nullptr && y != nullptr)
    return are_identical(x->expr, y->expr) && are_identical(x->exact_value, y->exact_value) &&
           x->is_weak == y->is_weak && x->wide_integer == y->wide_integer;
  if (a.is<HostObject>() && b.is<HostObject>()) return a.as<HostObject>()->path == b.as<HostObject>()->path;
  return to_constant(a) && to_constant(a) == to_constant(b);
}

ScalarType get_value_scalar_type(const Value& value) {
  return {get_value_dtype(value), value.is<NumericValue>() && value.as<NumericValue>()->is_weak};
}

}  // namespace

bool MergeVariable::uses_inner_variable(const Expr& expr) const {
  return contains(expr, [&](const Expr& subexpr) {
    return subexpr.as<Variable>() != nullptr && subexpr.as<Variable>()->id >= first_inner_id_;
  });
}

bool MergeVariable::outlives_statement(const Value& value) const {
  if (const auto* data = value.as<NumericValue>())
    return data->expr->node_count == 1 && !uses_inner_variable(data->expr) &&
           (!data->exact_value || !uses_inner_variable(data->exact_value));
  if (const auto* view = value.as<View>()) {
    const Storage& storage = *view->storage;
    if (storage.tile ? uses_inner_variable(storage.tile) : storage.buffer->id >= first_inner_id_) return false;
  } else if (!value.is<List>()) {
    return to_constant(value).has_value();
  }
  return std::ranges::all_of(get_value_parts(value), [&](const Value& part) { return outlives_statement(part); });
}

void MergeVariable::reject_type_change(const Emitter& out, const Value& value) const {
  const Value current_value =
      kind_ == Kind::Number ? NumericValue{splat(constant(type_.dtype, 0), shape_), type_.is_weak} : first_value_;
  out.throw_error(
      "type-changes", "{} is {} on one path through this statement and {} on another; {}",
      name_.empty() ? "the result" : "`" + name_ + "`", describe_value(current_value), describe_value(value),
      value.is_numeric() && current_value.is_numeric() ? "use the same dtype and shape on both paths, or use a new name"
                                                       : "only numbers and tiles can be chosen at run time");
}

/// Converts an invariant value to a kind of merge variable that can also hold `other_value`.
void MergeVariable::generalize_kind(const Emitter& out, const Value& other_value) {
  const View* view = first_value_.as<View>();
  const bool has_parts = view == nullptr || outlives_statement(View{view->storage, {}, {}});
  if (has_parts && have_same_layout(first_value_, other_value)) {
    kind_ = view != nullptr ? Kind::StridedView : Kind::List;
    parts_.assign(get_value_parts(first_value_).size(), MergeVariable(name_, first_inner_id_));
    add_incoming_parts(out, first_value_);
    return;
  }
  if (!first_value_.is_numeric() || !other_value.is_numeric()) reject_type_change(out, other_value);
  kind_ = Kind::Number;
  type_ = get_value_scalar_type(first_value_);
  shape_ = get_value_shape(first_value_);
  add_incoming_number(out, first_value_);
}

bool MergeVariable::add_incoming_parts(const Emitter& out, const Value& value) {
  const std::vector<Value> incoming_parts = get_value_parts(value);
  bool has_changed = false;
  for (std::size_t i = 0; i < parts_.size(); ++i) has_changed |= parts_[i].add_incoming(out, incoming_parts[i]);
  return has_changed;
}

/// Returns the type that a Python number is promoted to. A loop accumulates 16-bit floats in float32.
ScalarType MergeVariable::promote_weak_type(const Emitter& out, ScalarType weak_type, ScalarType incoming_type) const {
  const ScalarType type = promote_types(out, weak_type, incoming_type);
  return is_carried_ && is_half(type.dtype) ? ScalarType{DType::Float32} : type;
}

bool MergeVariable::add_incoming_number(const Emitter& out, const Value& value) {
  if (!value.is_numeric()) reject_type_change(out, value);
  const bool had_exact_part = has_exact_part();
  const auto* data = value.as<NumericValue>();
  may_be_infinite_ |= data != nullptr && may_be_infinite(*data);
  has_exact_values_ &= type_.is_weak && data != nullptr && get_exact_value(*data);
  if (has_exact_part()) {
    type_.dtype = DType::Float64;
    return !had_exact_part;
  }
  ScalarType incoming_type = get_value_scalar_type(value);
  if (may_be_infinite_ && !incoming_type.is_weak && exceeds_float32(incoming_type.dtype) &&
      (type_.is_weak || type_.dtype == DType::Float64))
    incoming_type.dtype = DType::Float64;
  const Shape shape = get_value_shape(value);
  const bool has_changed = had_exact_part || (type_.is_weak && promote_types(out, type_, incoming_type) != type_);
  if (type_.is_weak) {
    type_ = promote_weak_type(out, type_, incoming_type);
    shape_ = shape;
  } else {
    // A variable that started as a Python number may already have been widened for this dtype.
    const bool is_already_widened = get_value_scalar_type(first_value_).is_weak &&
                                    promote_weak_type(out, get_value_scalar_type(first_value_), incoming_type) == type_;
    const bool fits = incoming_type.is_weak ? promote_types(out, type_, incoming_type) == type_
                                            : incoming_type == type_ || is_already_widened;
    const auto may_agree = [](const Expr& a, const Expr& b) { return !as_int(a) || !as_int(b) || are_identical(a, b); };
    if (!fits || (!incoming_type.is_weak && !std::ranges::equal(shape, shape_, may_agree)))
      reject_type_change(out, value);
  }
  for (Expr& extent : shape_) extent = out.inline_definitions(extent, first_inner_id_);
  if (std::ranges::any_of(shape_, [&](const Expr& extent) { return uses_inner_variable(extent); })) {
    out.throw_error("type-changes", "the shape of {} is computed inside this statement, so it cannot be used after it",
                    name_.empty() ? "the result" : fmt::format("`{}`", name_));
  }
  return has_changed;
}

bool MergeVariable::add_incoming(const Emitter& out, const Value& value) {
  switch (kind_) {
    case Kind::Empty:
      first_value_ = value;
      kind_ = Kind::Invariant;
      if (!outlives_statement(value)) generalize_kind(out, value);
      return true;
    case Kind::Invariant:
      if (are_same_values(first_value_, value)) return false;
      generalize_kind(out, value);
      add_incoming(out, value);
      return true;
    case Kind::Number: return add_incoming_number(out, value);
    case Kind::StridedView:
    case Kind::List: break;
  }
  if (have_same_layout(first_value_, value)) return add_incoming_parts(out, value);
  generalize_kind(out, value);
  add_incoming(out, value);
  return true;
}

void MergeVariable::add_unbound_incoming(const Emitter& out) {
  // An all-zero strided slice is empty, so it is in bounds on every path.
  if (kind_ == Kind::Invariant && (first_value_.is<List>() || first_value_.is<NumericValue>()))
    generalize_kind(out, first_value_);
  for (MergeVariable& part : parts_) part.add_unbound_incoming(out);
}

void MergeVariable::mark_loop_carried(const Emitter& out) {
  is_carried_ = true;
  if (kind_ == Kind::Invariant && first_value_.is<NumericValue>()) generalize_kind(out, first_value_);
  if (kind_ == Kind::Invariant && first_value_.is<View>() && !first_value_.as<View>()->storage->buffer)
    generalize_kind(out, make_python_int(0));
}

std::optional<Value> MergeVariable::get_prototype() const {
  if (kind_ != Kind::Number || type_.is_weak || !get_static_size(shape_)) return std::nullopt;
  return NumericValue{splat(constant(type_.dtype, 0), shape_)};
}

std::pair<Expr, Expr> MergeVariable::bind_converted(Emitter& out, const Value& value) const {
  const NumericValue data = to_numeric(out, value);
  const Shape& shape = data.expr.shape();
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    require_same_extent(out, shape[axis], shape_[axis], shape, shape_);
  const std::string name = name_.empty() ? "result" : name_;
  const bool must_be_exact = may_be_infinite_ && !has_exact_part() && type_.dtype == DType::Float64 && !data.is_weak;
  const Expr result = must_be_exact ? convert_to_exact_float64(out, data)
                                    : convert_operand(out, data, type_.dtype, fmt::format("`{}`, which is ", name));
  if (!shape_.empty())
    return {out.bind_reference(result.is_tile() ? result : splat(result, shape_), value, name, true), {}};
  const auto bind_temporary = [&](const Expr& scalar) -> Expr {
    const Var temporary(name, scalar.dtype());
    out.emit_stmt(Let{temporary, scalar});
    return temporary;
  };
  return {bind_temporary(result), has_exact_part() ? bind_temporary(convert_to_exact_value(out, data)) : Expr()};
}

Value MergeVariable::emit_declaration(Emitter& out, const Value* initial_value) {
  if (kind_ == Kind::Number) {
    const auto [value, exact_value] = initial_value != nullptr
                                          ? bind_converted(out, *initial_value)
                                          : std::pair(splat(constant(type_.dtype, 0), shape_), index(0));
    var_ = Var(name_.empty() ? "result" : name_, type_.dtype, shape_);
    out.emit_stmt(Let{var_, value});
    if (!shape_.empty()) return Emitter::make_view(var_);
    exact_var_ = has_exact_part() ? Var(var_.name() + "_exact", DType::Int64) : Var();
    if (exact_var_) out.emit_stmt(Let{exact_var_, exact_value});
    return NumericValue{.expr = var_, .is_weak = type_.is_weak, .exact_value = exact_var_};
  }
  if (kind_ != Kind::List && kind_ != Kind::StridedView) return first_value_;
  const std::vector<Value> initial_parts =
      initial_value != nullptr ? get_value_parts(*initial_value) : std::vector<Value>();
  List declared_parts;
  for (std::size_t i = 0; i < parts_.size(); ++i) {
    declared_parts.items.push_back(
        parts_[i].emit_declaration(out, initial_value != nullptr ? &initial_parts[i] : nullptr));
  }
  if (kind_ == Kind::List)
    return List{std::move(declared_parts.items), first_value_.as<List>()->is_mutable, first_value_.as<List>()->id};
  View view = *first_value_.as<View>();
  auto next_part = declared_parts.items.begin();
  for_each_field<Expr>(view.strided_slice,
                       [&](Expr& slice_operand) { slice_operand = next_part++->as<NumericValue>()->expr; });
  return view;
}

void MergeVariable::append_moves(Emitter& out, const Value& value, Moves& moves) const {
  const auto* view = value.as<View>();
  const bool is_unchanged =
      view != nullptr && view->storage->tile.get() == var_.get() && is_full_slice(view->strided_slice, shape_);
  if (kind_ == Kind::Number && !is_unchanged) {
    const auto [converted_value, exact_value] = bind_converted(out, value);
    moves.push_back({var_, converted_value});
    if (exact_value) moves.push_back({exact_var_, exact_value});
  }
  if (kind_ != Kind::List && kind_ != Kind::StridedView) return;
  const std::vector<Value> incoming_parts = get_value_parts(value);
  for (std::size_t i = 0; i < parts_.size(); ++i) parts_[i].append_moves(out, incoming_parts[i], moves);
}

}  // namespace kiln::frontend
