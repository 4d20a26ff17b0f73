#pragma once

#include "frontend/semantics/definition.h"

namespace kiln::frontend {

/// Returns the definition of `function`, with its parameter annotations and defaults evaluated in `scope`.
std::unique_ptr<Definition> define_function(std::shared_ptr<const SourceFile> file, syntax::Function function,
                                            std::shared_ptr<Scope> scope, JitOptions options);

}  // namespace kiln::frontend
