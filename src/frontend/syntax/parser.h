#pragma once

#include "frontend/syntax/ast.h"
#include "frontend/syntax/binding_summary.h"
#include "support/diagnostic.h"

namespace kiln::syntax {

/// A top-level statement of a file.
struct TopLevelItem {
  BindingSummary binding_summary;
  std::vector<std::variant<Import, Statement, Function>> parts;
  std::exception_ptr error;  ///< Set if the statement is not valid kernel language.
};

using Module = std::vector<TopLevelItem>;

/// Parses one `def`. Its decorators are skipped, since the host language evaluates them.
Function parse_function(const std::shared_ptr<const SourceFile>& file);

Node parse_expression(const std::shared_ptr<const SourceFile>& file);
/// Parses a file of imports, assignments and functions.
Module parse_module(const std::shared_ptr<const SourceFile>& file);

}  // namespace kiln::syntax
