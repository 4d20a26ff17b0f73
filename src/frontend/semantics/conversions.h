// Conversions of a `Value` to the type that an operation needs. Errors refer to the value by `description`.
#pragma once

#include "frontend/semantics/emitter.h"

namespace kiln::frontend {

/// Converts `value` to a scalar or tile expression. A view is read.
NumericValue to_numeric(Emitter& out, const Value& value, std::string_view description = "this operand");
/// Converts `value` to a view. An unnamed tile is bound to new storage.
View to_view(Emitter& out, const Value& value, std::string_view description);

/// Converts `data` to `dtype` as a store would. A compile-time Python number must be in range of an integer `dtype`.
ir::Expr convert_to_dtype(Emitter& out, const NumericValue& data, DType dtype);
/// Like `convert_to_dtype`, but also range-checks a run-time Python int. `target_description` names the destination in
/// the error message.
ir::Expr convert_operand(Emitter& out, const NumericValue& data, DType dtype,
                         const std::string& target_description = "");
/// Returns the dtype of `data` when the context requires none. A Python float becomes float32.
DType get_default_dtype(const NumericValue& data);

/// Converts `value` to an int64 scalar that later writes cannot change.
ir::Expr to_index(Emitter& out, const Value& value, std::string_view description);
std::int64_t to_static_int(Emitter& out, const Value& value, std::string_view description);
/// Returns the Python truth value of `value` as a bool scalar.
ir::Expr to_condition(Emitter& out, const Value& value);
bool to_static_bool(Emitter& out, const Value& value, std::string_view description);

/// Converts an integer or a list of integers to int64 scalars.
std::vector<ir::Expr> to_indices(Emitter& out, const Value& value, std::string_view description);
ir::Shape to_shape(Emitter& out, const Value& value);
DType to_dtype(Emitter& out, const Value& value);
/// Converts `value` to an axis in [0, rank). A negative value counts from the end.
int to_axis(Emitter& out, const Value& value, int rank);

/// Converts a range or a tensor to an iterable for a run-time loop.
Iterable to_iteration(Emitter& out, const Value& value);
/// Returns the items of a list, or of an iterable whose length is known at compile time.
std::vector<Value> to_items(Emitter& out, const Value& value);
/// Returns the number of `items`, including the items of nested lists.
std::int64_t count_items(std::span<const Value> items);
/// Throws CompileError if `item_count` or `nested_item_count` exceeds its limit.
void check_list_size(const Emitter& out, WideInt item_count, WideInt nested_item_count);

/// Appends `value` to `message`, formatted as `print` formats it.
void append_text(Emitter& out, ir::Message& message, const Value& value);

}  // namespace kiln::frontend
