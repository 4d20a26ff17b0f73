#pragma once

#include "frontend/semantics/definition.h"
#include "frontend/semantics/emitter.h"

namespace kiln::frontend {

/// Converts an evaluated `annotation`. One that Kiln does not recognize, such as `np.ndarray`, yields `Kind::Any`.
Declaration to_declaration(Emitter& out, const Value& annotation);

}  // namespace kiln::frontend
