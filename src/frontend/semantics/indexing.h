// Subscripts: NumPy's basic and advanced indexing, and indexing of lists.
#pragma once

#include "frontend/semantics/emitter.h"

namespace kiln::frontend {

/// Evaluates `object[key]`. Integers and slices of a view yield a view, unless they select a single element.
Value eval_subscript(Emitter& out, const Value& object, const Value& key);

/// Executes `object[key] = value`.
void assign_subscript(Emitter& out, const Value& object, const Value& key, const Value& value);

/// Returns the elements that `strided_slice` selects from `tensor`, which is a view or a tile.
Value apply_strided_slice(const Value& tensor, const ir::StridedSlice& strided_slice);

/// Returns an access to `view` at `indices`, one int64 per axis, under the optional `mask`. All tiles among them must
/// have the shape `shape`.
ir::Access make_view_access(Emitter& out, const View& view, std::vector<ir::Expr> indices, ir::Expr mask,
                            const ir::Shape& shape, bool is_write);

/// Converts `value` to an int64 scalar or tile index for an axis of `extent`. A negative constant counts from the end.
ir::Expr to_element_index(Emitter& out, const Value& value, const ir::Expr& extent);

/// Returns the tile of `shape` whose elements are their own indices along `axis`.
ir::Expr make_index_tile(const ir::Shape& shape, int axis);

}  // namespace kiln::frontend
