#include "analysis/accesses.h"

#include "ir/operands.h"
#include "ir/traverse.h"

namespace kiln::analysis {

using namespace ir;

void for_each_access(const Stmt& stmt, const std::function<void(const Access&, bool)>& visit) {
  for_each_operand(stmt, [&](const Expr& operand) {
    walk_preorder(operand, [&](const Expr& subexpr) {
      if (const auto* load = subexpr.as<Load>()) visit(load->source, false);
      if (const auto* address = subexpr.as<Address>()) visit(address->access, address->is_written);
    });
  });
  for_each_field<Access>(stmt->kind, [&](const Access& access) { visit(access, true); });
  for_each_block(stmt, [&](const Block& nested_block) { for_each_access(nested_block, visit); });
}

void for_each_access(const Block& block, const std::function<void(const Access&, bool)>& visit) {
  for (const Stmt& stmt : block) for_each_access(stmt, visit);
}

bool has_user_indexed_access(const Block& block) {
  bool has_match = false;
  for_each_access(block, [&](const Access& access, bool) { has_match |= access.proved_axis_mask != 0; });
  return has_match;
}

}  // namespace kiln::analysis
