// NumPy's broadcasting rules. Extents that are known only at run time are checked then, and must be equal.
#pragma once

#include "frontend/semantics/emitter.h"

namespace kiln::frontend {

/// Checks that the extents `x` and `y` are equal. The error message shows their shapes `a` and `b`, then `detail`.
void require_same_extent(Emitter& out, const ir::Expr& x, const ir::Expr& y, const ir::Shape& a, const ir::Shape& b,
                         const std::string& detail = "");

ir::Shape broadcast_shapes(Emitter& out, const ir::Shape& a, const ir::Shape& b);

/// Returns the strided slice that broadcasts `source_shape` to `target_shape`. Leading unit axes may be dropped.
ir::StridedSlice make_broadcast_slice(Emitter& out, const ir::Shape& source_shape, const ir::Shape& target_shape);

/// Broadcasts `value` to `shape`. A scalar is returned unchanged.
ir::Expr broadcast_value(Emitter& out, const ir::Expr& value, const ir::Shape& shape);

/// Broadcasts all tiles in `values` to their common shape in place, and returns that shape. Null entries are skipped.
ir::Shape broadcast_operands(Emitter& out, const std::vector<ir::Expr*>& values);

}  // namespace kiln::frontend
